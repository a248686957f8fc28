// Our declarations of cuBLAS and cuDNN against NVIDIA's own headers and libraries. It needs no GPU.
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <array>
#include <type_traits>

#include "backends/cuda/runtime/runtime.h"
#include "backends/cuda/vendor/cublas.h"
#include "backends/cuda/vendor/cudnn.h"
#include "backends/cuda/vendor/driver.h"
#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

namespace oar::cuda {
namespace {

// A function's type as the calling convention sees it.
template <class T>
using Passed = std::conditional_t<std::is_enum_v<T>, std::array<char, sizeof(T)>, T>;
template <class Result, class... Parameters>
auto convention(Result (*)(Parameters...)) -> Passed<Result> (*)(Passed<Parameters>...);

#define SAME_VALUE(ours, theirs) static_assert(static_cast<int>(ours) == static_cast<int>(theirs))
#define SAME_FUNCTION(symbol, theirs)                                                     \
  static_assert(                                                                          \
      std::is_same_v<decltype(convention((symbol).call)), decltype(convention(theirs))>); \
  EXPECT_STREQ((symbol).name, #theirs)

[[maybe_unused]] bool is_installed(const char* file) { return dlopen(file, RTLD_LAZY) != nullptr; }

TEST(Vendor, CublasIsDeclaredAsInItsHeader) {
  using namespace cublas;
  SAME_VALUE(kSuccess, CUBLAS_STATUS_SUCCESS);
  SAME_VALUE(kAllocFailed, CUBLAS_STATUS_ALLOC_FAILED);
  SAME_VALUE(kAsIs, CUBLAS_OP_N);
  SAME_VALUE(kTransposed, CUBLAS_OP_T);
  SAME_VALUE(kOnHost, CUBLAS_POINTER_MODE_HOST);
  SAME_VALUE(kOnDevice, CUBLAS_POINTER_MODE_DEVICE);
  SAME_VALUE(kDisallowReducedPrecisionReduction, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  SAME_VALUE(kR32F, CUDA_R_32F);
  SAME_VALUE(kR64F, CUDA_R_64F);
  SAME_VALUE(kR16F, CUDA_R_16F);
  SAME_VALUE(kR16BF, CUDA_R_16BF);
  SAME_VALUE(kCompute32F, CUBLAS_COMPUTE_32F);
  SAME_VALUE(kCompute64F, CUBLAS_COMPUTE_64F);
  SAME_VALUE(kCompute32FFastTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
  SAME_VALUE(kDefaultAlgorithm, CUBLAS_GEMM_DEFAULT);
  const Api api;
  SAME_FUNCTION(api.describe, cublasGetStatusString);
  SAME_FUNCTION(api.create, cublasCreate_v2);
  SAME_FUNCTION(api.set_math_mode, cublasSetMathMode);
  SAME_FUNCTION(api.set_stream, cublasSetStream_v2);
  SAME_FUNCTION(api.set_workspace, cublasSetWorkspace_v2);
  SAME_FUNCTION(api.set_pointer_mode, cublasSetPointerMode_v2);
  // In C++ this one has an overload, from which the cast chooses.
  using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);
  static_assert(std::is_same_v<decltype(convention(api.gemm.call)),
                               decltype(convention(static_cast<Gemm>(cublasGemmEx)))>);
  EXPECT_STREQ(api.gemm.name, "cublasGemmEx");
  EXPECT_NE(api.describe.call(kAllocFailed), nullptr);
}

// The other version here has no functions, so the complaint shows that it was chosen.
TEST(VendorDeathTest, TakesTheCublasThatTheProcessHas) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which has loaded neither
  const auto load_after_the_other = [] {
    if (dlopen(OAR_OTHER_CUBLAS, RTLD_LAZY) == nullptr) std::_Exit(1);
    try {
      const cublas::Api api;
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(load_after_the_other(), testing::ExitedWithCode(0),
              "tests/cuda/libcublas.so.1[23]: undefined symbol");
}

TEST(Vendor, FallsBackOnAnotherVersion) {
  EXPECT_STREQ(choose_library({"liboarlock-absent.so", "libanl.so.1"}), "libanl.so.1");
  EXPECT_STREQ(choose_library({"liboarlock-absent.so", "liboarlock-other.so"}),
               "liboarlock-absent.so");
}

// Without a driver there is no library to load.
TEST(Vendor, TheDriverIsDeclaredAsInItsHeader) {
  using driver::Api;
  SAME_VALUE(driver::kSuccess, CUDA_SUCCESS);
  static_assert(std::is_same_v<decltype(convention(std::declval<Api>().get_context.call)),
                               decltype(convention(cuCtxGetCurrent))>);
  static_assert(std::is_same_v<decltype(convention(std::declval<Api>().set_context.call)),
                               decltype(convention(cuCtxSetCurrent))>);
}

#if __has_include(<cudnn.h>)
TEST(Vendor, CudnnIsDeclaredAsInItsHeader) {
  using namespace cudnn;
  SAME_VALUE(kSuccess, CUDNN_STATUS_SUCCESS);
  SAME_VALUE(kNchw, CUDNN_TENSOR_NCHW);
  SAME_VALUE(kFloat, CUDNN_DATA_FLOAT);
  SAME_VALUE(kHalf, CUDNN_DATA_HALF);
  SAME_VALUE(kAccurate, CUDNN_SOFTMAX_ACCURATE);
  SAME_VALUE(kLog, CUDNN_SOFTMAX_LOG);
  SAME_VALUE(kOverChannels, CUDNN_SOFTMAX_MODE_CHANNEL);
  if (!is_installed("libcudnn.so.9")) GTEST_SKIP() << "no cuDNN 9";
  const Api api;
  SAME_FUNCTION(api.describe, cudnnGetErrorString);
  SAME_FUNCTION(api.create, cudnnCreate);
  SAME_FUNCTION(api.set_stream, cudnnSetStream);
  SAME_FUNCTION(api.create_descriptor, cudnnCreateTensorDescriptor);
  SAME_FUNCTION(api.set_descriptor, cudnnSetTensor4dDescriptor);
  SAME_FUNCTION(api.forward, cudnnSoftmaxForward);
  SAME_FUNCTION(api.backward, cudnnSoftmaxBackward);

  // Descriptors are the host's business: the largest that we make is taken.
  Descriptor tensor = nullptr;
  ASSERT_EQ(api.create_descriptor.call(&tensor), kSuccess);
  EXPECT_EQ(api.set_descriptor.call(tensor, kNchw, kHalf, 1, INT32_MAX, 1, 1), kSuccess);
  EXPECT_NE(api.set_descriptor.call(tensor, kNchw, kHalf, 0, 1, 1, 1), kSuccess);
}
#endif

TEST(Vendor, AMissingLibraryIsNamed) {
  try {
    find_symbol("liboarlock-absent.so", "f");
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.status, OAR_UNSUPPORTED);
    EXPECT_NE(std::string(error.what()).find("cannot load liboarlock-absent.so"),
              std::string::npos);
  }
}

}  // namespace
}  // namespace oar::cuda
