// Holds each shape of launch to the reference, at sizes beyond those of the conformance run, and
// checks that the shape was indeed reached.
#include <dlfcn.h>
#include <oarlock/oarlock.h>
#include <sys/mman.h>

#include <cmath>

#include "base/error.h"
#include "conformance/runner/trial.h"
#include "emulator/grid.h"
#include "support.h"

namespace oar::test {
namespace {

// With clusters and without.
constexpr const char* kNewDevice = "cuda-emulated:0";
constexpr const char* kOldDevice = "cuda-emulated:1";

std::vector<emulator::Shape> launches;

class CudaLaunch : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    ASSERT_EQ(oar_load_plugin(OAR_EMULATED_PLUGIN), OAR_OK) << oar_last_error();
    void* observe = dlsym(dlopen(OAR_EMULATED_PLUGIN, RTLD_NOW), "oar_emulator_observe");
    reinterpret_cast<decltype(&oar_emulator_observe)>(observe)(
        [](const emulator::Shape& shape) { launches.push_back(shape); });
  }

  static void expect_right(const char* device, const OpDecl& op, DType dtype, const Case& spec) {
    launches.clear();
    const conformance::Target target = {builtin_registry(), device, nullptr};
    EXPECT_EQ(conformance::run_trial(target, op, dtype, spec).failure, "")
        << op.name << " on " << device;
  }

  static oar_tensor on_device(const void* data, oar_dtype dtype, const Dims& shape,
                              const Dims& strides) {
    oar_tensor tensor = oar_host_tensor(data, dtype, shape.size(), shape.data());
    tensor.strides = strides.data();
    EXPECT_EQ(oar_find_device(kNewDevice, &tensor.device), OAR_OK);
    return tensor;
  }

  // An emulated device can use the host's memory, which may be sparse and needs no copy.
  void SetUp() override {
    context.workspace = workspace.data();
    context.workspace_bytes = workspace.size();
  }
  std::vector<std::byte> workspace = std::vector<std::byte>(1 << 20);
  oar_context context = OAR_CONTEXT_INIT;
};

struct RowShape {
  const char* name;
  const char* device;
  Dims sizes;
  int axis;
  // Of softmax in float32: how many launches, and the first one's shape.
  size_t launches;
  unsigned blocks;
  unsigned threads;
  unsigned cluster;
};

const std::vector<RowShape> kRowShapes = {
    {"a thread for each row", kNewDevice, {300, 3}, 1, 1, 2, 256, 1},
    {"part of a warp", kNewDevice, {40, 30}, 1, 1, 2, 256, 1},
    {"a warp", kNewDevice, {9, 301}, 1, 1, 2, 256, 1},
    {"several warps", kNewDevice, {5, 1101}, 1, 1, 2, 256, 1},
    {"the largest block", kOldDevice, {1, 17001}, 1, 1, 1, 512, 1},
    {"a cluster", kNewDevice, {2, 16501}, 1, 1, 8, 256, 4},
    {"parts, measured and then finished", kOldDevice, {2, 18301}, 1, 3, 6, 256, 1},
    {"columns, a thread each", kNewDevice, {21, 270}, 0, 1, 2, 256, 1},
    {"columns, several warps each", kNewDevice, {130, 40}, 0, 1, 2, 256, 1},
    {"columns in a cluster", kNewDevice, {1100, 9}, 0, 1, 8, 256, 8},
    {"columns in parts", kOldDevice, {1100, 9}, 0, 3, 5, 256, 1}};

std::vector<const OpDecl*> row_ops() {
  std::vector<const OpDecl*> ops;
  for (const OpDecl& op : all_ops()) {
    if (op.has_axis() && op.projection < 0 && !op.halves_axis()) ops.push_back(&op);
  }
  return ops;
}

TEST_F(CudaLaunch, ReachesEachShapeOfRows) {
  for (const RowShape& shape : kRowShapes) {
    SCOPED_TRACE(shape.name);
    expect_right(shape.device, find_op("softmax"), DType::kF32,
                 {.shape = shape.sizes, .axis = shape.axis, .plain = true});
    ASSERT_EQ(launches.size(), shape.launches);
    EXPECT_EQ(launches[0].blocks, shape.blocks);
    EXPECT_EQ(launches[0].threads, shape.threads);
    EXPECT_EQ(launches[0].cluster, shape.cluster);
  }
}

