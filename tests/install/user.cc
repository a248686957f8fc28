// Prints a cross-entropy, from the provider that the argument names.
#include <oarlock/oarlock.hpp>

#include <cstdio>
#include <vector>

int main(int argc, char** argv) try {
  const std::vector<float> logits = {0, 1, 2};
  const std::vector<int64_t> labels = {2};
  float loss = 0;
  oarlock::Context context({.provider = argv[argc - 1]});
  oarlock::cross_entropy(context, {logits, {1, 3}}, labels, {&loss, {}});
  std::printf("%f\n", loss);
} catch (const oarlock::Error& error) {
  std::puts(error.what());
}
