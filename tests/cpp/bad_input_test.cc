// Bad input gets a status and a message, through C and through C++, and changes nothing.
#include <oarlock/oarlock.hpp>

#include <thread>

#include "support.h"

namespace oar::test {
namespace {

// A valid cross-entropy call, whose gradient would overwrite the logits. Each test spoils a part.
class BadInput : public testing::TestWithParam<Device> {
 protected:
  BadInput() {
    context.device = GetParam().name.c_str();
    context.provider = GetParam().provider.c_str();
    context.workspace = workspace.data();
    context.workspace_bytes = workspace.size();
  }

  oar_status call() {
    return oar_cross_entropy(&context, &logits, target_argument, nullptr, nullptr, &loss, nullptr,
                             nullptr, &gradient, &options);
  }

  void expect_from_c(oar_status status, const std::string& message) {
    const std::array<int64_t, 2> labels_before = labels;
    EXPECT_EQ(call(), status);
    EXPECT_EQ(std::string(oar_last_error()).substr(0, message.size() + 15),
              "cross_entropy: " + message);
    EXPECT_EQ(values, kValues);
    EXPECT_EQ(labels, labels_before);
  }

  void expect(oar_status status, const std::string& message) {
    expect_from_c(status, message);
    const std::string from_c = oar_last_error();
    oarlock::Context where({context.device, context.provider, context.executor});
    try {
      oarlock::cross_entropy(
          where, oarlock::ConstTensor(logits),
          target_argument ? oarlock::ConstTensor(target) : oarlock::ConstTensor(),
          oarlock::Tensor(loss),
          {.axis = options.axis,
           .reduction = static_cast<oarlock::Reduction>(options.reduction),
           .label_smoothing = options.label_smoothing,
           .logit_scale = options.logit_scale,
           .softcap = options.softcap,
           .z_loss = options.z_loss,
           .divisor = options.divisor},
          {.grad_logits = oarlock::Tensor(gradient)});
      ADD_FAILURE() << "the C++ call did not throw";
    } catch (const oarlock::Error& error) {
      EXPECT_EQ(error.status(), status);
      EXPECT_EQ(error.what(), from_c);
    }
    EXPECT_EQ(values, kValues);
  }

  static constexpr std::array<float, 8> kValues = {0, 1, 2, 3, 4, 5, 6, 7};
  std::array<float, 8> values = kValues;
  std::array<int64_t, 2> labels = {2, 0};
  float result = 0;
  Dims shape = {2, 3};
  std::vector<std::byte> workspace = std::vector<std::byte>(1 << 16);