TEST_F(CudaLaunch, EveryRowOpIsRightInEachShape) {
  uint64_t seed = 0;
  for (const RowShape& shape : kRowShapes) {
    SCOPED_TRACE(shape.name);
    for (const OpDecl* op : row_ops()) {
      // Columns in parts cost the reference least, so they get the most draws.
      const int draws = shape.axis == 0 && shape.sizes[0] > 1000 ? 4 : 2;
      for (int i = 0; i < draws; ++i, ++seed) {
        expect_right(shape.device, *op, i % 2 == 0 ? DType::kF32 : kFloatTypes[seed / 2 % 4],
                     {.shape = shape.sizes,
                      .axis = shape.axis,
                      .layout = seed % 3 == 0 ? Layout::kMisaligned : Layout::kDense,
                      .values = i % 2 == 0 ? Values::kWide : Values::kEdges,
                      .plain = i == 0,
                      .in_place = seed % 5 == 0,
                      .seed = seed});
      }
    }
  }
}

TEST_F(CudaLaunch, CutsRowsOf16Bits) {
  const Case spec = {.shape = {1, 50257}, .axis = 1, .values = Values::kWide, .plain = true};
  for (const char* op : {"softmax", "cross_entropy"}) {
    expect_right(kNewDevice, find_op(op), DType::kBF16, spec);
    EXPECT_GE(std::ranges::max(launches, {}, &emulator::Shape::cluster).cluster, 4);
    expect_right(kOldDevice, find_op(op), DType::kF16, spec);
  }
}

// An odd length gives each row another alignment.
TEST_F(CudaLaunch, SweepsPacketsAtEveryAlignment) {
  uint64_t seed = 0;
  for (const OpDecl* op : row_ops()) {
    if (op->name.find("softmax") == std::string::npos && !op->name.starts_with("logsumexp") &&
        !op->name.starts_with("cross_entropy")) {
      continue;
    }
    for (int i = 0; i < 12; ++i, ++seed) {
      expect_right(kNewDevice, *op, i % 2 == 0 ? DType::kBF16 : kFloatTypes[i / 2 % 4],
                   {.shape = {8, i % 3 == 0 ? 301 : 75},
                    .axis = 1,
                    .layout = i % 3 == 1 ? Layout::kMisaligned : Layout::kDense,
                    .values = i % 4 == 3 ? Values::kEdges : Values::kWide,
                    .plain = i < 6,
                    .in_place = i % 5 == 4,
                    .seed = seed});
    }
  }
}

// The label's gradient is written over the others', wherever it lies among the packets.
TEST_F(CudaLaunch, ARowsBitsIgnoreItsAddressAndThatOfItsGradient) {
  constexpr int64_t kClasses = 45;
  constexpr int64_t kRows = 8;  // one for each alignment
  const Dims shape = {kRows, kClasses};
  const Dims by_row = {kRows};
  const Dims dense = {1};
  const Dims strides = {kClasses + 2, 1};
  const Dims gradient_strides = {kClasses, 1};
  std::vector<uint16_t> logits(kRows * strides[0]);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = 0x3f00 + i % strides[0] * 37 % 300;
  oar_cross_entropy_options options = OAR_CROSS_ENTROPY_OPTIONS_INIT;
  options.reduction = OAR_REDUCTION_NONE;
  for (int64_t label = 0; label < kClasses; ++label) {
    const std::vector<int64_t> labels(kRows, label);
    std::vector<float> losses(kRows);
    std::vector<uint16_t> gradients(kRows * kClasses);
    const oar_tensor x = on_device(logits.data(), OAR_BF16, shape, strides);
    const oar_tensor target = on_device(labels.data(), OAR_I64, by_row, dense);
    const oar_tensor loss = on_device(losses.data(), OAR_F32, by_row, dense);
    const oar_tensor gradient = on_device(gradients.data(), OAR_BF16, shape, gradient_strides);
    ASSERT_EQ(oar_cross_entropy(&context, &x, &target, nullptr, nullptr, &loss, nullptr, nullptr,
                                &gradient, &options),
              OAR_OK)
        << oar_last_error();
    for (int64_t i = 0; i < kRows * kClasses; ++i) {
      ASSERT_EQ(losses[i / kClasses], losses[0]);
      ASSERT_EQ(gradients[i], gradients[i % kClasses]) << label;
      ASSERT_EQ(gradients[i] >> 15, i % kClasses == label) << "only the label's is negative";
    }
  }
}

