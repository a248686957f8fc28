// The reference's gradients against the slopes of its own forward ops.
#include <oarlock/loss_options.h>

#include <cmath>

#include "base/error.h"
#include "conformance/inputs/random.h"
#include "support.h"

namespace oar::test {
namespace {

using Kind = GradientLink::Kind;

constexpr double kStep = 1e-6;

// A forward call in float64 and a call of its gradient op, tied together by their declarations.
struct Pair {
  Pair(const OpDecl& op, const Case& spec)
      : forward(draw(conformance::forward_of(op), DType::kF64, spec).widened()),
        backward{op, forward.options, conformance::Operands(op.operand_count())},
        links(op.links) {
    const Arguments arguments = forward.bind();
    conformance::Random random(spec.seed);
    for (int i = 0; i < op.operand_count(); ++i) {
      const int source = links[i].forward_operand;
      std::shared_ptr<Buffer>& tensor = forward.operands[source];
      if (tensor == nullptr && source >= forward.op.input_count() &&
          links[i].kind == Kind::kSaved) {
        tensor = std::make_shared<Buffer>(DType::kF64, arguments.expected_shape(source));
      }
      if (links[i].kind == Kind::kSaved) {
        backward.operands[i] = tensor;
      } else if (tensor != nullptr && is_float(tensor->dtype())) {
        const bool broadcasts = arguments.extent(source) == Extent::kBroadcast &&
                                op.operand(i).extent != Extent::kBroadcast;
        auto own = std::make_shared<Buffer>(
            DType::kF64, broadcasts ? arguments.primary().shape : tensor->tensor().shape);
        for (int64_t k = 0; k < own->size(); ++k) own->set(k, random.uniform(-1, 1));
        backward.operands[i] = own;
      }
    }
  }

  // The sum of the forward op's outputs, each times its upstream gradient.
  double objective() const {
    forward.run_reference(builtin_registry());
    double sum = 0;
    for (int i = 0; i < backward.op.input_count(); ++i) {
      const Buffer* upstream = backward.operands[i].get();
      if (links[i].kind != Kind::kUpstream || upstream == nullptr) continue;
      const Buffer& output = *forward.operands[links[i].forward_operand];
      for (int64_t k = 0; k < output.size(); ++k) sum += upstream->get(k) * output.get(k);
    }
    return sum;
  }

  // NaN where the op has a kink or a jump, or its domain ends.
  double slope(Buffer& input, int64_t k) const {
    const double x = input.get(k);
    std::array<double, 3> values = {kNan, kNan, kNan};
    try {
      for (int side = 0; side < 3; ++side) {
        input.set(k, x + (side - 1) * kStep);
        values[side] = objective();
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), OAR_OUT_OF_RANGE);
    }
    input.set(k, x);
    const bool smooth = std::abs(values[0] - 2 * values[1] + values[2]) < kStep / 100;
    return smooth ? (values[2] - values[0]) / (2 * kStep) : kNan;
  }

  Problem forward;
  Problem backward;
  std::vector<GradientLink> links;
};

// A gradient may have the primary's shape, even for an input that broadcasts.
std::vector<double> summed_to(const Dims& shape, const Buffer& gradient) {
  std::vector<double> sums(shape.product(), 0);
  const Dims strides = dense_strides(shape);
  const int lacking = gradient.tensor().rank() - shape.size();
  for (int64_t k = 0; k < gradient.size(); ++k) {
    const Dims position = gradient.tensor().position(k);
    int64_t index = 0;
    for (int d = 0; d < shape.size(); ++d) index += position[d + lacking] * strides[d];
    sums[index] += gradient.get(k);
  }
  return sums;
}

// A variance that is raised to eps gets the gradient of eps, by convention, and not its own 0.
bool is_clamped(const Problem& forward, std::string_view gradient, double value) {
  return gradient == "grad_var" &&
         value < forward.options.get<oar_gaussian_nll_loss_options>(0).eps;
}

// An ignored target's gradient is 0. Where its loss is nearly 0 anyway, no jump gives it away.
bool is_ignored(const Problem& forward, std::string_view gradient, double value) {
  return gradient == "grad_target" &&
         std::ranges::any_of(forward.op.options.fields(), [&](const OptionDecl& field) {
           return field.name == "ignore_value" &&
                  forward.options.get<double>(field.offset) == value;
         });
}

// Adds the number of elements compared to each output's count.
void compare(const Pair& pair, std::vector<int>& compared) {
  const OpDecl& op = pair.backward.op;
  const double objective = pair.objective();
  if (!std::isfinite(objective)) return;
  try {
    pair.backward.run_reference(builtin_registry());
  } catch (const Error&) {
    return;  // options that this gradient op refuses
  }
  for (int i = op.input_count(); i < op.operand_count(); ++i) {
    if (pair.backward.operands[i] == nullptr) continue;
    Buffer& input = *pair.forward.operands[pair.links[i].forward_operand];
    const std::vector<double> gradient =
        summed_to(input.tensor().shape, *pair.backward.operands[i]);
    for (int64_t k = 0; k < input.size(); ++k) {
      const double slope = pair.slope(input, k);
      if (std::isnan(slope) || is_clamped(pair.forward, op.operand(i).name, input.get(k))) continue;
      if (is_ignored(pair.forward, op.operand(i).name, input.get(k))) continue;
      ++compared[i - op.input_count()];
      ASSERT_NEAR(gradient[k], slope, 1e-6 * std::abs(slope) + 1e-8 * (1 + std::abs(objective)))
          << op.name << ": element " << k << " of " << op.operand(i).name << " ("
          << pair.forward.describe() << ')';
    }
  }
}

TEST(Reference, GradientsMatchFiniteDifferences) {
  for (const OpDecl& op : all_ops()) {
    if (&conformance::forward_of(op) == &op) continue;
    std::vector<int> compared(op.outputs.size(), 0);
    for (uint64_t seed = 0; seed < 150; ++seed) {
      compare(Pair(op, {.shape = {2, 3, 2}, .axis = static_cast<int>(seed % 3), .seed = seed}),
              compared);
    }
    EXPECT_GT(std::ranges::min(compared), 50) << op.name;
  }
}

}  // namespace
}  // namespace oar::test
