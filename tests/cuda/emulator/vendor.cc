#include "vendor.h"

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/vendor/library.h"

namespace emulator {
namespace {

thread_local std::string refusal;

}  // namespace

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

int status_of(void (*body)(const void*), const void* argument) {
  try {
    body(argument);
    return 0;
  } catch (const std::exception& error) {
    refusal = error.what();
    return -1;
  }
}

const char* last_refusal() { return refusal.c_str(); }

int current_device() {
  int id = 0;
  OAR_CUDA(cudaGetDevice, &id);
  return id;
}

Elements::Elements(const void* address, oar::cuda::DType dtype, size_t count, cudaStream_t stream)
    : address_(static_cast<char*>(const_cast<void*>(address))),
      dtype_(dtype),
      stream_(stream),
      bytes_(count * size_of(dtype)) {
  require(oar::cuda::misalignment(address) % size_of(dtype) == 0, "elements must be aligned");
  OAR_CUDA(cudaMemcpyAsync, bytes_.data(), address, bytes_.size(), cudaMemcpyDeviceToHost, stream);
}

double Elements::get(size_t index) const {
  return oar::cuda::load_float<double>(bytes_.data(), dtype_, static_cast<int64_t>(index));
}

void Elements::set(size_t index, double value) {
  oar::cuda::store(bytes_.data(), dtype_, static_cast<int64_t>(index), value);
}

void Elements::write_back() const {
  OAR_CUDA(cudaMemcpyAsync, address_, bytes_.data(), bytes_.size(), cudaMemcpyHostToDevice,
           stream_);
}

bool Elements::overlaps(const Elements& other) const {
  return address_ < other.address_ + other.bytes_.size() &&
         other.address_ < address_ + bytes_.size();
}

}  // namespace emulator

const char* oar::cuda::choose_library(std::initializer_list<const char*> files) {
  return *files.begin();
}

void* oar::cuda::find_symbol(const char* file, const char* name) {
  const std::string_view library = file;
  if (library.starts_with("libcublas.")) return emulator::cublas_symbols().at(name);
  if (library.starts_with("libcudnn.")) return emulator::cudnn_symbols().at(name);
  return emulator::driver_symbols().at(name);
}
