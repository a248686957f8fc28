#include "backends/cuda/head/scratch.h"

#include <algorithm>

namespace oar::cuda::head {
namespace {

constexpr int64_t kAlignment = cublas::kWorkspaceAlignment;
constexpr int64_t kRowPadding = 64;  // elements: the tensor cores' fastest kernels need whole lines
constexpr int64_t kSmallestChunk = 16;
constexpr int64_t kLargestBatch = 1 << 20;
constexpr int64_t kTileTokens = 256;            // a product's tile: a part of one costs as much
constexpr int64_t kMostCublasBytes = 32 << 20;  // what NVIDIA advises for Hopper

// Two 16-bit factors of one type go to the tensor cores. Any others are widened first.
DType product_type(const Problem& problem, const View& input, const Matrix& weight) {
  const bool narrow = problem.compute == DType::kF32 && input.dtype == weight.dtype;
  return narrow && size_of(weight.dtype) == 2 ? weight.dtype : problem.compute;
}

bool takes_products(const Matrix& output, DType dtype) {
  return output.is_empty() || (output.dtype == dtype && suits_cublas(output));
}

// With a null `memory`, it only counts.
class Layout {
 public:
  Layout(const Problem& problem, int64_t batch, int64_t chunk, char* memory = nullptr)
      : problem_(problem), memory_(memory) {
    Scratch& s = scratch_;
    s.batch = batch;
    s.chunk = chunk;
    s.segments = ceil_div(problem.classes, kSegmentClasses);
    s.student = layer(problem.input, problem.weight, batch);
    if (problem.teacher_input) {
      s.teacher = layer(problem.teacher_input, problem.teacher_weight, chunk);
    } else if (problem.has_dense_teacher()) {
      s.teacher.logits = matrix(problem.compute, chunk, problem.classes);
    }
    s.teacher_bias = row_like(problem.teacher_bias);
    s.bias = row_like(problem.bias);
    s.class_weights = row_like(problem.class_weights);
    if (problem.wants_gradients()) place_gradients();

    const bool large = problem.has_dense_teacher() || problem.has_further_statistics();
    const int64_t number_bytes = size_of(problem.compute);
    s.totals = reinterpret_cast<Totals*>(take(sizeof(Totals)));
    s.segment_records =
        take(chunk * s.segments * (large ? kLargeSegmentNumbers : kSegmentNumbers) * number_bytes);
    s.token_records = take(chunk * kTokenNumbers * number_bytes);
    s.losses = reinterpret_cast<double*>(take(chunk * sizeof(double)));
    // It holds the parts of a sum that is split among blocks, so small products need little.
    const int64_t useful = 16 * batch * greater(problem.classes, problem.weight.columns);
    s.cublas_bytes = std::clamp<int64_t>(lesser(useful, problem.scratch_bytes / 32),
                                         cublas::kLeastWorkspaceBytes, kMostCublasBytes);
    s.cublas_workspace = take(s.cublas_bytes);
  }

  const Scratch& scratch() const { return scratch_; }
  int64_t bytes() const { return used_ + kAlignment; }  // with room to align the start
  bool fits() const { return bytes() - beyond_cap_ <= problem_.scratch_bytes; }

 private:
  char* take(uint64_t bytes) {
    char* start = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(static_cast<int64_t>(bytes), kAlignment);
    return start;
  }

  Matrix matrix(DType dtype, int64_t rows, int64_t columns) {
    const int64_t stride = round_up(columns, columns < 8 * kRowPadding ? 8 : kRowPadding);
    return {take(rows * stride * size_of(dtype)), dtype, rows, columns, stride, 1};
  }

  Matrix row_like(const Matrix& by_class) {
    return by_class.is_empty() ? Matrix{} : matrix(problem_.compute, 1, problem_.classes);
  }

