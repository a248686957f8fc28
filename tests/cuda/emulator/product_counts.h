#pragma once

#include <cstdint>

// What the stand-in for cuBLAS has been asked to do, for tests of the head's cost.
struct ProductCounts {
  int64_t calls;
  int64_t accumulations;  // calls that add to their result
  int64_t terms;
  int64_t narrow_terms;  // those that tensor cores would take in 16 bits
  int64_t tf32_terms;    // and in TF32
};

extern "C" __attribute__((visibility("default"))) ProductCounts oar_emulated_products;
