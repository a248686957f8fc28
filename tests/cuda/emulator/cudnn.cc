#include "backends/cuda/vendor/cudnn.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "vendor.h"

struct cudnnContext {
  int device = emulator::current_device();
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  oar::cuda::DType dtype = {};
  size_t images = 0;
  size_t channels = 0;
  size_t pixels = 0;

  bool operator==(const cudnnTensorStruct&) const = default;
};

namespace emulator {
namespace {

using namespace oar::cuda::cudnn;

Elements elements_of(Handle handle, Descriptor tensor, const void* data) {
  require(handle->device == current_device(), "the handle is another device's");
  require(tensor->images > 0, "the descriptor has not been set");
  return {data, tensor->dtype, tensor->images * tensor->channels * tensor->pixels, handle->stream};
}

// Calls visit(the indices of a pixel's channels).
template <class Visit>
void for_each_pixel(Descriptor tensor, Mode mode, const Visit& visit) {
  require(mode == kOverChannels, "no such mode");
  std::vector<size_t> indices(tensor->channels);
  for (size_t image = 0; image < tensor->images; ++image) {
    for (size_t pixel = 0; pixel < tensor->pixels; ++pixel) {
      for (size_t c = 0; c < indices.size(); ++c) {
        indices[c] = (image * indices.size() + c) * tensor->pixels + pixel;
      }
      visit(indices);
    }
  }
}

// The factors are floats for both of the types here.
void blend(const void* alpha, float value, const void* beta, Elements& out, size_t index) {
  const float of_earlier = *static_cast<const float*>(beta);
  const float earlier = of_earlier == 0 ? 0 : of_earlier * static_cast<float>(out.get(index));
  out.set(index, *static_cast<const float*>(alpha) * value + earlier);
}

float at(const Elements& elements, size_t index) { return static_cast<float>(elements.get(index)); }

// As CUDA's __expf, which rounds its argument times log2(e).
float fast_exp(float x) { return approximate_exp2(x * std::numbers::log2e_v<float>); }

Status forward(Handle handle, Algorithm algorithm, Mode mode, const void* alpha,
               Descriptor x_tensor, const void* x_data, const void* beta, Descriptor y_tensor,
               void* y_data) {
  return checking<Status>([&] {
    require(*x_tensor == *y_tensor, "the tensors' sizes or types differ");
    const Elements x = elements_of(handle, x_tensor, x_data);
    Elements y = elements_of(handle, y_tensor, y_data);
    require(!y.overlaps(x), "the manual does not allow this in place");
    for_each_pixel(x_tensor, mode, [&](const std::vector<size_t>& row) {
      float top = -std::numeric_limits<float>::max();
      for (const size_t i : row) top = std::fmax(top, at(x, i));
      float sum = 0;
      for (const size_t i : row) sum += fast_exp(at(x, i) - top);
      const float logsumexp = top + std::log(sum);
      for (const size_t i : row) {
        const float p = fast_exp(at(x, i) - top) * (1 / sum);
        blend(alpha, algorithm == kLog ? at(x, i) - logsumexp : p, beta, y, i);
      }
    });
    y.write_back();
  });
}

Status backward(Handle handle, Algorithm algorithm, Mode mode, const void* alpha,
                Descriptor y_tensor, const void* y_data, Descriptor dy_tensor, const void* dy_data,
                const void* beta, Descriptor dx_tensor, void* dx_data) {
  return checking<Status>([&] {
    require(*y_tensor == *dy_tensor && *y_tensor == *dx_tensor, "the tensors differ");
    const Elements y = elements_of(handle, y_tensor, y_data);
    const Elements dy = elements_of(handle, dy_tensor, dy_data);
    Elements dx = elements_of(handle, dx_tensor, dx_data);
    require(!dx.overlaps(y) && (dx_data == dy_data || !dx.overlaps(dy)),
            "only dy may be overwritten");
    const bool log = algorithm == kLog;
    for_each_pixel(y_tensor, mode, [&](const std::vector<size_t>& row) {
      float sum = 0;
      for (const size_t i : row) sum += log ? at(dy, i) : at(dy, i) * at(y, i);
      for (const size_t i : row) {
        blend(alpha, log ? at(dy, i) - fast_exp(at(y, i)) * sum : at(y, i) * (at(dy, i) - sum),
              beta, dx, i);
      }
    });
    dx.write_back();
  });
}

const char* describe(Status /*status*/) { return last_refusal(); }

Status create(Handle* handle) {
  *handle = new cudnnContext;
  return kSuccess;
}

Status set_stream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return kSuccess;
}

Status create_descriptor(Descriptor* tensor) {
  *tensor = new cudnnTensorStruct;
  return kSuccess;
}

Status set_descriptor(Descriptor tensor, Format format, DataType type, int n, int c, int h, int w) {
  return checking<Status>([&] {
    require(format == kNchw && (type == kFloat || type == kHalf), "no such format or type");
    require(n > 0 && c > 0 && h > 0 && w > 0, "sizes must be positive");
    require(1.0 * n * c * h * w <= INT32_MAX, "a tensor has fewer than 2^31 elements");
    *tensor = {type == kFloat ? oar::cuda::DType::kF32 : oar::cuda::DType::kF16,
               static_cast<size_t>(n), static_cast<size_t>(c), static_cast<size_t>(h) * w};
  });
}

}  // namespace

Symbols cudnn_symbols() {
  return {{"cudnnGetErrorString", reinterpret_cast<void*>(describe)},
          {"cudnnCreate", reinterpret_cast<void*>(create)},
          {"cudnnSetStream", reinterpret_cast<void*>(set_stream)},
          {"cudnnCreateTensorDescriptor", reinterpret_cast<void*>(create_descriptor)},
          {"cudnnSetTensor4dDescriptor", reinterpret_cast<void*>(set_descriptor)},
          {"cudnnSoftmaxForward", reinterpret_cast<void*>(forward)},
          {"cudnnSoftmaxBackward", reinterpret_cast<void*>(backward)}};
}

}  // namespace emulator