  Layer layer(const View& input, const Matrix& weight, int64_t tokens) {
    const DType dtype = product_type(problem_, input, weight);
    Layer layer = {.inputs = matrix(dtype, tokens, weight.columns),
                   .slab = {},
                   .logits = matrix(problem_.compute, scratch_.chunk, weight.rows)};
    if (takes_products(weight, dtype)) return layer;
    const int64_t room = problem_.scratch_bytes / 8 / (layer.inputs.row_stride * size_of(dtype));
    const int64_t classes = greater<int64_t>(room / kRowPadding, 1) * kRowPadding;
    layer.slab = matrix(dtype, lesser(classes, weight.rows), weight.columns);
    return layer;
  }

  void place_gradients() {
    const Problem& p = problem_;
    Scratch& s = scratch_;
    const DType dtype = s.student.inputs.dtype;
    const int64_t before = used_;
    s.gradient = dtype == p.compute ? s.student.logits : matrix(dtype, s.batch, p.classes);
    const int64_t gradient_bytes = used_ - before;
    if (p.grad_input) s.input_sums = matrix(p.compute, s.batch, p.weight.columns);
    s.bias_sums = row_like(p.grad_bias);
    if (!p.grad_bias.is_empty()) s.ones = matrix(dtype, 1, s.batch);

    const Matrix& output = p.grad_weight;
    if (takes_products(output, p.compute)) return;
    beyond_cap_ = output.rows * output.columns * size_of(p.compute);
    if (s.batch >= p.tokens.count && takes_products(output, dtype)) {
      // One product is the whole sum, so the logits' gradient may have the sums' room.
      beyond_cap_ = lesser(beyond_cap_, gradient_bytes);
    } else {
      // In the output's order, which keeps the copy to it coalesced.
      const bool by_columns = output.row_stride == 1;
      s.weight_sums = {take(beyond_cap_),
                       p.compute,
                       output.rows,
                       output.columns,
                       by_columns ? 1 : output.columns,
                       by_columns ? output.rows : 1};
    }
  }

  const Problem& problem_;
  char* memory_;
  int64_t used_ = 0;
  int64_t beyond_cap_ = 0;
  Scratch scratch_ = {};
};

// The largest count up to `most` that fits, or 0.
template <class Fits>
int64_t largest_fitting(int64_t most, Fits fits) {
  if (fits(most)) return most;
  int64_t low = 0;
  for (int64_t high = most; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low;
}

// Chunks of whole tiles, as even as can be.
int64_t balanced(int64_t tokens, int64_t capacity) {
  if (capacity >= tokens) return tokens;
  const int64_t unit = capacity >= 2 * kTileTokens ? kTileTokens : kSmallestChunk;
  const int64_t chunks = ceil_div(tokens, greater(capacity / unit * unit, unit));
  return lesser(round_up(ceil_div(tokens, chunks), unit), tokens);
}

}  // namespace

Scratch reserve_scratch(Call& call, const Problem& problem) {
  const int64_t tokens = greater<int64_t>(problem.tokens.count, 1);
  const int64_t most = lesser(tokens, kLargestBatch);
  const int64_t capacity =
      largest_fitting(most, [&](int64_t chunk) { return Layout(problem, chunk, chunk).fits(); });
  int64_t chunk = balanced(tokens, capacity);
  int64_t batch = chunk;

  // Adding each chunk's product to the weight's float32 sums takes longer than all of our own
  // kernels, so in bfloat16 we try to multiply all tokens' gradients at once. That is not possible
  // in float16, where each chunk's gradient has its own scale.
  if (chunk < tokens && tokens == most && !problem.grad_weight.is_empty() &&
      product_type(problem, problem.input, problem.weight) == DType::kBF16) {
    const int64_t within_all =
        largest_fitting(most, [&](int64_t size) { return Layout(problem, tokens, size).fits(); });
    if (within_all >= greater(capacity / 2, kSmallestChunk)) {
      batch = tokens;
      chunk = balanced(tokens, within_all);
    }
  }

  char* memory = call.reserve<char>(Layout(problem, batch, chunk).bytes());
  if (memory != nullptr) memory += -reinterpret_cast<uintptr_t>(memory) % kAlignment;
  return Layout(problem, batch, chunk, memory).scratch();
}

}  // namespace oar::cuda::head
