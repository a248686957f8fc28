#include "backends/cuda/head/scratch.h"

#include <algorithm>
#include <bit>

namespace oar::cuda::head {
namespace {

constexpr int64_t kAlignment = cublas::kWorkspaceAlignment;
constexpr int64_t kRowPadding = 64;  // elements: the tensor cores' fastest kernels need whole lines
constexpr int64_t kSmallestChunk = 16;
constexpr int64_t kLargestBatch = 1 << 20;
constexpr int64_t kTileTokens = 256;            // a product's tile: a part of one costs as much
constexpr int64_t kMostCublasBytes = 32 << 20;  // what NVIDIA advises for Hopper

// Staying below the plain logits' size is not worth a smaller workspace or chunk than these. With
// fewer tokens, a product spends most of its time reading the weight again.
constexpr int64_t kNegligibleBytes = 64 << 20;
constexpr int64_t kFewestUsefulTokens = 128;
// With this many, arithmetic limits a product. Only adding to the weight's sums gains from more.
constexpr int64_t kEnoughTokens = 1024;
// More blocks would use more of the weight's gradient, but each needs products of its own.
constexpr int64_t kClassBlocks = 16;

// Two 16-bit factors of one type go to the tensor cores. Any others are widened first.
DType product_type(const Problem& problem, const View& input, const Matrix& weight) {
  const bool narrow = problem.compute == DType::kF32 && input.dtype == weight.dtype;
  return narrow && size_of(weight.dtype) == 2 ? weight.dtype : problem.compute;
}

bool takes_products(const Matrix& output, DType dtype) {
  return output.is_empty() || (output.dtype == dtype && suits_cublas(output));
}

// What the workspace should stay within, so that the head takes less than the plain logits would.
int64_t memory_goal(const Problem& problem) {
  const double logits = static_cast<double>(problem.tokens.count) *
                        static_cast<double>(problem.classes) *
                        size_of(product_type(problem, problem.input, problem.weight));
  return greater(static_cast<int64_t>(lesser(logits, 0x1p62)) - 1, kNegligibleBytes);
}

int64_t block_classes(const Problem& problem) {
  return round_up(ceil_div(problem.classes, kClassBlocks), kSegmentClasses);
}

char* aligned(char* address) {
  return address == nullptr ? nullptr
                            : address + -reinterpret_cast<uintptr_t>(address) % kAlignment;
}

// Places as many blocks of the logits' gradient as fit in the weight's, if that is dense. They
// start one block's result into it. So, taken in order, each block's product overwrites only the
// blocks before it.
LogitsGradient blocks_in_output(const Problem& problem, DType dtype, int64_t tokens) {
  const Matrix& output = problem.grad_weight;
  const int64_t classes = block_classes(problem);
  const int64_t size = size_of(output.dtype);
  LogitsGradient gradient = {.first_block = {nullptr, dtype, tokens, classes, classes, 1},
                             .rest = {}};
  int64_t start = 0;
  int64_t end = 0;
  if (output.is_empty()) return gradient;
  if (output.column_stride == 1 && output.row_stride == output.columns) {
    start = classes * output.columns * size;
    end = output.rows * output.columns * size;
    gradient.block_step = greater(start, classes * tokens * size_of(dtype));
  } else if (output.row_stride == 1 && output.column_stride == output.rows &&
             size == size_of(dtype)) {
    // Here a block's result is a part of every column, so the blocks lie side by side. With more
    // tokens than columns, each column is cut into equal lines, a token to each.
    const auto lines =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(tokens, output.columns)));
    if (output.rows * size % (lines * kPacketBytes) != 0) return gradient;
    gradient.first_block.row_stride = output.rows / lines;
    start = gradient.block_step = classes * size;
    end = output.rows / lines * size;
  } else {
    return gradient;
  }
  gradient.blocks =
      static_cast<int>(greater<int64_t>(end - start - kAlignment, 0) / gradient.block_step);
  if (gradient.blocks > 0 && output.data != nullptr)
    gradient.first_block.data = aligned(output.data + start);
  return gradient;
}

