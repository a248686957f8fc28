// The pointwise ops of the shared catalogue, and glu.
#include <oarlock/activations.h>

#include <array>
#include <set>

#include "backends/cuda/map/map.cuh"
#include "backends/cuda/ops/families.h"

namespace oar::cuda {

#include "formulas/pointwise/catalogue.inc"

namespace {

// For these two, the loop covers the first half of x, and the axis's stride leads to the second.
struct Halves {
  static constexpr int kConstants = 0;
  static bool applies(const void* /*options*/) { return true; }
  static std::array<double, 0> constants(const void* /*options*/) { return {}; }
};

struct Glu : Halves {
  static constexpr const char* kOp = "glu";
  static constexpr int kInputs = 2;
  static constexpr int kOutputs = 1;

  template <class V>
  static OAR_DEVICE V apply(V up, V gate) {
    return glu(gate, up);
  }
};

struct GluGrad : Halves {
  static constexpr const char* kOp = "glu_grad";
  static constexpr int kInputs = 3;
  static constexpr int kOutputs = 2;

  template <class V>
  static OAR_DEVICE Pair<V> apply(V upstream, V up, V gate) {
    const Pair<V> gradients = glu_grad(upstream, gate, up);
    return {gradients.second, gradients.first};
  }
};

template <class Entry>
struct Pointwise : MapFormula, Entry {
  template <int kOutput, class... V>
  static OAR_DEVICE auto output(V... arguments) {
    const auto result = Entry::apply(arguments...);
    if constexpr (Entry::kOutputs == 1) {
      return result;
    } else {
      return kOutput == 0 ? result.first : result.second;
    }
  }
};

struct Activations {
  template <class Visit>
  static constexpr void for_each(Visit visit) {
    for_each_pointwise_op([&]<class Entry>(Entry) { visit(Pointwise<Entry>{}); });
    visit(Pointwise<Glu>{});
    visit(Pointwise<GluGrad>{});
  }
};

void split_in_halves(MapOperand* operand) {
  View& second = operand[1].view = operand[0].view;
  if (second.data != nullptr) second.data += second.axis_stride * size_of(second.dtype);
}

void activation(Call& call) {
  if (call.is_dry_run()) return;
  const std::string_view op = call.raw.op;
  const int inputs = call.raw.input_count;
  Map map = {.loop = call.loop()};
  for (int i = 0; i < inputs; ++i) map.inputs[i].view = call.view(i);
  for (int i = 0; i < call.raw.output_count; ++i) map.outputs[i].view = call.view(inputs + i);
  if (op == Glu::kOp || op == GluGrad::kOp) split_in_halves(map.inputs + call.raw.primary);
  if (op == GluGrad::kOp) split_in_halves(map.outputs);
  const Map::Kernel kernel = find_kernel<Activations>([&]<class F>(F) {
    if (op != F::kOp || !F::applies(call.raw.options)) return false;
    map.set_constants(F::constants(call.raw.options));
    return true;
  });
  map.run(call, kernel);
}

}  // namespace

void add_activations(Kernels& kernels) {
  std::set<std::string> ops;
  Activations::for_each([&]<class F>(F) { ops.insert(F::kOp); });
  for (const std::string& op : ops) kernels.add_map(op, activation);
}

}  // namespace oar::cuda
