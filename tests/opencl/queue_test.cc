// The plug-in in a program that uses OpenCL itself. It needs a platform with two devices.
#include <CL/cl.h>

#include <array>
#include <cmath>
#include <thread>

#include "../plugin/errors.h"

namespace oar::test {
namespace {

using Floats = std::vector<float>;

// A context of the caller's own, on the first device.
class Queues : public testing::Test {
 protected:
  void SetUp() override {
    cl_platform_id platform = nullptr;
    ASSERT_EQ(clGetPlatformIDs(1, &platform, nullptr), CL_SUCCESS);
    ASSERT_EQ(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices_.data(), nullptr),
              CL_SUCCESS);
    // One context for all tests, as each would compile the kernels again.
    static cl_context shared =
        clCreateContext(nullptr, 2, devices_.data(), nullptr, nullptr, nullptr);
    context_ = shared;
    call_.stream = queue_ = make_queue(0, 0);
  }

  void TearDown() override {
    for (cl_mem buffer : buffers_) clReleaseMemObject(buffer);
    for (cl_command_queue queue : queues_) clReleaseCommandQueue(queue);
  }

  cl_command_queue make_queue(int index, cl_command_queue_properties properties) {
    return queues_.emplace_back(
        clCreateCommandQueue(context_, devices_[index], properties, nullptr));
  }

  // `shape` must outlive the tensor.
  template <class T, size_t kRank>
  oar_tensor tensor(std::vector<T> values, const std::array<int64_t, kRank>& shape) {
    cl_mem buffer = buffers_.emplace_back(clCreateBuffer(
        context_, CL_MEM_COPY_HOST_PTR, values.size() * sizeof(T), values.data(), nullptr));
    const oar_dtype dtype = std::is_same_v<T, float> ? OAR_F32 : OAR_I64;
    return {buffer, device_, kRank, dtype, shape.data(), nullptr, 0};
  }

  Floats read(const oar_tensor& from, size_t count) const {
    Floats values(count);
    EXPECT_EQ(clEnqueueReadBuffer(static_cast<cl_command_queue>(call_.stream),
                                  static_cast<cl_mem>(from.data), CL_TRUE, 0, count * sizeof(float),
                                  values.data(), 0, nullptr, nullptr),
              CL_SUCCESS);
    return values;
  }

  // Holds the queue's later work until the event is set.
  cl_event close_gate() const {
    cl_event gate = clCreateUserEvent(context_, nullptr);
    EXPECT_EQ(clEnqueueBarrierWithWaitList(queue_, 1, &gate, nullptr), CL_SUCCESS);
    return gate;
  }

  static void open_gate(cl_event gate) {
    clSetUserEventStatus(gate, CL_COMPLETE);
    clReleaseEvent(gate);
  }

  oar_status mean_loss(const oar_tensor& logits, const oar_tensor& labels, const oar_tensor& loss) {
    return oar_cross_entropy(&call_, &logits, &labels, nullptr, nullptr, &loss, nullptr, nullptr,
                             nullptr, nullptr);
  }

  static bool last_error_has(std::string_view text) {
    return std::string_view(oar_last_error()).find(text) != std::string_view::npos;
  }

  static constexpr std::array<int64_t, 0> kScalar = {};
  static constexpr std::array<int64_t, 1> kTwo = {2};
  static constexpr std::array<int64_t, 1> kThree = {3};
  static constexpr std::array<int64_t, 2> kTwoRows = {2, 3};
  const Floats two_rows_ = {0, 1, 2, 0, 1, 2};