// With a null `memory`, it only counts.
class Layout {
 public:
  Layout(const Problem& problem, int64_t batch, int64_t chunk, char* memory = nullptr)
      : problem_(problem),
        budget_(lesser(problem.scratch_bytes, memory_goal(problem))),
        memory_(memory) {
    Scratch& s = scratch_;
    s.batch = batch;
    s.chunk = chunk;
    s.segments = ceil_div(problem.classes, kSegmentClasses);
    s.student = layer(problem.input, problem.weight, batch);
    if (problem.teacher_input) {
      s.teacher = layer(problem.teacher_input, problem.teacher_weight, chunk);
    }
    s.teacher_bias = row_like(problem.teacher_bias);
    s.bias = row_like(problem.bias);
    s.class_weights = row_like(problem.class_weights);

    const bool large = problem.has_dense_teacher() || problem.has_further_statistics();
    const int64_t number_bytes = size_of(problem.compute);
    s.totals = reinterpret_cast<Totals*>(take(sizeof(Totals)));
    s.segment_records =
        take(chunk * s.segments * (large ? kLargeSegmentNumbers : kSegmentNumbers) * number_bytes);
    s.token_records = take(chunk * kTokenNumbers * number_bytes);
    s.losses = reinterpret_cast<double*>(take(chunk * sizeof(double)));
    // It holds the parts of a sum that is split among blocks, so small products need little.
    const int64_t useful = 16 * batch * greater(problem.classes, problem.weight.columns);
    s.cublas_bytes = std::clamp<int64_t>(lesser(useful, budget_ / 32), cublas::kLeastWorkspaceBytes,
                                         kMostCublasBytes);
    s.cublas_workspace = take(s.cublas_bytes);

    if (problem.wants_gradients()) {
      place_logits_and_gradients();
    } else {
      place_logits();
    }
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
    Layer layer = {.inputs = matrix(dtype, tokens, weight.columns), .slab = {}, .logits = {}};
    if (takes_products(weight, dtype)) return layer;
    const int64_t room = budget_ / 8 / (layer.inputs.row_stride * size_of(dtype));
    const int64_t classes = greater<int64_t>(room / kRowPadding, 1) * kRowPadding;
    layer.slab = matrix(dtype, lesser(classes, weight.rows), weight.columns);
    return layer;
  }

  // In the output's order, which keeps the copy to it coalesced.
  Matrix weight_sums(int64_t classes) {
    const int64_t width = problem_.grad_weight.columns;
    char* data = take(classes * width * size_of(problem_.compute));
    if (problem_.grad_weight.row_stride == 1)
      return {data, problem_.compute, classes, width, 1, classes};
    return {data, problem_.compute, classes, width, width, 1};
  }

  void place_logits() {
    const Problem& p = problem_;
    scratch_.student.logits = matrix(p.compute, scratch_.chunk, p.classes);
    if (p.teacher_input || p.has_dense_teacher()) {
      scratch_.teacher.logits = matrix(p.compute, scratch_.chunk, p.classes);
    }
  }

