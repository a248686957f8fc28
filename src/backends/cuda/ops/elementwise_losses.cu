// The losses of the shared catalogue. One kernel serves a form's forward and _grad ops.
#include <oarlock/loss_options.h>

#include <array>
#include <set>

#include "backends/cuda/map/map.cuh"
#include "backends/cuda/ops/families.h"
#include "backends/cuda/ops/loss_formulas.cuh"

namespace oar::cuda {
namespace {

constexpr std::string_view kGradSuffix = "_grad";

// Takes the upstream and the form's inputs. Gives the loss and the gradients.
template <class Of>
struct LossFormula : MapFormula {
  using Form = Of;
  static constexpr int kInputs = 1 + Form::kInputs;
  static constexpr int kOutputs = 1 + Form::kGradients;
  static constexpr int kConstants = Form::kConstants;
  static constexpr bool kIsLoss = true;
  static constexpr bool kIsDivisorTerm = false;

  template <class T>
  static OAR_DEVICE bool accepts(int input, T value) {
    switch (input == 1   ? Form::kFirstRange
            : input == 2 ? Form::kSecondRange
            : input == 3 ? Form::kThirdRange
                         : InputRange::kAny) {
      case InputRange::kProbability: return !(value < 0 || value > 1);
      case InputRange::kZeroOrOne: return value == 0 || value == 1;
      case InputRange::kNonNegative: return !(value < 0);
      default: return true;
    }
  }

  template <int kOutput, class... V>
  static OAR_DEVICE auto output(V... arguments) {
    const auto terms = Form::apply(arguments...);
    if constexpr (kOutput == 0) {
      return terms.loss;
    } else {
      return terms.gradients[kOutput - 1];
    }
  }
};

// An element's part of the mean's divisor.
template <class Of>
struct DivisorTermFormula : MapFormula {
  using Form = Of;
  static constexpr int kInputs = 1 + Form::kInputs;
  static constexpr int kOutputs = 1;
  static constexpr int kConstants = Form::kConstants;
  static constexpr bool kIsLoss = true;
  static constexpr bool kIsDivisorTerm = true;

  template <int kOutput, class V, class... Rest>
  static OAR_DEVICE V output(V /*upstream*/, Rest... arguments) {
    return Form::divisor_term(arguments...);
  }
};

struct Losses {
  template <class Visit>
  static constexpr void for_each(Visit visit) {
    for_each_elementwise_loss([&]<class Form>(Form) {
      visit(LossFormula<Form>{});
      if constexpr (Form::kHasDivisorTerm) visit(DivisorTermFormula<Form>{});
    });
  }
};

LossCall describe(const Call& call) {
  const int x = call.raw.primary;
  bool has_optional_input = false;
  for (int i = x + 2; i < call.raw.input_count; ++i) has_optional_input |= call.has(i);
  return {.options = call.raw.options,
          .target_type = call.tensor(x + 1).dtype,
          .has_optional_input = has_optional_input,
          .elements = call.raw.loop->count,
          .batch = call.tensor(x).ndim > 0 ? call.tensor(x).shape[0] : 1};
}

void elementwise_loss(Call& call) {
  const bool forward = call.is_forward();
  std::string_view op = call.raw.op;
  if (!forward) op.remove_suffix(kGradSuffix.size());
  const LossCall described = describe(call);
  const int first_output = call.raw.input_count;
  Map map = {.loop = call.loop(), .faults = call.faults(), .first_input = forward ? -1 : 0};
  for (int i = call.raw.primary; i < first_output; ++i) {
    map.inputs[i - map.first_input].view = call.view(i);
  }

  double divisor = 1;
  const auto find = [&](bool divisor_terms) {
    return find_kernel<Losses>([&]<class F>(F) {
      using Form = typename F::Form;
      if (divisor_terms != F::kIsDivisorTerm || op != Form::kOp || !Form::applies(described))
        return false;
      map.set_constants(Form::constants(described));
      divisor = loss_divisor<Form>(described);
      return true;
    });
  };
  const Map::Kernel kernel = find(false);
  map.divisor = divisor == kSumOfDivisorTerms
                    ? sum_as_divisor(call, map.run_and_sum(call, find(true)))
                    : known_divisor(divisor);

  const bool reduced = described.reduction() != OAR_REDUCTION_NONE;
  map.inputs[0] = {.view = forward ? View{} : call.view(0), .scaled = reduced};
  for (int i = 0; i < call.raw.output_count; ++i) {
    map.outputs[forward ? i : i + 1].view = call.view(first_output + i);
  }
  if (!forward || !reduced) return map.run(call, kernel);
  const View loss = std::exchange(map.outputs[0].view, {});
  write_mean(call, map.run_and_sum(call, kernel), map.divisor, loss);
}

}  // namespace

void add_elementwise_losses(Kernels& kernels) {
  std::set<std::string> ops;
  for_each_elementwise_loss([&]<class Form>(Form) { ops.insert(Form::kOp); });
  for (const std::string& op : ops) {
    kernels.add_map(op, elementwise_loss);
    kernels.add_map(op + std::string(kGradSuffix), elementwise_loss);
  }
}

}  // namespace oar::cuda