// Each size is the most that a kind of launch holds, where its shared memory is fullest.
TEST_F(CudaLaunch, FitsTheLargestTiles) {
  const OpDecl& op = find_op("logsumexp");
  expect_right(kOldDevice, op, DType::kF64, {.shape = {284, 9}, .axis = 0});
  EXPECT_EQ(launches.size(), 1);
  expect_right(kNewDevice, op, DType::kF64, {.shape = {5472, 8}, .axis = 0});
  EXPECT_EQ(launches.size(), 1);
  expect_right(kNewDevice, op, DType::kF64, {.shape = {5473, 8}, .axis = 0});
  EXPECT_EQ(launches.size(), 3);
}

TEST_F(CudaLaunch, SumsManyRowsInTwoLevels) {
  expect_right(kNewDevice, find_op("cross_entropy"), DType::kF32,
               {.shape = {17000, 2}, .axis = 1, .plain = true, .choice = OAR_REDUCTION_SUM});
  EXPECT_EQ(launches.size(), 3);
}

// Most cases of the conformance run are too short for packets, and few have lines of whole ones.
TEST_F(CudaLaunch, EveryPointwiseOpIsRightInPackets) {
  uint64_t seed = 0;
  for (const OpDecl& op : all_ops()) {
    if (op.projection >= 0 || (op.has_axis() && !op.halves_axis())) continue;
    if (op.name.starts_with("ctc_")) continue;
    for (int i = 0; i < 12; ++i, ++seed) {
      expect_right(kNewDevice, op, kFloatTypes[1 + i % 3],
                   {.shape = {12, 48},
                    .axis = 1,
                    .layout = i < 9 ? Layout::kDense : Layout::kRepeated,
                    .values = i % 2 == 0 ? Values::kWide : Values::kEdges,
                    .in_place = i % 4 == 0,
                    .seed = seed});
    }
  }
}

TEST_F(CudaLaunch, SumsMoreElementsThanItHasThreads) {
  constexpr int64_t kCount = 16000 * 256 * 8 + 1000;
  const Dims shape = {kCount};
  const Dims repeated = {0};
  const Dims none = {};
  const float zero = 0;
  float loss = 0;
  const oar_tensor x = on_device(&zero, OAR_F32, shape, repeated);
  const oar_tensor result = on_device(&loss, OAR_F32, none, none);
  const oar_loss_options options = {sizeof options, OAR_REDUCTION_SUM};
  ASSERT_EQ(oar_hinge_loss(&context, &x, &x, &result, nullptr, &options), OAR_OK)
      << oar_last_error();
  EXPECT_EQ(loss, kCount);
}

TEST_F(CudaLaunch, OffsetsBeyond32Bits) {
  constexpr int64_t kFar = (int64_t{1} << 31) + 8;
  constexpr int64_t kWidth = 256;
  constexpr size_t kBytes = (kFar + kWidth) * sizeof(float);
  void* mapping = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(mapping, MAP_FAILED);
  auto* x = static_cast<float*>(mapping);
  const Dims strides = {kFar, 1};
  for (const int64_t width : {kWidth, int64_t{3}}) {
    const Dims shape = {2, width};
    const oar_tensor far = on_device(x, OAR_F32, shape, strides);
    std::fill_n(x + kFar, width, -1);
    ASSERT_EQ(oar_relu(&context, &far, &far), OAR_OK) << oar_last_error();
    EXPECT_EQ(std::count(x + kFar, x + kFar + width, 0), width);
    oar_softmax_options options = OAR_SOFTMAX_OPTIONS_INIT;
    ASSERT_EQ(oar_softmax(&context, &far, nullptr, &far, &options), OAR_OK);
    EXPECT_FLOAT_EQ(x[kFar + width - 1], 1.0F / width);
    options.axis = 0;
    ASSERT_EQ(oar_softmax(&context, &far, nullptr, &far, &options), OAR_OK);
    EXPECT_FLOAT_EQ(x[kFar + width - 1], 0.5);
  }
  munmap(mapping, kBytes);
}

