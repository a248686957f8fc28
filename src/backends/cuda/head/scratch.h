// How many tokens the head takes at a time, and where it keeps what.
#pragma once

#include "backends/cuda/head/logits_gradient.h"
#include "backends/cuda/head/problem.h"
#include "backends/cuda/head/records.h"

namespace oar::cuda::head {

// A linear layer, in the dtype that it is multiplied in.
struct Layer {
  Matrix inputs;  // the tokens', with zeros for ignored ones
  Matrix slab;    // for some rows of a weight that cuBLAS cannot use as it is
  Matrix logits;  // without the bias
};

// Logits are made a *chunk* of tokens at a time, and their gradient is multiplied out a *batch* at
// a time. A batch is one chunk, or all of the tokens.
struct Scratch {
  int64_t batch;
  int64_t chunk;
  int64_t segments;  // of each token

  Layer student;  // its inputs are the batch's
  Layer teacher;
  LogitsGradient gradient;  // in the inputs' dtype; it may be the logits' own memory
  Matrix input_sums;        // for `tokens_per_product()` tokens
  // For every class if there are several batches, and else for a block of them. Empty if the
  // products go straight to the weight's gradient.
  Matrix weight_sums;
  Factors* factors;  // in float16, for each of a batch's chunks

  // Each of these is one dense row.
  Matrix bias;
  Matrix teacher_bias;
  Matrix class_weights;
  Matrix bias_sums;
  Matrix ones;

  Totals* totals;
  void* segment_records;
  void* token_records;
  double* losses;
  void* cublas_workspace;
  int64_t cublas_bytes;

  // In float16 each chunk's gradient has a scale of its own, and so needs its own products.
  int64_t tokens_per_product() const { return student.inputs.dtype == DType::kF16 ? chunk : batch; }
};

Scratch reserve_scratch(Call& call, const Problem& problem);

}  // namespace oar::cuda::head
