// Runs pointwise formulas over tensors, a block at a time. Each formula has an inner loop of its
// own. The driver, in map.cc, is shared, which keeps the binary small.
#if defined(OAR_CPU_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_INL_H_
#undef OAR_CPU_MAP_INL_H_
#else
#define OAR_CPU_MAP_INL_H_
#endif

#include <initializer_list>
#include <optional>
#include <span>

#include "backends/cpu/float_mode.h"
#include "backends/cpu/map/inner_loop-inl.h"
#include "runtime/backend.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Operand indices from this one on are free, for a kernel to add its own operands to a copy of the
// loop.
inline constexpr int kFirstAddedOperand = kMaxOperands - 2;

// A formula's arguments.
struct Sources {
  static constexpr int kOnes = -1;

  std::span<const int> inputs;  // operands, or kOnes; an absent operand counts as ones too
  std::span<const double> constants = {};
};

// A formula, and the operand that its values go to. An absent output is not computed.
struct Pass {
  static constexpr int kSum = -1;
  static constexpr int kNone = -2;

  const Formula* formula;
  int output;                 // or kSum
  int second_output = kNone;  // or kSum, for a formula that gives a Pair
  // Optional: a faster formula with the same results, for a block whose second input (the target)
  // holds only zeros and ones.
  const Formula* for_hard_labels = nullptr;
};

inline constexpr int kMaxPasses = 3;

// Runs the passes in order on each block. Returns the sum of the values whose output is kSum, or
// nullopt if an input is outside its domain.
std::optional<double> run_map(const KernelCall& call, const Sources& sources,
                              std::initializer_list<Pass> passes);

// Like run_map, but the second output is broadcast, as prelu's weight gradient is, and each of its
// elements gets the sum of its terms. It needs a workspace, and does not check domains.
void run_summing_map(const KernelCall& call, const Sources& sources, const Pass& pass);
size_t summing_map_bytes(const Arguments& arguments, int summed);

inline void add_map(std::vector<Kernel>& kernels, std::string_view op, KernelFunction run) {
  for (const DType dtype : kFloatTypes) kernels.push_back({op, dtype, LoopShape::kMap, run});
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
