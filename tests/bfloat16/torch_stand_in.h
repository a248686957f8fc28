// The controls of a library that takes the place of libtorch_cpu.so.
#pragma once

#include <atomic>
#include <cstdint>

struct TorchStandIn {
  // As torch.backends.mkldnn.enabled. If it is false, products of pairs fail.
  std::atomic<bool> enabled = true;
  // Has the kernel take the right factor for a plain row-major matrix.
  std::atomic<bool> misreads_pairs = false;

  std::atomic<int64_t> products = 0;
  std::atomic<const void*> last_left = nullptr;
  std::atomic<int64_t> refusals = 0;
  std::atomic<int64_t> kernels = 0;         // distinct combinations of sizes and strides
  std::atomic<int64_t> threads_in_use = 0;  // that have not given the tile registers back
};

TorchStandIn& torch_stand_in();
