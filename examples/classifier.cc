// Fits a classifier's biases by gradient descent. They should learn how often each label occurs.
#include <oarlock/oarlock.hpp>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main() try {
  constexpr int64_t kRows = 8;
  constexpr int64_t kClasses = 3;
  const std::vector<int64_t> labels = {0, 2, 2, 1, 2, 0, 2, 2};
  std::vector<float> bias(kClasses);
  std::vector<float> gradient(kRows * kClasses);
  float loss = 0;

  oarlock::Context context;
  // With a stride of 0, every row of the logits is the one row of biases.
  const oarlock::ConstTensor logits(bias.data(), {kRows, kClasses}, {0, 1});
  for (int step = 0; step < 100; ++step) {
    oarlock::cross_entropy(context, logits, labels, {&loss, {}},
                           {.reduction = oarlock::Reduction::kMean},
                           {.grad_logits = {gradient, {kRows, kClasses}}});
    for (size_t i = 0; i < gradient.size(); ++i) bias[i % kClasses] -= 2 * gradient[i];
  }

  std::vector<float> p(kClasses);
  oarlock::softmax(context, bias, p);
  std::printf("loss %f, probabilities [%f, %f, %f]\n", loss, p[0], p[1], p[2]);
  const bool right = std::abs(p[0] - 2.0 / 8) < 1e-4 && std::abs(p[2] - 5.0 / 8) < 1e-4;
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const oarlock::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
