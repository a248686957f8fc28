// Device memory, streams and late errors, through the C and C++ APIs.
#include "errors.h"
#include "mock_device.h"

namespace oar::test {
namespace {

using oarlock::DeviceTensor;
using Floats = std::vector<float>;

class OnMock : public testing::Test {
 protected:
  OnMock() {
    load_mock();
    device = oarlock::find_device("mock");
  }

  DeviceTensor filled(const Floats& values) const {
    DeviceTensor tensor(device, OAR_F32, {std::ssize(values)});
    tensor.upload(values);
    return tensor;
  }

  static Floats read(const DeviceTensor& tensor, void* stream = nullptr) {
    Floats values(3);
    tensor.download(values, stream);
    return values;
  }

  oar_device device = {};
  oarlock::Context context;
};

TEST_F(OnMock, RunsWhereTheTensorsAre) {
  for (const char* name : {"cpu", "reference", "mock", "mock:1"}) {
    device = oarlock::find_device(name);
    const DeviceTensor y(device, OAR_F32, {3});
    oarlock::relu(context, filled({-1, 0, 2}), y);  // the input is freed before the kernel runs
    EXPECT_EQ(read(y), (Floats{0, 0, 2})) << name;
  }
  EXPECT_EQ(live_mock_allocations(), 0);
}

TEST_F(OnMock, RefusesTheWrongPlace) {
  const DeviceTensor x = filled({1, 2, 3});
  Floats host(3);
  EXPECT_TRUE(fails_with("y: expected a tensor on device mock:0, as x is, got one on cpu",
                         [&] { oarlock::relu(context, x, host); }));
  oarlock::Context second({.device = "mock:1"});
  EXPECT_TRUE(fails_with("expected tensors on mock:1 for \"mock:1\", got tensors on mock:0",
                         [&] { oarlock::relu(second, x, x); }));
  EXPECT_TRUE(
      fails_with("expected mock:0 to mock:1, got mock:2", [] { oarlock::find_device("mock:2"); }));
  EXPECT_TRUE(fails_with("expected cpu:0, got cpu:1", [] { oarlock::find_device("cpu:1"); }));
  for (const char* name : {"mock:", "mock:-1", "mock:0x", "", "mock:99999999999"}) {
    EXPECT_TRUE(fails_with("find_device: device: expected ", [&] { oarlock::find_device(name); }));
  }
}

TEST_F(OnMock, TellsOverlapsByHandleAndOffset) {
  void* handle = nullptr;
  ASSERT_EQ(oar_allocate(device, 24, &handle), OAR_OK);
  const Floats values = {-1, 5, -2};
  ASSERT_EQ(oar_upload(device, nullptr, values.data(), handle, 0, 12), OAR_OK);
  const int64_t size = 3;
  const oar_tensor x = {handle, device, 1, OAR_F32, &size, nullptr, 0};
  oar_tensor y = x;
  for (const uint64_t offset : {8, 13}) {
    y.byte_offset = offset;
    EXPECT_EQ(oar_relu(nullptr, &x, &y), OAR_INVALID_ARGUMENT) << offset;
  }
  y.byte_offset = 12;
  EXPECT_EQ(oar_relu(nullptr, &x, &y), OAR_OK);
  Floats result(3);
  EXPECT_EQ(oar_download(device, nullptr, handle, 12, 12, result.data()), OAR_OK);
  EXPECT_EQ(result, (Floats{0, 5, 0}));
  EXPECT_EQ(oar_free(device, handle), OAR_OK);
}

TEST_F(OnMock, OrdersOneStreamAfterAnother) {
  void* stream = nullptr;
  ASSERT_EQ(oar_create_stream(device, &stream), OAR_OK);
  const DeviceTensor x = filled({-1, 0, 2});
  oarlock::Context aside({.stream = stream});
  oarlock::relu(aside, x, x);
  EXPECT_EQ(read(x), (Floats{-1, 0, 2}));
  ASSERT_EQ(oar_wait_for_stream(device, nullptr, stream), OAR_OK);
  EXPECT_EQ(read(x), (Floats{0, 0, 2}));
  EXPECT_EQ(oar_destroy_stream(device, stream), OAR_OK);
}

TEST_F(OnMock, ReportsABadValueOnceAndStaysUsable) {
  const DeviceTensor x = filled({-1, 0, 2});
  DeviceTensor one(device, OAR_F32, {});
  const DeviceTensor target = filled({0, 0.1F, 1});
  const DeviceTensor gradient(device, OAR_F32, {3});
  const auto start = [&] { oarlock::hinge_loss_grad(context, one, x, target, gradient); };
  const std::string message =
      "an earlier hinge_loss_grad on mock:0 failed: target: expected 0 or 1, got 0.1 at offset 1";

  start();
  EXPECT_TRUE(fails_with("synchronize: " + message, [&] { oarlock::synchronize(device); }));
  oarlock::synchronize(device);

  start();
  EXPECT_TRUE(fails_with("download: " + message, [&] { read(x); }));

  start();
  one.upload(Floats{1});  // lets the kernel run
  EXPECT_TRUE(fails_with("relu: " + message, [&] { oarlock::relu(context, x, x); }));
  oarlock::relu(context, x, x);
  EXPECT_EQ(read(x), (Floats{0, 0, 2}));
}

TEST_F(OnMock, RefusesBadSizesAndPointers) {
  EXPECT_TRUE(fails_with("allocate: device \"mock\": it has 1 GiB",
                         [&] { DeviceTensor(device, OAR_F32, {1 << 30}); }));
  EXPECT_TRUE(fails_with("got -1", [&] { DeviceTensor(device, OAR_F32, {-1}); }));
  EXPECT_TRUE(fails_with("fit in memory", [&] { DeviceTensor(device, OAR_F32, {INT64_MAX, 9}); }));
  DeviceTensor x(device, OAR_F32, {4});
  EXPECT_TRUE(fails_with("expected 4 elements of 4 bytes, got 2 elements of 8 bytes",
                         [&] { x.upload(std::vector<double>(2)); }));
  void* handle = &x;
  EXPECT_EQ(oar_allocate({OAR_DEVICE_CPU, 0}, SIZE_MAX, &handle), OAR_OUT_OF_MEMORY);
  EXPECT_EQ(handle, nullptr);
  EXPECT_EQ(oar_allocate(device, 4, nullptr), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_upload(device, nullptr, &x, nullptr, 0, 4), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_find_device(nullptr, &device), OAR_INVALID_ARGUMENT);
  EXPECT_EQ(oar_synchronize({12345, 0}), OAR_UNSUPPORTED);
}

}  // namespace
}  // namespace oar::test