TEST_F(CudaLaunch, AnUpstreamOfOneLeavesTheGradientsMemoryAlone) {
  constexpr int64_t kWidth = 1 << 14;  // whole pages of any size
  constexpr size_t kRowBytes = kWidth * sizeof(float);
  auto* data = static_cast<float*>(
      mmap(nullptr, 2 * kRowBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(data, MAP_FAILED);
  const Dims none = {};
  const Dims shape = {2, kWidth};
  const Dims strides = {kWidth, 1};
  const Dims by_row = {2, 1};
  const Dims dense = {1, 1};
  float scale = 1;
  const std::array<bool, 2> kept = {true, false};
  const oar_tensor x = on_device(data, OAR_F32, shape, strides);
  const oar_tensor upstream = on_device(&scale, OAR_F32, none, none);
  const oar_tensor all = on_device(kept.data(), OAR_BOOL, none, none);
  const oar_tensor first_row = on_device(kept.data(), OAR_BOOL, by_row, dense);
  ASSERT_EQ(oar_scale_gradient(&context, &x, &upstream, &all, &x), OAR_OK) << oar_last_error();

  ASSERT_EQ(mprotect(data + kWidth, kRowBytes, PROT_READ | PROT_WRITE), 0);
  std::fill_n(data + kWidth, kWidth, NAN);
  ASSERT_EQ(oar_scale_gradient(&context, &x, &upstream, &first_row, &x), OAR_OK);
  EXPECT_EQ(std::count(data + kWidth, data + 2 * kWidth, 0), kWidth);

  ASSERT_EQ(mprotect(data, kRowBytes, PROT_READ | PROT_WRITE), 0);
  std::fill_n(data, 2 * kWidth, 3);
  scale = 0.5;
  ASSERT_EQ(oar_scale_gradient(&context, &x, &upstream, &all, &x), OAR_OK);
  EXPECT_EQ(std::count(data, data + 2 * kWidth, 1.5), 2 * kWidth);
  munmap(data, 2 * kRowBytes);
}

#ifdef OAR_SANITIZED
// The plug-in itself is watched, and not only the broken kernels of the emulator's own tests.
TEST_F(CudaLaunch, TheSanitizerSeesAKernelsOverrun) {
  const Dims shape = {9};
  const Dims strides = {1};
  const std::vector<float> too_short(8);
  const oar_tensor x = on_device(too_short.data(), OAR_F32, shape, strides);
  EXPECT_DEATH(oar_relu(&context, &x, &x), "heap-buffer-overflow");
}
#endif

TEST_F(CudaLaunch, ABadLabelSpoilsOnlyItsRow) {
  const Buffer logits(DType::kF32, {2, 2});
  std::ranges::fill_n(logits.tensor().data, 4 * sizeof(float), std::byte{0});
  Buffer target(DType::kI64, {2});
  target.assign(std::vector<double>{2, 1});
  const Buffer loss(DType::kF32, {});
  Buffer gradient(DType::kF32, {2, 2});
  gradient.assign(std::vector<double>(4, 7));
  Arguments arguments(
      find_op("cross_entropy"),
      std::vector<const oar_tensor*>{logits.view(), target.view(), nullptr, nullptr}, nullptr);
  arguments.bind_outputs(
      std::vector<const oar_tensor*>{loss.view(), nullptr, nullptr, gradient.view()});
  EXPECT_THROW(run({kOldDevice, "oarlock"}, arguments), Error);
  EXPECT_TRUE(std::isnan(loss.get(0)) && std::isnan(gradient.get(0)) &&
              std::isnan(gradient.get(1)));
  EXPECT_EQ(gradient.get(2), 0.25);
  EXPECT_EQ(gradient.get(3), -0.25);

  target.set(0, 0);
  run({kOldDevice, "oarlock"}, arguments);
  EXPECT_FLOAT_EQ(loss.get(0), std::log(2.0F));
}

}  // namespace
}  // namespace oar::test
