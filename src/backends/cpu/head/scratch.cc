#include "backends/cpu/head/scratch.h"

#include "base/error.h"

namespace oar::cpu::head {
namespace {

constexpr int64_t kDefaultBytes = int64_t{64} << 20;
constexpr int64_t kMostBytesWithoutGradients = int64_t{16} << 20;
// With fewer classes, the time goes into moving the hidden states, so rounding a factor to bfloat16
// would gain little. Its errors would also have few terms to average over.
constexpr int64_t kFewestClassesToRound = 256;

// A larger chunk would be no faster: with this many tokens, the arithmetic already takes longer
// than reading the weight. With few classes a token takes so little time that a chunk needs more of
// them, to pay for handing each of its steps to the threads.
int64_t most_tokens(const matmul::Format& format, int64_t classes) {
  if (classes <= format.strip) return 2048;
  return std::max<int64_t>(512, int64_t{128} * format.speedup);
}

// Hands out consecutive pieces of the workspace.
class Arena {
 public:
  Arena(const Engine& engine, std::byte* workspace) : engine_(engine), workspace_(workspace) {}

  int64_t used() const { return used_; }

  std::byte* take(int64_t rows, int64_t columns, int64_t element_bytes) {
    std::byte* piece = workspace_ != nullptr ? workspace_ + used_ : nullptr;
    // A broadcast tensor needs no memory, so its sizes can be large enough to overflow.
    constexpr double kLimit = 0x1p58;
    if (static_cast<double>(rows) * static_cast<double>(columns) *
            static_cast<double>(element_bytes) >
        kLimit) {
      fail(OAR_INVALID_ARGUMENT,
           "workspace: expected a size that fits in 64 bits, got an overflow");
    }
    used_ += round_up(rows * columns * element_bytes, kWorkspaceAlignment);
    return piece;
  }

  // For the right factor of a product.
  MatrixView packed(const matmul::Format& format, int64_t rows, int64_t columns) {
    std::byte* data = take(format.packed_rows(rows), ceil_div(columns, format.strip),
                           format.strip * size_of(format.input));
    return format.packed_view(data, rows, columns);
  }

  // For the result of a product.
  MatrixView strips(bool needed, int64_t rows, int64_t columns) {
    if (!needed) return {};
    const int64_t strip = engine_.strip;
    std::byte* data = take(rows, ceil_div(columns, strip), strip * size_of(engine_.dtype));
    return MatrixView::in_strips(data, engine_.dtype, rows, columns, strip);
  }

  MatrixView dense(bool needed, int64_t rows, int64_t columns) {
    if (!needed) return {};
    return {take(rows, columns, size_of(engine_.dtype)), engine_.dtype, rows, columns, columns, 1};
  }

  MatrixView sums_for(const MatrixView& gradient, int64_t rows) {
    const bool dense_rows = gradient.columns == 1 || gradient.column_stride == 1;
    if (gradient.columns == 0 || (gradient.dtype == engine_.dtype && dense_rows)) return gradient;
    return dense(true, rows, gradient.columns);
  }

