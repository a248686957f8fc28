// The cpu's elementwise driver takes another path for each kind of layout and length of line. The
// conformance cases judge its dense results, so here every other layout must give those too.
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "conformance/inputs/random.h"
#include "layout/copy.h"
#include "support.h"

namespace oar::test {
namespace {

enum class Kind : uint8_t {
  kDense,
  kSliced,          // x[..., :-3]
  kStrided,         // x[..., ::2]
  kTransposed,      // the last two dimensions
  kFirstInnermost,  // with three dimensions or more, the loop is reordered
  kBackwards,       // x[..., ::-1]
  kRepeatedFirst,   // these are for inputs only
  kRepeatedMiddle,
  kRepeatedLast,
};
constexpr int kKinds = 9;
constexpr int kWritableKinds = 6;

// Lines of less than a vector, of less than a step, of a few steps and a rest, and of more than a
// small or a large block. The third has whole and partial tiles in both directions.
const std::vector<Dims> kShapes = {{700, 6},    {30, 11, 14}, {37, 138},  {3, 35, 50},
                                   {5, 4, 128}, {2, 4300},    {2, 17000}, {1500, 2}};

Dims strides_for(const Dims& shape, Kind kind) {
  const int last = shape.size() - 1;
  std::vector<int> order(shape.size());  // innermost first
  std::iota(order.rbegin(), order.rend(), 0);
  if (kind == Kind::kTransposed) std::swap(order[0], order[1]);
  if (kind == Kind::kFirstInnermost) std::rotate(order.begin(), order.end() - 1, order.end());
  const int repeated = kind == Kind::kRepeatedFirst    ? 0
                       : kind == Kind::kRepeatedMiddle ? last - 1
                       : kind == Kind::kRepeatedLast   ? last
                                                       : -1;
  Dims strides = shape;
  int64_t stride = kind == Kind::kStrided ? 2 : 1;
  for (const int d : order) {
    strides[d] = d == repeated || shape[d] == 1 ? 0 : stride;
    if (d != repeated) stride *= shape[d] + (kind == Kind::kSliced && d == last ? 3 : 0);
  }
  if (kind == Kind::kBackwards) strides[last] = -strides[last];
  return strides;
}

// A tensor in memory that ends with its last element, so that a sanitizer sees any overrun.
struct Relaid {
  Relaid(const Tensor& model, Kind kind) : tensor(model) {
    tensor.strides = strides_for(model.shape, kind);
    int64_t before = 0;
    int64_t after = 0;
    for (int d = 0; d < tensor.rank(); ++d) {
      (tensor.strides[d] < 0 ? before : after) +=
          (tensor.shape[d] - 1) * std::abs(tensor.strides[d]);
    }
    memory.assign((before + 1 + after) * size_of(tensor.dtype), kFiller);
    tensor.data = memory.data() + before * size_of(tensor.dtype);
  }

  // Overwrites the elements, and tells whether that leaves nothing but filler.
  bool has_clean_gaps() {
    std::array<std::byte, 8> element;
    element.fill(kFiller);
    Tensor filler = tensor;
    filler.data = element.data();
    for (int d = 0; d < tensor.rank(); ++d) filler.strides[d] = 0;
    copy_on_host(filler, tensor);
    return memory[0] == kFiller && std::memcmp(&memory[0], &memory[1], memory.size() - 1) == 0;
  }

