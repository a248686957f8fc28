// Stand-ins for cuBLAS, cuDNN and the driver. They refuse whatever NVIDIA's manuals do not promise
// to take, and compute with no more care than the real libraries are likely to.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/cuda/runtime/runtime.h"
#include "backends/cuda/runtime/view.h"

namespace emulator {

using Symbols = std::map<std::string, void*>;

Symbols cublas_symbols();
Symbols cudnn_symbols();
Symbols driver_symbols();

void require(bool condition, const char* rule);

// Runs a stand-in's body. A broken rule gives a status other than 0, which `last_refusal` explains.
int status_of(void (*body)(const void*), const void* argument);
template <class Status, class Body>
Status checking(const Body& body) {
  const auto call = [](const void* erased) { (*static_cast<const Body*>(erased))(); };
  return static_cast<Status>(status_of(call, &body));
}
const char* last_refusal();

int current_device();

// Elements of the current device's memory. They must be aligned, and within one allocation.
class Elements {
 public:
  Elements(const void* address, oar::cuda::DType dtype, size_t count, cudaStream_t stream);

  double get(size_t index) const;
  void set(size_t index, double value);
  void write_back() const;
  bool overlaps(const Elements& other) const;

 private:
  char* address_;
  oar::cuda::DType dtype_;
  cudaStream_t stream_;
  std::vector<char> bytes_;
};

}  // namespace emulator
