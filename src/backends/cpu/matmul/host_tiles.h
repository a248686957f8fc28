// PyTorch's kernel for Intel's matrix units (AMX), which we borrow if the process has loaded
// PyTorch 2.16 or later. PyTorch generates it with oneDNN, and asks Linux for the use of the units.
#pragma once

#include <cstdint>

#include "backends/cpu/matmul/kernels.h"

namespace oar::cpu::matmul {

// The rows and the depth of a tile product are multiples of this, which fills AMX's registers.
inline constexpr int64_t kTileUnit = 32;

// sums = left right. PyTorch generates a kernel for each combination of sizes and strides, and each
// thread keeps its kernels for good. So callers must use only a few combinations.
struct TileProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const uint16_t* left;  // bfloat16, in dense rows
  int64_t left_stride;
  const uint16_t* right;  // one whole strip of a matrix of pairs
  float* sums;            // dense
};

// The use of that kernel by one thread. It gives the tile registers back when it ends, since other
// code on the thread may configure them differently.
class HostTiles {
 public:
  // Looks for the kernel, and the first time that it is found, tests it on a known product.
  static Support support();

  HostTiles() = default;
  HostTiles(const HostTiles&) = delete;
  HostTiles& operator=(const HostTiles&) = delete;
  ~HostTiles();

  // Only after support() has found the kernel. Returns false if PyTorch declines, as it does while
  // the user has oneDNN switched off.
  bool multiply(const TileProduct& product);

 private:
  bool used_ = false;
};

}  // namespace oar::cpu::matmul
