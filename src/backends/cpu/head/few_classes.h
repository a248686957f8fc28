// The logits of a head with few classes, such as a classifier's. There the hidden states are the
// large factor, and packing them would take longer than the product. So the factors swap roles: the
// weight is packed, and the hidden states are read where they lie. That changes no bit.
#pragma once

#include <span>

#include "backends/cpu/head/token.h"
#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/merged_dims.h"

namespace oar::cpu::head {

// For one chunk of tokens.
class FewClasses {
 public:
  FewClasses(const matmul::Format& format, const Tensor& input, int64_t classes,
             std::span<const Token> tokens);

  // Whether this is the faster way. If so, the chunk's hidden states need not be packed.
  bool pays() const;

  // `packed` is where the hidden states would have been packed, and takes the weight instead.
  // `logits` has a row for each class and a column for each token.
  void project(const oar_executor& executor, const MatrixView& weight, const MatrixView& packed,
               const MatrixView& logits) const;

 private:
  const matmul::Format& format_;
  const Tensor& input_;
  int64_t classes_;
  std::span<const Token> tokens_;
  MergedDims<1> rows_;
};

}  // namespace oar::cpu::head
