// Sweeps the activations over float32, and prints each one's worst error in ULP among normal
// results. Fails if any result is beyond its bound.
//
//   oarlock_accuracy [STEP [PROVIDER [OP]]]    takes every STEP-th bit pattern; by default, all
//
// The STEP "middle" takes all from 2^-16 to 2^7 in size, where the functions bend.
//
// The reference would need most of a day for that. So the default provider's float64 kernel screens
// every result, and the reference judges those that the screen picks, and the screen itself. It
// picks each result that is past its declared ULP or nearly so, each block's worst if that is the
// worst so far, and one more input from every block. The two kernels share their formulas, so a
// mistake that both made on only a few inputs of a block could go unseen.
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "api/builtin.h"
#include "base/error.h"
#include "conformance/bounds/bounds.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

constexpr int64_t kPatterns = int64_t{1} << 32;
constexpr int64_t kBlock = 1 << 12;
constexpr size_t kBatch = 1 << 14;
// How far the screen may be from the reference, in float32's ULP.
constexpr double kScreenError = 1e-4;

// The ULP of a normal float32, without Format::ulp's calls to libm.
double normal_ulp(double value) {
  constexpr uint64_t kExponent = 0x7FF0000000000000;
  return std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponent) * FLT_EPSILON;
}

bool is_normal(double value) { return std::abs(value) >= FLT_MIN && std::abs(value) <= FLT_MAX; }

// In ULP. A result may be flushed, and a NaN or an infinity has to be matched.
double error_of(double got, double want) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (got == 0 && std::abs(want) < FLT_MIN) return 0;
  if (!std::isfinite(got - want)) return HUGE_VAL;
  return std::abs(got - want) / std::max<double>(normal_ulp(want), FLT_TRUE_MIN);
}

struct Block {
  std::array<float, kBlock> x;
  std::array<float, kBlock> y;
  std::array<double, kBlock> wide_x;
  std::array<double, kBlock> screen;
};

// Most of the time goes here, so it is written to be vectorised. NaN and infinities make it false.
bool all_within(const Block& block, double ulps) {
  uint64_t signs = 0;
  for (int64_t i = 0; i < kBlock; ++i) {
    const double want = block.screen[i];
    const auto room =
        std::bit_cast<uint64_t>(ulps * normal_ulp(want) - std::abs(block.y[i] - want));
    signs |= room | (room + (uint64_t{1} << 52));  // which carries out of a full exponent
  }
  return signs >> 63 == 0;
}

// What is known of one op so far.
class Verdict {
 public:
  Verdict(const OpDecl& op, const OptionValues& options) : op_(op), options_(options) {}

  // Picks every result that may be past the declared ULP, and the others' worst if it is a record.
  void screen(const Block& block) {
    if (all_within(block, screened_)) return;
    int64_t record = -1;
    for (int64_t i = 0; i < kBlock; ++i) {
      const double error = error_of(block.y[i], block.screen[i]);
      if (error <= screened_) continue;
      if (error > op_.ulps - kScreenError) {
        pick(block, i);
      } else if (is_normal(block.screen[i])) {
        screened_ = error;
        record = i;
      }
    }
    if (record >= 0) pick(block, record);
  }

  void pick(const Block& block, int64_t i) {
    picked_.push_back({block.x[i], block.y[i], block.screen[i]});
    if (picked_.size() == kBatch) judge_picked();
  }

  bool report(const std::string& name) {
    judge_picked();
    const bool passed = ratio_ <= 1 && screen_error_ <= kScreenError;
    std::printf("%-12s %8g %8.3f %15.9g %9.3f %9.0f %8.0e%s\n", name.c_str(), op_.ulps, ulps_, x_,
                ratio_, judged_, screen_error_, passed ? "" : "  FAILED");
    std::fflush(stdout);
    return passed;
  }

 private:
  struct Result {
    float x;
    float y;
    double screen;
  };

