// Decides which of a token's classes must be scored from the true weight, and scores them.
#pragma once

#include <vector>

#include "backends/cpu/prepared/kernels.h"

namespace oar::cpu::prepared {

class Candidates {
 public:
  // `row` holds the bounds of the token's logits. No more than `limit` classes will be scored.
  Candidates(const Kernels& kernels, const oar_executor& executor, const Layer& layer,
             const MatrixView& token, float* row, int64_t limit)
      : kernels_(kernels),
        executor_(executor),
        layer_(layer),
        token_(token),
        row_(row),
        limit_(limit) {}

  // Leaves the needed logits in the row, and -inf elsewhere. The `adjusted` classes are scored too,
  // but rule out no other. Returns false, with the row spoilt, if that would pass the limit.
  bool resolve(const Need& need, int64_t row_number, std::span<const int64_t> adjusted);

  int64_t scored() const { return std::ssize(classes_); }

 private:
  bool score_largest(int64_t k);
  bool score_draw(const Need& need, int64_t row_number, float top);
  float kth_largest(int64_t k) const;

  std::vector<int64_t> most_promising(int64_t count) const;
  bool score_from(double least);
  void score(const std::vector<int64_t>& classes);

  const Kernels& kernels_;
  const oar_executor& executor_;
  const Layer& layer_;
  MatrixView token_;
  float* row_;  // a scored class has -inf here until the end, so that it is not chosen again
  int64_t limit_;
  std::vector<int64_t> classes_;
  std::vector<float> logits_;
  size_t adjusted_ = 0;  // how many of those two come from `adjusted`; they are the first
};

}  // namespace oar::cpu::prepared