 private:
  const Engine& engine_;
  std::byte* workspace_;
  int64_t used_ = 0;
};

void allocate_chunk(const Operands& operands, const Objective& objective, Arena& arena,
                    Scratch& scratch) {
  const int64_t tokens = scratch.capacity;
  const int64_t classes =
      scratch.keeps_logits ? operands.classes() : std::min(operands.classes(), kSlabClasses);
  scratch.tokens = reinterpret_cast<Token*>(arena.take(tokens, 1, sizeof(Token)));
  scratch.picks = reinterpret_cast<Pick*>(arena.take(tokens, objective.picks, sizeof(Pick)));
  scratch.inputs = arena.packed(*scratch.student_format, operands.width(), tokens);
  if (operands.teacher_input != nullptr) {
    scratch.teacher_inputs =
        arena.packed(*scratch.teacher_format, operands.teacher_weight.columns, tokens);
  }
  scratch.products = arena.strips(true, classes, tokens);
  scratch.teacher_logits = arena.strips(objective.reading.teacher.has_value(), classes, tokens);
  if (scratch.samples) {
    scratch.input_gradients = arena.dense(operands.grad_input != nullptr, tokens, operands.width());
    scratch.input_rows = arena.dense(operands.grad_weight.columns != 0, tokens, operands.width());
    scratch.class_sums = arena.dense(true, operands.classes(), 1);
    scratch.exact_rows = arena.dense(true, 4, operands.width());
    scratch.residuals = arena.dense(true, kSlabClasses / kBlockClasses, tokens);
    return;
  }
  scratch.input_gradients = arena.strips(operands.grad_input != nullptr, operands.width(), tokens);
  if (operands.grad_weight.columns != 0) {
    scratch.input_rows = arena.packed(*scratch.gradient_format, tokens, operands.width());
  }
  if (scratch.rounds && operands.grad_input != nullptr) {
    scratch.packed_gradient =
        arena.packed(*scratch.gradient_format, std::min(classes, kSlabClasses), tokens);
    scratch.packed_corrections = arena.packed(*scratch.gradient_format, kCorrectedClasses, tokens);
    scratch.residuals = arena.dense(true, 1, tokens);
  }
  scratch.label_gradients = arena.dense(scratch.rounds, 1, tokens);
  scratch.ones = arena.strips(operands.grad_bias.columns != 0, tokens, 1);
  scratch.bias_sums = arena.sums_for(operands.grad_bias, operands.classes());
}

// Places float32 sums inside the 16-bit gradient that they will be converted into. Sums are twice
// as wide, so those of slab i take the place of the gradient's slabs 2i and 2i + 1. Converting the
// slabs in order thus overwrites only sums that have been converted already. Slab 0 is left out,
// because it would overwrite its own sums.
MatrixView place_sums_in_gradient(const MatrixView& gradient, DType dtype, bool sizes_only) {
  const int64_t width = gradient.columns;
  const bool dense = gradient.row_stride == width && (gradient.column_stride == 1 || width == 1);
  if (width == 0 || !dense || size_of(dtype) != 2 * size_of(gradient.dtype)) return {};
  // The workspace's size must not depend on the gradient's address, so allow for the most padding
  // that aligning it could need.
  const int64_t row_bytes = width * size_of(dtype);
  const int64_t room = gradient.rows / 2 - ceil_div(kWorkspaceAlignment, row_bytes);
  const int64_t rows = (room / kSlabClasses - 1) * kSlabClasses;
  if (rows <= 0) return {};
  const auto padding = -reinterpret_cast<uintptr_t>(gradient.data) % kWorkspaceAlignment;
  std::byte* data = sizes_only ? nullptr : gradient.data + padding + kSlabClasses * row_bytes;
  return {data, dtype, rows, width, width, 1};
}

// Up to 1 / threshold of a token's classes survive. A sparse term costs several dense float32 ones,
// and more still of those of a faster format.
bool sampling_pays(double threshold, int64_t classes, const matmul::Format& dense) {
  constexpr double kDenseTermsPerSparse = 8;
  return threshold * static_cast<double>(classes) >= kDenseTermsPerSparse * dense.speedup;
}

void choose_formats(const Operands& operands, const Objective& objective, const Engine& engine,
                    Scratch& scratch) {
  const matmul::Kernels& products = engine.matmul();
  const bool rounding_pays = operands.classes() >= kFewestClassesToRound;
  const auto format_for = [&](const MatrixView& weight, const Tensor& input) {
    return objective.allows_bfloat16 && rounding_pays
               ? &products.format_for(DType::kBF16, DType::kBF16, engine.dtype)
               : &products.format_for(weight.dtype, input.dtype, engine.dtype);
  };
  scratch.student_format = format_for(operands.weight, operands.input);
  if (operands.teacher_input != nullptr) {
    scratch.teacher_format = format_for(operands.teacher_weight, *operands.teacher_input);
  }
  const matmul::Format& plain = products.plain_format(engine.dtype);
  const matmul::Format& dense = rounding_pays ? *scratch.student_format : plain;
  scratch.samples = operands.wants_gradients() &&
                    sampling_pays(objective.sampling.threshold, operands.classes(), dense);
  scratch.rounds = operands.wants_gradients() && !scratch.samples && dense.is_bfloat16();
  scratch.gradient_format = scratch.rounds ? &dense : &plain;
}

bool sweeps_twice(const Operands& operands, const Objective& objective) {
  return operands.wants_gradients() || objective.reading.compares();
}

// The most tokens that fit the budget, but at least a strip.
void choose_capacity(const Operands& operands, const Objective& objective, const Engine& engine,
                     Scratch& scratch) {
  int64_t budget = objective.scratch_bytes != 0 ? objective.scratch_bytes : kDefaultBytes;
  if (!sweeps_twice(operands, objective)) budget = std::min(budget, kMostBytesWithoutGradients);
  budget -= kWorkspaceAlignment;  // dispatch adds this much, to align the workspace

  const int64_t most = most_tokens(*scratch.student_format, operands.classes());
  scratch.capacity = round_up(std::clamp<int64_t>(operands.tokens, 1, most), engine.strip);
  for (; scratch.capacity > engine.strip; scratch.capacity -= engine.strip) {
    Arena trial(engine, nullptr);
    allocate_chunk(operands, objective, trial, scratch);
    if (trial.used() <= budget) break;
  }
}

// Keeping a chunk's logits saves a product, but leaves room for few tokens, and every chunk passes
// over the weight in memory. With a fast product and a large vocabulary, those passes take longer
// than computing the logits again.
bool keeping_costs_more(const Operands& operands, const Scratch& scratch) {
  if (!scratch.rounds || !scratch.keeps_logits || operands.tokens <= scratch.capacity) return false;
  // For each element of the weight, a chunk reads it twice, and reads and writes its float32 sum.
  const int64_t bytes =
      2 * size_of(operands.weight.dtype) + (operands.grad_weight.columns != 0 ? 8 : 0);
  // The float32 multiply-adds that a core does in the time that it gets a byte from memory.
  constexpr int64_t kTermsPerByte = 4;
  return scratch.capacity < bytes * kTermsPerByte * scratch.student_format->speedup;
}

}  // namespace

Scratch plan_scratch(const Operands& operands, const Objective& objective, const Engine& engine,
                     std::byte* workspace) {
  Scratch scratch;
  scratch.measures = operands.saved_stats == nullptr || objective.reading.needs_measuring();
  scratch.keeps_logits = scratch.measures && sweeps_twice(operands, objective);
  choose_formats(operands, objective, engine, scratch);
  choose_capacity(operands, objective, engine, scratch);
  if (!objective.reading.compares() && keeping_costs_more(operands, scratch)) {
    Scratch recomputing = scratch;
    recomputing.keeps_logits = false;
    choose_capacity(operands, objective, engine, recomputing);
    if (recomputing.capacity >= 2 * scratch.capacity) scratch = recomputing;
  }

  Arena arena(engine, workspace);
  allocate_chunk(operands, objective, arena, scratch);
  int64_t rows = std::min(operands.classes(), kSlabClasses);
  if (operands.tokens > scratch.capacity) {
    scratch.sums_in_gradient =
        place_sums_in_gradient(operands.grad_weight, engine.dtype, workspace == nullptr);
    rows = operands.classes() - scratch.sums_in_gradient.rows;
  }
  scratch.weight_sums = arena.sums_for(operands.grad_weight, rows);
  scratch.bytes = arena.used();
  return scratch;
}

}  // namespace oar::cpu::head