  void judge_picked() {
    const Dims shape = {std::ssize(picked_)};
    const auto x = std::make_shared<Buffer>(DType::kF32, shape);
    for (int64_t i = 0; i < shape[0]; ++i) x->set(i, picked_[i].x);
    const Problem exact = Problem{op_, options_, {x, x}}.widened();
    exact.run_reference(builtin_registry());
    const Bounds bounds(exact, DType::kF32);
    for (int64_t i = 0; i < shape[0]; ++i) {
      const Result& result = picked_[i];
      const double want = exact.operands[1]->get(i);
      ratio_ = std::max(ratio_, bounds.error_ratio(1, i, result.y, DType::kF32));
      screen_error_ = std::max(screen_error_, error_of(result.screen, want));
      if (!is_normal(want) || error_of(result.y, want) <= ulps_) continue;
      ulps_ = error_of(result.y, want);
      x_ = result.x;
    }
    judged_ += static_cast<double>(picked_.size());
    picked_.clear();
  }

  const OpDecl& op_;
  OptionValues options_;
  std::vector<Result> picked_;
  double screened_ = 0;  // the worst error that the screen has seen within the declared ULP
  double ulps_ = 0;
  double x_ = 0;      // where ulps_ was seen
  double ratio_ = 0;  // to the bound
  double screen_error_ = 0;
  double judged_ = 0;
};

struct Sweep {
  int64_t step;
  bool middle_only;
  const char* provider;
};

void compute(const OpDecl& op, const OptionValues& options, const char* provider, oar_dtype dtype,
             const void* from, void* to) {
  const oar_tensor x = oar_host_tensor(from, dtype, 1, &kBlock);
  const oar_tensor y = oar_host_tensor(to, dtype, 1, &kBlock);
  oar_context context = OAR_CONTEXT_INIT;
  context.provider = provider;
  dispatch(builtin_registry(), op, &context, std::array{&x, &y}, &options);
}

bool run(Sweep sweep, const OpDecl& op, const std::string& name, const OptionValues& options) {
  Verdict verdict(op, options);
  const auto block = std::make_unique<Block>();
  for (int64_t number = 0; number * kBlock * sweep.step < kPatterns; ++number) {
    auto pattern = static_cast<uint32_t>(number * kBlock * sweep.step);
    const float size = std::abs(std::bit_cast<float>(pattern));
    if (sweep.middle_only && !(size >= 0x1p-16F && size < 0x1p7F)) continue;
    for (int64_t i = 0; i < kBlock; ++i, pattern += static_cast<uint32_t>(sweep.step)) {
      block->wide_x[i] = block->x[i] = std::bit_cast<float>(pattern);
    }
    compute(op, options, nullptr, OAR_F64, block->wide_x.data(), block->screen.data());
    compute(op, options, sweep.provider, OAR_F32, block->x.data(), block->y.data());
    verdict.screen(*block);
    // A sample that owes nothing to the screen. With a step of 1 it has both zeros and both
    // infinities, which start blocks whose numbers are multiples of 2048.
    verdict.pick(*block, number % 2048 * 1237 % kBlock);
  }
  return verdict.report(name);
}

bool is_activation(const OpDecl& op) { return op.operand_count() == 2 && !op.has_axis(); }

bool run_all(Sweep sweep, const OpDecl* only) {
  std::printf("%-12s %8s %8s %15s %9s %9s %8s\n", "op", "declared", "worst", "at x", "of bound",
              "judged", "screen");
  bool passed = true;
  for (const OpDecl& op : all_ops()) {
    if (!is_activation(op) || (only != nullptr && only != &op)) continue;
    passed &= run(sweep, op, op.name, op.options.defaults());
    for (const OptionDecl& field : op.options.fields()) {
      for (int64_t choice = 0; choice < std::ssize(field.choices); ++choice) {
        OptionValues options = op.options.defaults();
        if (options.get<int64_t>(field.offset) == choice) continue;
        options.set(field.offset, choice);
        passed &= run(sweep, op, concat(op.name, ' ', field.choices[choice]), options);
      }
    }
  }
  return passed;
}

}  // namespace
}  // namespace oar::conformance

int main(int argc, char** argv) try {
  const bool middle = argc > 1 && std::string_view(argv[1]) == "middle";
  const int64_t step = argc > 1 && !middle ? std::strtol(argv[1], nullptr, 10) : 1;
  const oar::OpDecl* only = argc > 3 ? &oar::find_op(argv[3]) : nullptr;
  if (argc > 4 || step < 1 || step > 1 << 16 ||
      (only != nullptr && !oar::conformance::is_activation(*only))) {
    throw std::invalid_argument("usage: oarlock_accuracy [STEP [PROVIDER [ACTIVATION]]]");
  }
  const char* provider = argc > 2 ? argv[2] : nullptr;
  return oar::conformance::run_all({step, middle, provider}, only) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