  oar_device device_ = oarlock::find_device("opencl");
  std::array<cl_device_id, 2> devices_ = {};
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  oar_context call_ = OAR_CONTEXT_INIT;
  std::vector<cl_command_queue> queues_;
  std::vector<cl_mem> buffers_;
};

TEST_F(Queues, RunsInTheCallersQueueOnItsBuffers) {
  oar_tensor x = tensor(Floats{-9, -1, 2, -3}, kThree);
  x.byte_offset = sizeof(float);
  ASSERT_EQ(oar_relu(&call_, &x, &x), OAR_OK) << oar_last_error();
  EXPECT_EQ(read(x, 4), (Floats{-9, 0, 2, 0}));
}

TEST_F(Queues, KeepsItsKernelsInOrderInAnOutOfOrderQueue) {
  call_.stream = make_queue(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  const oar_tensor logits = tensor(two_rows_, kTwoRows);
  const oar_tensor labels = tensor(std::vector<int64_t>{2, -100}, kTwo);
  for (int i = 0; i < 20; ++i) {
    const oar_tensor loss = tensor(Floats{9}, kScalar);
    ASSERT_EQ(mean_loss(logits, labels, loss), OAR_OK) << oar_last_error();
    EXPECT_NEAR(read(loss, 1)[0], 0.407606, 1e-6);
  }
}

// A call that waited for the device would hang here.
TEST_F(Queues, ReportsABadLabelLaterWithoutWaiting) {
  const oar_tensor logits = tensor(two_rows_, kTwoRows);
  const oar_tensor good = tensor(std::vector<int64_t>{2, 2}, kTwo);
  const oar_tensor bad = tensor(std::vector<int64_t>{2, (int64_t{1} << 32) + 1}, kTwo);
  const oar_tensor first = tensor(Floats{9}, kScalar);
  const oar_tensor second = tensor(Floats{9}, kScalar);
  cl_event gate = close_gate();
  EXPECT_EQ(mean_loss(logits, bad, first), OAR_OK) << oar_last_error();
  EXPECT_EQ(mean_loss(logits, good, second), OAR_OK) << oar_last_error();
  open_gate(gate);

  // The caller waits by itself, so our next call is the first that can tell.
  ASSERT_EQ(clFinish(queue_), CL_SUCCESS);
  EXPECT_EQ(mean_loss(logits, good, second), OAR_OUT_OF_RANGE);
  EXPECT_TRUE(last_error_has("[0, 3)") && last_error_has("got 4294967297 at offset 1"))
      << oar_last_error();
  EXPECT_TRUE(std::isnan(read(first, 1)[0]));
  EXPECT_NEAR(read(second, 1)[0], 0.407606, 1e-6);

  // Both scratch buffers come round again, and must have forgotten it.
  gate = close_gate();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(mean_loss(logits, good, first), OAR_OK);
  open_gate(gate);
  EXPECT_EQ(oar_synchronize(device_), OAR_OK) << oar_last_error();
}

TEST_F(Queues, SynchronizeWaitsForTheCallersQueue) {
  const oar_tensor x = tensor(Floats{-1, 2, -3}, kThree);
  cl_event gate = close_gate();
  EXPECT_EQ(oar_relu(&call_, &x, &x), OAR_OK);
  const std::jthread opener([gate] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    open_gate(gate);
  });
  EXPECT_EQ(oar_synchronize(device_), OAR_OK);
  call_.stream = make_queue(0, 0);
  EXPECT_EQ(read(x, 3), (Floats{0, 2, 0}));
}

TEST_F(Queues, OneQueueWaitsForAnother) {
  const oar_tensor x = tensor(Floats{-1, 2, -3}, kThree);
  const oar_tensor y = tensor(Floats{7, 7, 7}, kThree);
  const oar_tensor z = tensor(Floats{8, 8, 8}, kThree);
  cl_event gate = close_gate();
  EXPECT_EQ(oar_relu(&call_, &x, &y), OAR_OK);
  call_.stream = make_queue(0, 0);
  EXPECT_EQ(oar_wait_for_stream(device_, call_.stream, queue_), OAR_OK);
  EXPECT_EQ(oar_relu(&call_, &y, &z), OAR_OK);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  open_gate(gate);
  EXPECT_EQ(read(z, 3), (Floats{0, 2, 0}));
}

TEST_F(Queues, RefusesWhatDoesNotBelongTogether) {
  oar_tensor x = tensor(Floats{-1, 2, -3}, kThree);
  EXPECT_EQ(oar_relu(nullptr, &x, &x), OAR_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("needs a queue of that context")) << oar_last_error();

  oar_context elsewhere = call_;
  elsewhere.stream = make_queue(1, 0);
  EXPECT_EQ(oar_relu(&elsewhere, &x, &x), OAR_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("stream: expected a queue of the tensors' device"))
      << oar_last_error();

  x.byte_offset = sizeof(float);
  EXPECT_EQ(oar_relu(&call_, &x, &x), OAR_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("buffer of 12 bytes, got 12 bytes from 4")) << oar_last_error();
  const int64_t backwards = -1;
  x.strides = &backwards;
  EXPECT_EQ(oar_relu(&call_, &x, &x), OAR_INVALID_ARGUMENT);
  EXPECT_TRUE(last_error_has("got 12 bytes from -4")) << oar_last_error();
  EXPECT_EQ(read(x, 3), (Floats{-1, 2, -3}));

  void* handle = nullptr;
  EXPECT_EQ(oar_allocate(device_, size_t{1} << 60, &handle), OAR_OUT_OF_MEMORY);
}

// PoCL leaves the pages between the two rows untouched.
TEST_F(Queues, ReachesOffsetsBeyond32Bits) {
  constexpr int64_t kFar = (int64_t{1} << 31) + 8;
  void* handle = nullptr;
  if (oar_allocate(device_, (kFar + 3) * 2, &handle) != OAR_OK) GTEST_SKIP() << oar_last_error();
  buffers_.push_back(static_cast<cl_mem>(handle));
  using Halves = std::array<uint16_t, 3>;
  Halves row = {0x3c00, 0xbc00, 0x4000};  // 1, -1, 2
  for (const int64_t first : {int64_t{0}, kFar}) {
    ASSERT_EQ(oar_upload(device_, nullptr, row.data(), handle, first * 2, sizeof row), OAR_OK);
  }
  const std::array<int64_t, 2> strides = {kFar, 1};
  const oar_tensor x = {handle, device_, 2, OAR_F16, kTwoRows.data(), strides.data(), 0};
  ASSERT_EQ(oar_relu(nullptr, &x, &x), OAR_OK) << oar_last_error();
  ASSERT_EQ(oar_download(device_, nullptr, handle, kFar * 2, sizeof row, row.data()), OAR_OK);
  EXPECT_EQ(row, (Halves{0x3c00, 0, 0x4000}));

  // Two equal classes, that far apart.
  oar_softmax_options options = OAR_SOFTMAX_OPTIONS_INIT;
  options.axis = 0;
  ASSERT_EQ(oar_softmax(nullptr, &x, nullptr, &x, &options), OAR_OK) << oar_last_error();
  ASSERT_EQ(oar_download(device_, nullptr, handle, kFar * 2, sizeof row, row.data()), OAR_OK);
  EXPECT_EQ(row, (Halves{0x3800, 0x3800, 0x3800}));
}

TEST_F(Queues, ThreadsShareKernelsOnEachDevice) {
  EXPECT_TRUE(fails_with("opencl:2", [] { oarlock::find_device("opencl:2"); }));
  std::vector<std::jthread> threads;
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([id] {
      const oar_device device = oarlock::find_device(id == 0 ? "opencl:1" : "opencl:0");
      oarlock::Context context;
      oarlock::DeviceTensor x(device, OAR_F32, {100 + id});
      const oarlock::DeviceTensor y(device, OAR_F32, {100 + id});
      for (int i = 0; i < 200; ++i) {
        const Floats given(100 + id, static_cast<float>(i * 4 + id));
        Floats got(given.size());
        x.upload(given);
        oarlock::relu(context, x, y);
        y.download(got);
        ASSERT_EQ(got, given);
      }
    });
  }
}

}  // namespace
}  // namespace oar::test