  oar_context context = OAR_CONTEXT_INIT;
  oar_tensor logits = oar_host_tensor(values.data(), OAR_F32, 2, shape.data());
  oar_tensor target = oar_host_tensor(labels.data(), OAR_I64, 1, shape.data());
  const oar_tensor* target_argument = &target;
  oar_tensor loss = oar_host_tensor(&result, OAR_F32, 0, nullptr);
  oar_tensor gradient = logits;
  oar_cross_entropy_options options = OAR_CROSS_ENTROPY_OPTIONS_INIT;
};

INSTANTIATE_TEST_SUITE_P(On, BadInput, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

TEST_P(BadInput, TheUnspoiledCallWorks) {
  ASSERT_EQ(call(), OAR_OK) << oar_last_error();
  EXPECT_NEAR(result, 1.407606, 1e-5);
  EXPECT_NE(values, kValues);
}

TEST_P(BadInput, Shape) {
  target.shape = shape.data() + 1;
  expect(OAR_INVALID_ARGUMENT, "target: expected shape [2] for logits of shape [2, 3], got [3]");
  target.shape = shape.data();
  options.reduction = OAR_REDUCTION_NONE;
  expect(OAR_INVALID_ARGUMENT, "loss: expected shape [2] for logits of shape [2, 3], got []");
  shape[0] = -2;
  expect(OAR_INVALID_ARGUMENT, "logits: expected sizes of 0 or more, got [-2, 3]");
  logits.ndim = 65;
  expect_from_c(OAR_INVALID_ARGUMENT, "logits: expected 0 to 64 dimensions, got 65");
}

TEST_P(BadInput, Dtype) {
  loss.dtype = OAR_F16;
  expect(OAR_INVALID_DTYPE, "loss: expected float32, got float16");
  logits.dtype = OAR_I32;
  expect(OAR_INVALID_DTYPE, "logits: expected float64, float32, float16 or bfloat16, got int32");
  logits.dtype = {5, 64, 1};
  expect(OAR_INVALID_DTYPE, "logits: expected float64");
  EXPECT_TRUE(std::string(oar_last_error()).ends_with("got complex64"));
}

TEST_P(BadInput, Axis) {
  for (const int64_t axis : {int64_t{2}, int64_t{-3}, int64_t{1} << 32, INT64_MIN}) {
    options.axis = axis;
    expect(OAR_INVALID_ARGUMENT,
           "axis: expected -2 to 1 for logits of shape [2, 3], got " + std::to_string(axis));
  }
}

TEST_P(BadInput, Device) {
  target.device = {2, 1};
  expect(OAR_INVALID_ARGUMENT,
         "target: expected a tensor on device cpu, as logits is, got one on cuda:1");
  logits.device = loss.device = gradient.device = target.device;
  expect(OAR_INVALID_ARGUMENT, "device: expected tensors on cpu for ");
}

TEST_P(BadInput, UnknownDeviceOrProvider) {
  context.provider = "abacus";
  expect(OAR_UNSUPPORTED, "provider: expected \"");
  context.device = "abacus";
  expect(OAR_UNSUPPORTED, "device: expected \"cpu\"");
}

TEST_P(BadInput, LabelInTheLastRow) {
  labels[1] = 3;
  expect(OAR_OUT_OF_RANGE,
         "target: expected a class in [0, 3) or ignore_index (-100), got 3 at position [1]");
}

TEST_P(BadInput, OptionRange) {
  options.reduction = OAR_REDUCTION_SUM;
  options.divisor = 4;
  expect(OAR_INVALID_ARGUMENT, "divisor: expected reduction \"mean\" with it, got \"sum\"");
  options.divisor = -4;
  expect(OAR_INVALID_ARGUMENT, "divisor: expected a positive number in float32's range, got -4");
  options.z_loss = -1;
  expect(OAR_INVALID_ARGUMENT, "z_loss: expected a number of 0 or more in float32's range, got -1");
  options.softcap = kInf;
  expect(OAR_INVALID_ARGUMENT, "softcap: expected a positive number in float32's range, got inf");
  options.logit_scale = kNan;
  expect(OAR_INVALID_ARGUMENT, "logit_scale: expected a finite number in float32's range, got nan");
  options.label_smoothing = 1.5;
  expect(OAR_INVALID_ARGUMENT, "label_smoothing: expected a number in [0, 1], got 1.5");
  options.reduction = 3;
  expect(OAR_INVALID_ARGUMENT, "reduction: expected 0 (none), 1 (sum) or 2 (mean), got 3");
}

TEST_P(BadInput, OverlappingOutput) {
  gradient.byte_offset = sizeof(float);
  expect(OAR_INVALID_ARGUMENT,
         "grad_logits: expected memory of its own, or the very same view for an in-place call, got "
         "an overlap with logits");
  const Dims strides = {0, 1};
  gradient.strides = strides.data();
  expect(OAR_INVALID_ARGUMENT, "grad_logits: expected elements that do not overlap");
  loss.data = &labels[1];
  expect(OAR_INVALID_ARGUMENT, "loss: expected memory of its own, got an overlap with target");
}

TEST_P(BadInput, NullOrMisalignedPointer) {
  target_argument = nullptr;
  expect(OAR_INVALID_ARGUMENT, "target: expected a tensor, got a null pointer");
  logits.byte_offset = 2;
  expect(OAR_INVALID_ARGUMENT, "logits: expected an address aligned to 4 bytes");
  logits.data = nullptr;
  expect(OAR_INVALID_ARGUMENT, "logits: expected data for shape [2, 3], got a null pointer");
  logits.shape = nullptr;
  expect_from_c(OAR_INVALID_ARGUMENT, "logits: expected 2 sizes, got a null shape");
}

TEST_P(BadInput, ExecutorWithoutAFunction) {
  const oar_executor executor = {sizeof executor, nullptr, nullptr};
  context.executor = &executor;
  expect(OAR_INVALID_ARGUMENT, "executor.parallel_for: expected a function, got a null pointer");
}

TEST_P(BadInput, SizeOverflow) {
  const Dims strides = {INT64_MAX, 1};
  logits.strides = strides.data();
  expect(OAR_INVALID_ARGUMENT, "logits: expected a span of at most 2^59 bytes");
  shape = {int64_t{1} << 32, int64_t{1} << 32};
  expect(OAR_INVALID_ARGUMENT, "logits: expected at most 2^59 bytes");
}

TEST_P(BadInput, StructSize) {
  for (const size_t size : {size_t{0}, sizeof options - 8, sizeof options + 8}) {
    options.struct_size = size;
    expect_from_c(OAR_INVALID_ARGUMENT,
                  "options.struct_size: expected 72, got " + std::to_string(size));
  }
  context.struct_size = 0;
  expect_from_c(OAR_INVALID_ARGUMENT, "context.struct_size: expected 72, got 0");
}

TEST(StructSize, AnEarlierReleasesStructGetsDefaultsForTheRest) {
  struct Grown {
    size_t struct_size;
    int64_t old_field;
    int64_t new_field;
  };
  const OptionDecl appended = {.name = "new_field",
                               .kind = OptionDecl::Kind::kInteger,
                               .offset = offsetof(Grown, new_field),
                               .appended_in = 1};
  const OptionsDecl declared(Grown{sizeof(Grown), 1, 2}, {appended});
  const Grown given = {offsetof(Grown, new_field), 10, 20};
  OptionValues values = {};
  declared.import(&given, values);
  EXPECT_EQ(values.get<Grown>(0).old_field, 10);
  EXPECT_EQ(values.get<Grown>(0).new_field, 2);
}

TEST(StructSize, TheHeadTakesItsOptionsFromBeforeSampling) {
  constexpr size_t kFirstSize = 72;
  oar_linear_cross_entropy_options given = OAR_LINEAR_CROSS_ENTROPY_OPTIONS_INIT;
  given.struct_size = kFirstSize;
  given.gradient_sampling = 7;  // not the caller's memory
  OptionValues values = {};
  find_op("linear_cross_entropy_grad").options.import(&given, values);
  EXPECT_EQ(values.get<oar_linear_cross_entropy_options>(0).gradient_sampling, 0);
}

TEST(Workspace, TooSmallOrOverlapping) {
  const Case spec = {.shape = {2, 2, 2, 2, 2, 2}, .layout = Layout::kSliced, .in_place = true};
  const Problem problem = draw(find_op("tanh"), DType::kF32, spec);
  const Buffer& x = *problem.operands[0];
  const std::vector<double> before = x.values();
  size_t bytes = 0;
  oar_context context = OAR_CONTEXT_INIT;
  context.workspace_query = &bytes;
  ASSERT_EQ(oar_tanh(&context, x.view(), x.view()), OAR_OK);
  ASSERT_GT(bytes, 0);

  std::vector<std::byte> workspace(bytes);
  context.workspace_query = nullptr;
  context.workspace = workspace.data();
  context.workspace_bytes = bytes - 1;
  EXPECT_EQ(oar_tanh(&context, x.view(), x.view()), OAR_WORKSPACE_TOO_SMALL);
  EXPECT_EQ(oar_last_error(), "tanh: workspace: expected at least " + std::to_string(bytes) +
                                  " bytes, got " + std::to_string(bytes - 1));
  context.workspace_bytes = bytes;
  context.workspace = x.tensor().data;
  EXPECT_EQ(oar_tanh(&context, x.view(), x.view()), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(x.values(), before);

  context.workspace = workspace.data();
  EXPECT_EQ(oar_tanh(&context, x.view(), x.view()), OAR_OK);
  EXPECT_NE(x.values(), before);
}

TEST(LastError, BelongsToTheThread) {
  EXPECT_EQ(oar_relu(nullptr, nullptr, nullptr), OAR_INVALID_ARGUMENT);
  std::thread([] {
    EXPECT_STREQ(oar_last_error(), "");
    EXPECT_EQ(oar_get_num_threads(nullptr), OAR_INVALID_ARGUMENT);
  }).join();
  EXPECT_STREQ(oar_last_error(), "relu: x: expected a tensor, got a null pointer");
}

}  // namespace
}  // namespace oar::test