  static constexpr std::byte kFiller{0x7F};
  Tensor tensor;
  std::vector<std::byte> memory;
};

// A sum's terms are added in another order, so it may differ by rounding.
testing::AssertionResult same_sums(const Buffer& expected, const Buffer& found) {
  const double tolerance = size_of(expected.dtype()) == 2 ? 0x1p-7 : 1e-5;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = expected.get(i);
    const double b = found.get(i);
    if (same_bits(a, b) || std::abs(a - b) <= tolerance * std::max(std::abs(a), 10.0)) continue;
    return testing::AssertionFailure() << "sum " << i << " is " << b << " and not " << a;
  }
  return testing::AssertionSuccess();
}

// Gives the primary operand the layout `kind`, and each other one a random layout.
void compare_layouts(const Device& device, const Problem& dense, Kind kind, bool in_place,
                     conformance::Random& random) {
  const OpDecl& op = dense.op;
  const Problem other = twin_of(dense);
  Arguments arguments = other.bind();
  std::array<std::shared_ptr<Relaid>, kMaxOperands> relaid;
  const auto is_relaid = [&](int i) {
    return arguments.has(i) && arguments[i].size() * 2 >= arguments.primary().size() &&
           arguments[i].rank() > 1 &&
           (op.halves_axis() || arguments[i].shape == arguments.primary().shape);
  };
  for (int i = 0; i < op.operand_count(); ++i) {
    if (!is_relaid(i)) continue;
    const bool is_input = i < op.input_count();
    const auto drawn = static_cast<Kind>(random.below(is_input ? kKinds : kWritableKinds));
    const Kind own = i == op.primary ? kind : random.chance(0.5) ? Kind::kDense : drawn;
    if (in_place && i == op.input_count()) {
      relaid[i] = relaid[op.primary];
      arguments.in_place = true;
    } else {
      relaid[i] = std::make_shared<Relaid>(arguments[i], own);
    }
    if (is_input) {
      copy_on_host(arguments[i], relaid[i]->tensor);
      copy_on_host(relaid[i]->tensor, arguments[i]);  // which now repeats where the copy does
    }
    arguments.tensors[i] = relaid[i]->tensor;
  }
  run(device, dense);
  run(device, arguments);

  Problem elementwise = dense;
  for (int i = op.input_count(); i < op.operand_count(); ++i) {
    if (relaid[i]) {
      copy_on_host(relaid[i]->tensor, other.operands[i]->tensor());
      EXPECT_TRUE(relaid[i]->has_clean_gaps());
    } else if (arguments.has(i)) {
      EXPECT_TRUE(same_sums(*dense.operands[i], *other.operands[i]));
      elementwise.operands[i] = nullptr;
    }
  }
  EXPECT_TRUE(same_results(elementwise, other));
}

std::vector<Device> cpu_providers() {
  std::vector<Device> devices = all_devices();
  std::erase_if(devices, [](const Device& device) { return device.name != "cpu"; });
  return devices;
}

class Map : public testing::TestWithParam<Device> {};

INSTANTIATE_TEST_SUITE_P(On, Map, testing::ValuesIn(cpu_providers()),
                         testing::PrintToStringParamName());

// Light and heavy formulas, with one result, two, a sum, a summed gradient, and a domain.
TEST_P(Map, EveryLayoutGivesTheDenseResult) {
  conformance::Random random(1);
  uint64_t seed = 0;
  for (const char* name : {"leaky_relu", "silu", "hardtanh_grad", "prelu", "prelu_grad", "glu_grad",
                           "huber_loss", "huber_loss_grad", "binary_cross_entropy"}) {
    const OpDecl& op = find_op(name);
    for (const Dims& shape : kShapes) {
      for (int kind = 0; kind < kKinds; ++kind) {
        const DType dtype = random.pick(kFloatTypes);
        if (++seed % one_in() != 0) continue;
        SCOPED_TRACE(testing::Message() << name << ' ' << shape << " in layout " << kind);
        const Case spec = {.shape = shape, .axis = -1, .plain = seed % 2 == 0, .seed = seed};
        compare_layouts(GetParam(), draw(op, dtype, spec), static_cast<Kind>(kind), false, random);
      }
    }
  }
}

// The last step of a line overlaps the one before, and must not see what that has written.
TEST_P(Map, InPlaceEachElementIsComputedOnce) {
  conformance::Random random(2);
  for (const char* name : {"leaky_relu", "silu"}) {
    for (const Dims& shape : kShapes) {
      for (const DType dtype : kFloatTypes) {
        SCOPED_TRACE(testing::Message() << name << ' ' << shape);
        const Problem problem = draw(find_op(name), dtype, {.shape = shape, .plain = true});
        compare_layouts(GetParam(), problem, random.pick({Kind::kDense, Kind::kSliced}), true,
                        random);
      }
    }
  }
}

TEST_P(Map, ABadValueIsFoundAtEitherEndOfAnyLine) {
  const Problem problem =
      draw(find_op("binary_cross_entropy"), DType::kF32, {.shape = {37, 138}, .plain = true});
  for (int kind = 0; kind < kKinds; ++kind) {
    for (const int64_t element : {0, 137, 20 * 138, 37 * 138 - 1}) {
      Arguments arguments = problem.bind();
      const Relaid x(arguments[0], static_cast<Kind>(kind));
      copy_on_host(arguments[0], x.tensor);
      store_element(x.tensor.element(element), DType::kF32, 1.5);
      arguments.tensors[0] = x.tensor;
      EXPECT_THROW(run(GetParam(), arguments), Error) << "layout " << kind << " at " << element;
    }
  }
}

// Rounding a NaN whose payload is all ones would carry into its sign, and make it a zero.
TEST_P(Map, AnyNanStaysOneInBFloat16) {
  const OpDecl& op = find_op("threshold");
  Problem problem = {op, op.options.defaults(), {}};
  for (const OptionDecl& field : op.options.fields()) {
    const double all_ones = std::bit_cast<double>(~uint64_t{0});
    problem.options.set(field.offset, field.name == "value" ? all_ones : 0.0);
  }
  for (int i = 0; i < 2; ++i) {
    problem.operands.push_back(std::make_shared<Buffer>(DType::kBF16, Dims{100}));
  }
  problem.operands[0]->assign(std::vector<double>(100, -1));
  std::memset(problem.operands[0]->tensor().data, 0xFF, 50 * sizeof(uint16_t));
  run(GetParam(), problem);
  for (const double y : problem.operands[1]->values()) EXPECT_TRUE(std::isnan(y));
}

// Rounded to float32 first, this sum would be a tie, and then go down to 1.
TEST_P(Map, ASummedGradientIsRoundedOnce) {
  const OpDecl& op = find_op("prelu_grad");
  Problem problem = {op, op.options.defaults(), {}};
  for (const Dims& shape : {Dims{3, 2}, Dims{3, 2}, Dims{2}, Dims{3, 2}, Dims{2}}) {
    problem.operands.push_back(std::make_shared<Buffer>(DType::kBF16, shape));
  }
  problem.operands[0]->assign(std::vector<double>(6, -1));
  problem.operands[1]->assign(std::vector{-1.0, -1.0, -0x1p-8, -0x1p-8, -0x1p-30, 0.0});
  problem.operands[2]->assign(std::vector{1.0, 1.0});
  run(GetParam(), problem);
  EXPECT_EQ(problem.operands[4]->values(), (std::vector{1 + 0x1p-7, 1.0}));
}

}  // namespace
}  // namespace oar::test