  void place_logits_and_gradients() {
    const Problem& p = problem_;
    Scratch& s = scratch_;
    const DType dtype = s.student.inputs.dtype;
    s.bias_sums = row_like(p.grad_bias);
    if (!p.grad_bias.is_empty()) s.ones = matrix(dtype, 1, s.batch);
    if (dtype == DType::kF16) {
      s.factors = reinterpret_cast<Factors*>(take(ceil_div(s.batch, s.chunk) * sizeof(Factors)));
    }

    const Matrix& output = p.grad_weight;
    const bool is_one_batch = s.batch >= p.tokens.count;
    const bool can_add = takes_products(output, p.compute);
    const bool is_one_product =
        s.tokens_per_product() >= p.tokens.count && takes_products(output, dtype);
    const bool in_place = dtype == p.compute && s.batch == s.chunk;
    const int64_t before = used_;
    if (!can_add && !is_one_batch) s.weight_sums = weight_sums(p.classes);
    if (s.batch > s.chunk) s.gradient = blocks_in_output(p, dtype, s.batch);
    if (!in_place)
      s.gradient.rest = matrix(dtype, s.batch, p.classes - s.gradient.classes_in_blocks());
    // With one batch, the logits' gradient may have the room of the sums that it replaces.
    if (!can_add)
      beyond_cap_ = lesser(used_ - before, output.rows * output.columns * size_of(p.compute));

    const int64_t start_of_logits = used_;
    place_logits();
    const int64_t end_of_logits = used_;
    if (in_place) {
      s.gradient.rest = s.student.logits;
    } else {
      used_ = start_of_logits;  // the logits are no longer needed when the sums below are made
    }
    if (p.grad_input) s.input_sums = matrix(p.compute, s.tokens_per_product(), p.weight.columns);
    if (!can_add && is_one_batch && !is_one_product) {
      s.weight_sums = weight_sums(lesser(block_classes(p), p.classes));
    }
    used_ = greater(used_, end_of_logits);
  }

  const Problem& problem_;
  int64_t budget_;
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
  const int64_t unit = capacity >= 2 * kTileTokens       ? kTileTokens
                       : capacity >= kFewestUsefulTokens ? kFewestUsefulTokens
                                                         : kSmallestChunk;
  const int64_t chunks = ceil_div(tokens, greater(capacity / unit * unit, unit));
  return lesser(round_up(ceil_div(tokens, chunks), unit), tokens);
}

struct Plan {
  int64_t batch;
  int64_t chunk;
  int64_t capacity;  // the largest chunk that would fit, or 0
  int64_t bytes;
};

// Chunks of up to `most` tokens. A batch is all of the tokens if `as_one_batch`, and else a chunk.
Plan plan_chunks(const Problem& problem, int64_t tokens, int64_t most, bool as_one_batch) {
  const auto layout = [&](int64_t chunk) {
    return Layout(problem, as_one_batch ? tokens : chunk, chunk);
  };
  const auto fits = [&](int64_t chunk) { return layout(chunk).fits(); };
  const auto meets_goal = [&](int64_t chunk) {
    return fits(chunk) && layout(chunk).bytes() <= memory_goal(problem);
  };
  const int64_t capacity = greater(largest_fitting(most, meets_goal),
                                   largest_fitting(lesser(most, kFewestUsefulTokens), fits));
  const int64_t chunk = balanced(tokens, capacity);
  return {as_one_batch ? tokens : chunk, chunk, capacity, layout(chunk).bytes()};
}

// Multiplying each chunk's gradient out at once takes the least memory for many tokens. But a
// 16-bit weight then needs float32 sums, which are as large as the plain logits of twice as many
// tokens as the width, and adding to them takes longer than all of our own kernels. So we keep the
// gradient of all tokens where that fits.
Plan choose_plan(const Problem& problem) {
  const int64_t tokens = greater<int64_t>(problem.tokens.count, 1);
  const Plan by_chunk = plan_chunks(problem, tokens, lesser(tokens, kLargestBatch), false);
  const bool gains = !takes_products(problem.grad_weight, problem.compute) ||
                     product_type(problem, problem.input, problem.weight) == DType::kBF16;
  if (by_chunk.chunk == tokens || tokens > kLargestBatch || problem.grad_weight.is_empty() ||
      !gains) {
    return by_chunk;
  }
  const Plan at_once = plan_chunks(problem, tokens, lesser(tokens, kEnoughTokens), true);
  const int64_t least = greater(lesser(by_chunk.capacity, kEnoughTokens) / 2, kSmallestChunk);
  const bool suits =
      at_once.capacity >= least && at_once.bytes <= greater(by_chunk.bytes, memory_goal(problem));
  return suits ? at_once : by_chunk;
}

}  // namespace

Scratch reserve_scratch(Call& call, const Problem& problem) {
  const Plan plan = choose_plan(problem);
  return Layout(problem, plan.batch, plan.chunk, aligned(call.reserve<char>(plan.bytes))).scratch();
}

}  // namespace oar::cuda::head
