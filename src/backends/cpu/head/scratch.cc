#include "backends/cpu/head/scratch.h"

#include "base/error.h"

namespace oar::cpu::head {
namespace {

constexpr int64_t kDefaultBytes = int64_t{64} << 20;
// More would not be faster: this many tokens already hide the time to read the weight.
constexpr int64_t kMostTokens = 512;
constexpr int64_t kMostBytesWithoutGradients = int64_t{16} << 20;

// Hands out consecutive pieces of the workspace.
class Carver {
 public:
  Carver(const Engine& engine, std::byte* workspace) : engine_(engine), workspace_(workspace) {}

  int64_t used() const { return used_; }

  std::byte* take(int64_t rows, int64_t columns, int64_t element_bytes) {
    std::byte* piece = workspace_ != nullptr ? workspace_ + used_ : nullptr;
    // A broadcast tensor can claim any size.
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

  MatrixView strips(bool needed, int64_t rows, int64_t columns) {
    if (!needed) return {};
    const int64_t strip = engine_.strip;
    std::byte* data = take(rows, ceil_div(columns, strip), strip * size_of(engine_.dtype));
    return {data, engine_.dtype, rows, columns, strip, 1, strip, rows * strip};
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

void carve_chunk(const Operands& operands, int64_t picks, Carver& carver, Scratch& scratch) {
  const int64_t tokens = scratch.capacity;
  const int64_t classes =
      scratch.keeps_logits ? operands.classes() : std::min(operands.classes(), kSlabClasses);
  const bool teacher = operands.teacher_input != nullptr;
  scratch.tokens = reinterpret_cast<Token*>(carver.take(tokens, 1, sizeof(Token)));
  scratch.picks = reinterpret_cast<Pick*>(carver.take(tokens, picks, sizeof(Pick)));
  scratch.inputs = carver.strips(true, operands.width(), tokens);
  scratch.teacher_inputs = carver.strips(teacher, operands.teacher_weight.columns, tokens);
  scratch.products = carver.strips(true, classes, tokens);
  scratch.teacher_logits = carver.strips(teacher, classes, tokens);
  if (scratch.samples) {
    scratch.input_gradients =
        carver.dense(operands.grad_input != nullptr, tokens, operands.width());
    scratch.input_rows = carver.dense(operands.grad_weight.columns != 0, tokens, operands.width());
    scratch.class_sums = carver.dense(true, operands.classes(), 1);
    scratch.exact_rows = carver.dense(true, 4, operands.width());
    scratch.residuals = carver.dense(true, kSlabClasses / kBlockClasses, tokens);
    return;
  }
  scratch.input_gradients = carver.strips(operands.grad_input != nullptr, operands.width(), tokens);
  scratch.input_rows = carver.strips(operands.grad_weight.columns != 0, tokens, operands.width());
  scratch.ones = carver.strips(operands.grad_bias.columns != 0, tokens, 1);
  scratch.bias_sums = carver.sums_for(operands.grad_bias, operands.classes());
}

// A slab's sums lie at twice the offset of its gradient. So when slabs are handed over in order,
// each overwrites only sums that are done with. The first would overwrite its own.
MatrixView lodge_sums(const MatrixView& gradient, DType dtype, bool sizes_only) {
  const int64_t width = gradient.columns;
  const bool dense = gradient.row_stride == width && (gradient.column_stride == 1 || width == 1);
  if (width == 0 || !dense || size_of(dtype) != 2 * size_of(gradient.dtype)) return {};
  // The room must not depend on the address, so the most that aligning it can take is set aside.
  const int64_t row_bytes = width * size_of(dtype);
  const int64_t room = gradient.rows / 2 - ceil_div(kWorkspaceAlignment, row_bytes);
  const int64_t rows = (room / kSlabClasses - 1) * kSlabClasses;
  if (rows <= 0) return {};
  const auto padding = -reinterpret_cast<uintptr_t>(gradient.data) % kWorkspaceAlignment;
  std::byte* data = sizes_only ? nullptr : gradient.data + padding + kSlabClasses * row_bytes;
  return {data, dtype, rows, width, width, 1};
}

}  // namespace

Scratch plan_scratch(const Operands& operands, const Objective& objective, const Engine& engine,
                     std::byte* workspace) {
  Scratch scratch;
  scratch.measures = operands.saved_stats == nullptr || objective.reading.entropy;
  scratch.keeps_logits = scratch.measures && operands.wants_gradients();
  scratch.samples = objective.sampling.threshold != 0 && operands.wants_gradients();
  int64_t budget = objective.scratch_bytes != 0 ? objective.scratch_bytes : kDefaultBytes;
  if (!operands.wants_gradients()) budget = std::min(budget, kMostBytesWithoutGradients);
  budget -= kWorkspaceAlignment;  // dispatch asks for this much more

  scratch.capacity = round_up(std::clamp<int64_t>(operands.tokens, 1, kMostTokens), engine.strip);
  for (; scratch.capacity > engine.strip; scratch.capacity -= engine.strip) {
    Carver trial(engine, nullptr);
    carve_chunk(operands, objective.picks, trial, scratch);
    if (trial.used() <= budget) break;
  }

  Carver carver(engine, workspace);
  carve_chunk(operands, objective.picks, carver, scratch);
  int64_t rows = std::min(operands.classes(), kSlabClasses);
  if (operands.tokens > scratch.capacity) {
    scratch.lodged_sums = lodge_sums(operands.grad_weight, engine.dtype, workspace == nullptr);
    rows = operands.classes() - scratch.lodged_sums.rows;
  }
  scratch.weight_sums = carver.sums_for(operands.grad_weight, rows);
  scratch.bytes = carver.used();
  return scratch;
}

}  // namespace oar::cpu::head
