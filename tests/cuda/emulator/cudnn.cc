#include "backends/cuda/vendor/cudnn.h"

#include <cmath>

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
void blend(const void* alpha, double value, const void* beta, Elements& out, size_t index) {
  const float of_earlier = *static_cast<const float*>(beta);
  const double earlier = of_earlier == 0 ? 0 : of_earlier * out.get(index);
  out.set(index, *static_cast<const float*>(alpha) * value + earlier);
}

Status forward(Handle handle, Algorithm algorithm, Mode mode, const void* alpha,
               Descriptor x_tensor, const void* x_data, const void* beta, Descriptor y_tensor,
               void* y_data) {
  return checking<Status>([&] {
    require(*x_tensor == *y_tensor, "the tensors' sizes or types differ");
    const Elements x = elements_of(handle, x_tensor, x_data);
    Elements y = elements_of(handle, y_tensor, y_data);
    require(!y.overlaps(x), "the manual does not allow this in place");
    for_each_pixel(x_tensor, mode, [&](const std::vector<size_t>& row) {
      size_t top = row[0];
      for (const size_t i : row) top = x.get(i) > x.get(top) ? i : top;
      const auto gap = [&](size_t i) { return x.get(i) - x.get(top); };
      double rest = 0;
      for (const size_t i : row) rest += i == top ? gap(i) : std::exp(gap(i));
      for (const size_t i : row) {
        const double log_p = gap(i) - std::log1p(rest);
        blend(alpha, algorithm == kLog ? log_p : std::exp(log_p), beta, y, i);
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
      double sum = 0;
      for (const size_t i : row) sum += log ? dy.get(i) : dy.get(i) * y.get(i);
      for (const size_t i : row) {
        blend(alpha, log ? dy.get(i) - std::exp(y.get(i)) * sum : y.get(i) * (dy.get(i) - sum),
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
