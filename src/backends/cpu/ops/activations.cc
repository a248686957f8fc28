#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/activations.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include <oarlock/activations.h>

#include <cmath>
#include <cstring>

#include "backends/cpu/map/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/pointwise/catalogue.inc"

namespace {

// These are hardly more than a copy. Prefetching only slows them, and their stores set the pace.
constexpr bool is_light(std::string_view op) {
  if (op == "tanh_grad" || op == "sigmoid_grad") return true;
  for (const char* part : {"relu", "hard", "threshold", "softshrink"}) {
    if (op.find(part) != std::string_view::npos) return true;
  }
  return false;
}

// Light formulas take short steps, so that they can run on short lines where those lie.
template <int kInputs, int kConstants>
struct LightBody : LoopBody<kInputs, kConstants> {
  static constexpr int kVectors = 2;
  static constexpr bool kIsLight = true;
  static constexpr bool kConvertsInRegisters = true;
  static constexpr bool kPrefetches = false;
  static constexpr bool kMayBypassCache = true;
};

// A formula with two results has twice the registers to keep.
template <int kInputs, int kConstants>
struct PairBody : LoopBody<kInputs, kConstants> {
  static constexpr int kVectors = kFusesMulAdd ? 2 : 1;
};

template <class Entry, int kInputs = Entry::kInputs, int kConstants = Entry::kConstants>
struct EntryBody
    : std::conditional_t<is_light(Entry::kOp), LightBody<kInputs, kConstants>,
                         std::conditional_t<Entry::kOutputs == 2, PairBody<kInputs, kConstants>,
                                            LoopBody<kInputs, kConstants>>> {
  template <class... V>
  static OAR_FORMULA auto apply(V... arguments) {
    return Entry::apply(arguments...);
  }
};

struct GluBody : LoopBody<2> {
  template <class V>
  static OAR_FORMULA V apply(V gate, V up) {
    return glu(gate, up);
  }
};

struct GluGradBody : PairBody<3, 0> {
  template <class V>
  static OAR_FORMULA Pair<V> apply(V upstream, V gate, V up) {
    return glu_grad(upstream, gate, up);
  }
};

struct PreluGradBody : LightBody<3, 0> {
  static constexpr bool kMayBeSummed = true;

  template <class V>
  static OAR_FORMULA Pair<V> apply(V upstream, V x, V weight) {
    return prelu_grad(upstream, x, weight);
  }
};

std::span<const int> inputs_of(const OpDecl& op) {
  static constexpr std::array<int, 3> kInOrder = {0, 1, 2};
  return std::span(kInOrder).first(op.inputs.size());
}

// What every entry's kernel does, compiled once.
HWY_NOINLINE void run_formula(const KernelCall& call, const Formula& formula,
                              std::span<const double> constants) {
  const OpDecl& op = call.arguments.op;
  const int second_output = op.outputs.size() == 2 ? op.input_count() + 1 : Pass::kNone;
  run_map(call, {inputs_of(op), constants}, {{&formula, op.input_count(), second_output}});
}

oar_status run_another_entry(const KernelCall& call);

template <class Entry>
oar_status pointwise(const KernelCall& call) {
  const void* options = &call.arguments.option_values;
  if (!Entry::applies(options)) return run_another_entry(call);
  std::optional<FloatMode> mode;
  if (Entry::kConstants > 0) mode.emplace(Subnormals::kKeep);
  static_assert(Entry::kInputs <= 3, "see inputs_of");
  run_formula(call, kFormula<EntryBody<Entry>>, Entry::constants(options));
  return OAR_OK;
}

oar_status run_another_entry(const KernelCall& call) {
  KernelFunction found = nullptr;
  for_each_pointwise_op([&]<class Entry>(Entry /*entry*/) {
    if (call.arguments.op.name == Entry::kOp && Entry::applies(&call.arguments.option_values)) {
      found = pointwise<Entry>;
    }
  });
  return found != nullptr ? found(call) : OAR_INTERNAL_ERROR;
}

// The pointwise formula, with each operand of the shape of x split into `up` and an added `gate`.
template <bool kIsGradient>
oar_status glu_kernel(const KernelCall& call) {
  constexpr int kX = kIsGradient ? 1 : 0;
  constexpr int kOutput = kX + 1;
  constexpr int kAdded = kFirstAddedOperand - kX;  // from an operand to its second half
  Loop loop = *call.loop;
  for (const int operand : {kX, kOutput}) {
    Loop::Operand& half = loop.operands[operand + kAdded] = loop.operands[operand];
    if (loop.count > 0) half.data += half.axis_stride * size_of(half.dtype);
  }
  const KernelCall halves = {call.arguments, &loop, call.executor, call.stream, call.workspace};
  if constexpr (kIsGradient) {
    constexpr std::array<int, 3> kInputs = {0, kX + kAdded, kX};
    run_map(halves, {kInputs}, {{&kFormula<GluGradBody>, kOutput + kAdded, kOutput}});
  } else {
    constexpr std::array<int, 2> kInputs = {kX + kAdded, kX};
    run_map(halves, {kInputs}, {{&kFormula<GluBody>, kOutput}});
  }
  return OAR_OK;
}

constexpr int kGradWeight = 4;

oar_status prelu_grad_kernel(const KernelCall& call) {
  run_summing_map(call, {inputs_of(call.arguments.op)},
                  {.formula = &kFormula<PreluGradBody>, .output = 3, .second_output = kGradWeight});
  return OAR_OK;
}

size_t prelu_grad_bytes(const Arguments& arguments) {
  return summing_map_bytes(arguments, kGradWeight);
}

// An op's first entry is its kernel.
HWY_NOINLINE void add_once(std::vector<Kernel>& kernels, std::string_view op, KernelFunction run) {
  const auto is_known = [&](const Kernel& kernel) { return kernel.op == op; };
  if (std::none_of(kernels.begin(), kernels.end(), is_known)) add_map(kernels, op, run);
}

void add_activations(std::vector<Kernel>& kernels) {
  for_each_pointwise_op(
      [&]<class Entry>(Entry /*entry*/) { add_once(kernels, Entry::kOp, pointwise<Entry>); });
  add_map(kernels, "glu", glu_kernel<false>);
  add_map(kernels, "glu_grad", glu_kernel<true>);
  for (const DType dtype : kFloatTypes) {
    kernels.push_back({"prelu_grad", dtype, LoopShape::kMap, prelu_grad_kernel, prelu_grad_bytes});
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kActivations = OAR_FOR_EACH_TARGET(add_activations);
}
#endif
