// Sweeps the activations over float32, and prints each cpu provider's worst error in ULP among
// normal results. Fails if any result is beyond its bound.
//
//   oarlock_accuracy [STEP]    takes every STEP-th bit pattern; 1 takes them all
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "api/builtin.h"
#include "conformance/bounds.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

constexpr int64_t kPatterns = int64_t{1} << 32;
constexpr int64_t kChunk = 1 << 14;

struct Worst {
  double ulps = 0;
  double x = 0;
  double ratio = 0;  // to the bound
};

std::vector<Worst> sweep(const Backend& cpu, const OpDecl& op, const OptionValues& options,
                         int64_t step) {
  const Format format = format_of(DType::kF32);
  const auto x = std::make_shared<Buffer>(DType::kF32, Dims{kChunk});
  const auto y = std::make_shared<Buffer>(DType::kF32, Dims{kChunk});
  const Problem problem = {op, options, {x, y}};
  const Arguments arguments = problem.bind();
  std::vector<Worst> worst(cpu.providers.size());
  for (int64_t first = 0; first < kPatterns; first += kChunk * step) {
    for (int64_t i = 0; i < kChunk; ++i) {
      x->set(i, std::bit_cast<float>(static_cast<uint32_t>(first + i * step)));
    }
    const Problem exact = problem.widened();
    exact.run_reference(builtin_registry());
    const Bounds bounds(exact, DType::kF32);
    for (size_t p = 0; p < worst.size(); ++p) {
      const Launch launch(builtin_registry(), arguments, "cpu", cpu.providers[p].name.c_str());
      std::vector<std::byte> workspace(launch.workspace_bytes());
      launch.run(nullptr, nullptr, workspace.data(), workspace.size());
      for (int64_t i = 0; i < kChunk; ++i) {
        const double want = exact.operands[1]->get(i);
        const double ratio =
            std::max(worst[p].ratio, bounds.error_ratio(1, i, y->get(i), y->dtype()));
        const double ulps = std::abs(y->get(i) - want) / format.ulp(want);
        const bool normal =
            std::abs(want) >= format.smallest_normal && std::abs(want) <= format.largest;
        if (normal && ulps > worst[p].ulps) {
          worst[p] = {ulps, x->get(i)};
        }
        worst[p].ratio = ratio;
      }
    }
  }
  return worst;
}

bool report(const OpDecl& op, const std::string& name, const OptionValues& options, int64_t step) {
  const Backend& cpu = builtin_registry().select("cpu", nullptr, {OAR_DEVICE_CPU, 0}).backend();
  const std::vector<Worst> worst = sweep(cpu, op, options, step);
  for (size_t p = 0; p < worst.size(); ++p) {
    std::printf("%-12s %-9s %8g %8.2f %15.9g %9.2f\n", name.c_str(), cpu.providers[p].name.c_str(),
                op.ulps, worst[p].ulps, worst[p].x, worst[p].ratio);
  }
  std::fflush(stdout);
  return std::ranges::all_of(worst, [](const Worst& one) { return one.ratio <= 1; });
}

bool report_all(int64_t step) {
  std::printf("%-12s %-9s %8s %8s %15s %9s\n", "op", "provider", "declared", "worst", "at x",
              "of bound");
  bool passed = true;
  for (const OpDecl& op : all_ops()) {
    if (op.operand_count() != 2 || op.has_axis()) continue;
    passed &= report(op, op.name, op.options.defaults(), step);
    for (const OptionDecl& field : op.options.fields()) {
      for (int64_t choice = 0; choice < std::ssize(field.choices); ++choice) {
        OptionValues options = op.options.defaults();
        if (options.get<int64_t>(field.offset) == choice) continue;
        options.set(field.offset, choice);
        passed &= report(op, op.name + " " + std::string(field.choices[choice]), options, step);
      }
    }
  }
  return passed;
}

}  // namespace
}  // namespace oar::conformance

int main(int argc, char** argv) try {
  const int64_t step = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 251;
  if (argc > 2 || step < 1 || step > 1 << 16)
    throw std::invalid_argument("usage: oarlock_accuracy [STEP]");
  return oar::conformance::report_all(step) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
