#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/activations.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include <oarlock/activations.h>

#include <cmath>
#include <cstring>

#include "backends/cpu/map/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/pointwise/catalogue.inc"

namespace {

template <class Entry>
struct Apply {
  template <class... V>
  OAR_FORMULA auto operator()(V... arguments) const {
    return Entry::apply(arguments...);
  }
};

// These are hardly more than a copy. Prefetching only slows them, and their stores set the pace.
constexpr bool is_light(std::string_view op) {
  if (op == "tanh_grad" || op == "sigmoid_grad") return true;
  for (const char* part : {"relu", "hard", "threshold", "softshrink"}) {
    if (op.find(part) != std::string_view::npos) return true;
  }
  return false;
}

template <class Entry, bool kBypassesCache, class T>
void inner_loop_of(const Stream<T>* inputs, T* output, T* second, int count) {
  apply<Apply<Entry>{}, !is_light(Entry::kOp), kBypassesCache>(
      inputs, output, second, count,
      std::make_index_sequence<Entry::kInputs + Entry::kConstants>());
}

template <class Entry, bool kBypassesCache = false>
constexpr Formula kFormulaOf = {inner_loop_of<Entry, kBypassesCache, float>,
                                inner_loop_of<Entry, kBypassesCache, double>};

// What every entry's kernel does, compiled once.
HWY_NOINLINE void run_formula(const KernelCall& call, const Formula& formula,
                              const Formula& for_large_outputs, std::span<const double> constants) {
  const OpDecl& op = call.arguments.op;
  Sources sources(call.arguments);
  for (const double value : constants) sources.push_back(constant(value));
  run_map(call, sources.all(),
          {{.formula = &formula,
            .output = op.input_count(),
            .second_output = op.outputs.size() == 2 ? op.input_count() + 1 : Pass::kNone,
            .for_large_outputs = &for_large_outputs}});
}

oar_status run_another_entry(const KernelCall& call);

template <class Entry>
oar_status pointwise(const KernelCall& call) {
  const void* options = &call.arguments.option_values;
  if (!Entry::applies(options)) return run_another_entry(call);
  std::optional<FloatMode> mode;
  if (Entry::kConstants > 0) mode.emplace(Subnormals::kKeep);
  run_formula(call, kFormulaOf<Entry>, kFormulaOf < Entry, kIsX86 && is_light(Entry::kOp) >,
              Entry::constants(options));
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
    run_map(halves, std::array<Source, 3>{{{0}, {kX + kAdded}, {kX}}},
            {{.formula = &OAR_COMPILED(glu_grad),
              .output = kOutput + kAdded,
              .second_output = kOutput}});
  } else {
    run_map(halves, std::array<Source, 2>{{{kX + kAdded}, {kX}}}, {{&OAR_COMPILED(glu), kOutput}});
  }
  return OAR_OK;
}

constexpr int kGradWeight = 4;

oar_status prelu_grad_kernel(const KernelCall& call) {
  run_summing_map(
      call, Sources(call.arguments).all(),
      {.formula = &OAR_COMPILED(prelu_grad), .output = 3, .second_output = kGradWeight});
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

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kActivations = OAR_FOR_EACH_TARGET(add_activations);
}
#endif
