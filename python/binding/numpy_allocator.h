// Lets NumPy allocate from the buffer cache.
#pragma once

#include <nanobind/nanobind.h>

namespace oar::python {

// Call this once, before any NumpyOnCache is made.
void import_numpy_api();

// While one exists, the large arrays that NumPy makes on this thread get cached buffers.
class NumpyOnCache {
 public:
  NumpyOnCache();
  NumpyOnCache(const NumpyOnCache&) = delete;
  NumpyOnCache& operator=(const NumpyOnCache&) = delete;
  ~NumpyOnCache() { restore(); }

 private:
  void restore() const;

  nanobind::object replaced_;
};

}  // namespace oar::python
