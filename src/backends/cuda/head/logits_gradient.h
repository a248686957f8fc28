// Where the gradient of a batch's logits is kept.
#pragma once

#include "backends/cuda/head/matrix.h"

namespace oar::cuda::head {

// It has a row for each token. The weight's gradient is written last, so until then its memory can
// hold some blocks of the first classes. The rest are in the workspace.
struct LogitsGradient {
  Matrix first_block;      // of whole segments
  int64_t block_step = 0;  // in bytes
  int blocks = 0;
  Matrix rest;

  OAR_HOST_DEVICE DType dtype() const { return rest.dtype; }
  OAR_HOST_DEVICE int64_t classes_in_blocks() const { return blocks * first_block.columns; }

  Matrix block(int number) const {
    Matrix result = first_block;
    result.data += number * block_step;
    return result;
  }

  LogitsGradient row_range(int64_t first, int64_t count) const {
    return {first_block.row_range(first, count), block_step, blocks, rest.row_range(first, count)};
  }

  // The address of one element, whose type is S.
  template <class S>
  OAR_HOST_DEVICE S* at(int64_t token, int index) const {
    if (index >= classes_in_blocks()) return rest.row<S>(token) + (index - classes_in_blocks());
    const auto width = static_cast<int>(first_block.columns);
    const int64_t step = block_step / static_cast<int64_t>(sizeof(S));
    return first_block.row<S>(token) + (index / width * step + index % width);
  }
};

}  // namespace oar::cuda::head
