#include "backends/cpu/head/algorithm.h"

#include <bit>

#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/head/few_classes.h"
#include "backends/cpu/head/rounder.h"
#include "backends/cpu/head/sampler.h"
#include "backends/cpu/head/scratch.h"
#include "backends/cpu/tasks.h"
#include "ops/domain.h"
#include "runtime/interrupter.h"

namespace oar::cpu::head {
namespace {

// The cost of a step's scalar work for one token, as a Work counts it.
constexpr int64_t kScalarCost = 64;

class Head {
 public:
  Head(const KernelCall& call, Objective& objective, const Engine& engine)
      : executor_(call.executor),
        operands_(call.arguments),
        objective_(objective),
        engine_(engine),
        scratch_(plan_scratch(operands_, objective, engine, call.workspace.data())) {}

  void run() {
    int64_t kept = 0;
    for (int64_t i = 0; i < operands_.tokens; ++i) kept += objective_.keeps(i) ? 1 : 0;
    objective_.prepare(kept);
    if (scratch_.samples)
      sampler_.emplace(executor_, operands_, objective_, engine_, scratch_, kept);
    if (scratch_.rounds) rounder_.emplace(operands_, engine_, scratch_);
    // There is at least one chunk even if no token is kept, so that the gradients are set to zero.
    const int64_t chunks = std::max<int64_t>(ceil_div(kept, scratch_.capacity), 1);
    const int64_t chunk_size = round_up(ceil_div(kept, chunks), engine_.strip);
    define_padding(kept > 0 ? kept % chunk_size : 0);
    CompensatedSum sum;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      take_tokens(chunk_size);
      gather();
      if (scratch_.measures) for_each_slab([&](int64_t first) { measure(first); });
      if (objective_.reading.compares()) for_each_slab([&](int64_t first) { compare(first); });
      score();
      for (const Token& token : tokens_) sum += token.loss;
      if (!operands_.wants_gradients()) continue;
      if (sampler_) sampler_->begin_chunk(tokens_);
      for_each_slab([&](int64_t first) { differentiate(first, chunk == 0, chunk + 1 == chunks); });
      if (sampler_) sampler_->end_chunk();
      scatter();
    }
    objective_.finish(sum.value());
  }

 private:
  // ---- Loops ----

  // Calls visit(its first class) for each slab. With no classes, there is one empty slab.
  template <class Visit>
  void for_each_slab(const Visit& visit) const {
    for (int64_t first = 0; first == 0 || first < operands_.classes(); first += kSlabClasses) {
      Interrupter::poll();
      visit(first);
    }
  }

  // Calls visit(its first column, its tokens) for each strip of the chunk, in parallel.
  template <class Visit>
  void for_each_strip(int64_t token_cost, const Visit& visit) const {
    const int64_t count = std::ssize(tokens_);
    const int64_t strip = engine_.strip;
    const Work work = {ceil_div(count, strip), token_cost * strip, Subnormals::kMayFlush};
    sum_over_tasks(executor_, work, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * strip; first < end * strip; first += strip) {
        visit(first, tokens_.subspan(first, std::min(strip, count - first)));
      }
      return 0.0;
    });
  }

  template <class Visit>
  void for_each_token(int64_t elements, const Visit& visit) const {
    const int64_t cost = elements + kScalarCost * (1 + objective_.picks);
    for_each_strip(cost, [&](int64_t column, std::span<Token> tokens) {
      for (Token& token : tokens) visit(column++, token);
    });
  }

  // Calls visit(its first column, its rows) for each run of the chunk's tokens whose rows of
  // `tensor` are evenly spaced, in parallel. Such rows can be transposed together.
  template <class Visit>
  void for_each_run(const Tensor& tensor, const Visit& visit) const {
    for_each_strip(last_size(&tensor), [&](int64_t column, std::span<Token> tokens) {
      const auto row = [&](int64_t i) { return row_of(tensor, tokens[i].position); };
      for (int64_t first = 0; first < std::ssize(tokens);) {
        MatrixView rows = row(first);
        for (; first + rows.rows < std::ssize(tokens); ++rows.rows) {
          const int64_t offset = (row(first + rows.rows).data - rows.data) / size_of(rows.dtype);
          if (rows.rows == 1) rows.row_stride = offset;
          if (offset != rows.rows * rows.row_stride) break;
        }
        visit(column + first, rows);
        first += rows.rows;
      }
    });
  }

  // ---- Views ----

  // A slab's rows of a matrix. The matrix holds either all classes, or one slab at a time.
  MatrixView slab_of(const MatrixView& matrix, int64_t first_class) const {
    const int64_t classes = std::min(kSlabClasses, operands_.classes() - first_class);
    return matrix.row_range(matrix.rows == operands_.classes() ? first_class : 0, classes);
  }

  MatrixView weight_sums_of(int64_t first_class) const {
    const MatrixView& in_gradient = scratch_.sums_in_gradient;
    if (in_gradient.rows == 0 || first_class == 0)
      return slab_of(scratch_.weight_sums, first_class);
    const int64_t classes = std::min(kSlabClasses, operands_.classes() - first_class);
    return first_class <= in_gradient.rows
               ? in_gradient.row_range(first_class - kSlabClasses, classes)
               : scratch_.weight_sums.row_range(first_class - in_gradient.rows, classes);
  }

  // The columns that hold this chunk's tokens, rounded up to a whole vector. Fewer tokens than that
  // are rounded up to a power of two, for the product's narrow schedule.
  MatrixView in_use(const MatrixView& matrix) const {
    const int64_t count = std::ssize(tokens_);
    const auto power_of_two = static_cast<int64_t>(std::bit_ceil(tokens_.size()));
    return matrix.column_range(0, std::min(power_of_two, round_up(count, engine_.lanes)));
  }

  Slab slab_at(int64_t first_class, int64_t column) const {
    const auto strip_of = [&](const MatrixView& matrix) {
      if (matrix.columns == 0) return matrix;
      return slab_of(matrix, first_class).column_range(column, engine_.strip);
    };
    return {first_class,
            strip_of(scratch_.products),
            strip_of(scratch_.teacher_logits),
            slab_of(operands_.bias, first_class),
            slab_of(operands_.class_weights, first_class),
            slab_of(operands_.teacher_bias, first_class)};
  }

  // ---- Steps ----

  void fill(const MatrixView& matrix, float value) const {
    engine_.copy({reinterpret_cast<std::byte*>(&value), DType::kF32, matrix.rows, matrix.columns},
                 matrix);
  }

  // Products and sweeps read whole vectors, so the columns past the last token must be initialised.
  // The results for those columns are never used. Only the last chunk has any.
  void define_padding(int64_t last_chunk) const {
    const auto clear_last_strip = [&](const MatrixView& matrix, int64_t columns) {
      if (matrix.strip == 0 || columns % matrix.strip == 0) return;
      std::fill_n(matrix.at(0, columns / matrix.strip * matrix.strip),
                  matrix.strip_stride * size_of(matrix.dtype), std::byte{0});
    };
    for (const MatrixView& matrix : {scratch_.inputs, scratch_.teacher_inputs}) {
      clear_last_strip(matrix, last_chunk);
    }
    // A product in the narrow schedule, or for few classes, writes no more than it must.
    if (last_chunk < engine_.lanes || operands_.classes() <= engine_.strip) {
      clear_last_strip(scratch_.products, last_chunk);
      clear_last_strip(scratch_.teacher_logits, last_chunk);
    }
    clear_last_strip(scratch_.input_rows, scratch_.input_rows.columns);
    clear_last_strip(scratch_.ones, 1);
    fill(scratch_.ones, 1);
  }

  // Takes up to `most` kept tokens as the next chunk. Ignored tokens that it passes get their
  // outputs written here. It runs on one thread, so it leaves all but the positions to gather().
  void take_tokens(int64_t most) {
    int64_t count = 0;
    for (; next_position_ < operands_.tokens; ++next_position_) {
      if (!objective_.keeps(next_position_)) {
        skip(next_position_);
      } else if (count < most) {
        scratch_.tokens[count++].position = next_position_;
      } else {
        break;
      }
    }
    tokens_ = {scratch_.tokens, static_cast<size_t>(count)};
  }

  void skip(int64_t position) const {
    objective_.skip(position);
    save_stats(position, {});
    if (operands_.grad_input != nullptr) fill(row_of(*operands_.grad_input, position), 0);
  }

  void save_stats(int64_t position, const Normaliser& normaliser) const {
    store(operands_.stats, position, normaliser.max);
    store(operands_.stats, operands_.tokens + position, normaliser.log_sum);
  }

  void gather() const {
    for_each_token(0, [&](int64_t column, Token& token) {
      const std::span picks(scratch_.picks + column * objective_.picks, objective_.picks);
      token = {token.position, picks};
      objective_.pick(token);
    });
    pack(*scratch_.student_format, operands_.input, scratch_.inputs);
    if (operands_.teacher_input != nullptr) {
      pack(*scratch_.teacher_format, *operands_.teacher_input, scratch_.teacher_inputs);
    }
    if (scratch_.input_rows.columns == 0) return;
    if (rounder_) {
      return for_each_token(operands_.width(), [&](int64_t column, const Token& /*token*/) {
        rounder_->pack_input(tokens_, column);
      });
    }
    for_each_run(operands_.input, [&](int64_t column, const MatrixView& rows) {
      engine_.copy(rows, scratch_.input_rows.row_range(column, rows.rows));
    });
  }

  void pack(const matmul::Format& format, const Tensor& input, const MatrixView& packed) const {
    if (FewClasses(format, input, operands_.classes(), tokens_).pays()) return;
    for_each_run(input, [&](int64_t column, const MatrixView& rows) {
      format.pack(rows.transposed(), packed.column_range(column, rows.rows));
    });
  }

  void make_logits(int64_t first_class) const {
    const auto project = [&](const matmul::Format& format, const MatrixView& weight,
                             const Tensor& input, const MatrixView& packed,
                             const MatrixView& logits) {
      if (const FewClasses few(format, input, weight.rows, tokens_); few.pays()) {
        return few.project(executor_, weight, packed, logits);
      }
      format.multiply(executor_, slab_of(weight, first_class), in_use(packed),
                      in_use(slab_of(logits, first_class)), Store::kOverwrite);
    };
    project(*scratch_.student_format, operands_.weight, operands_.input, scratch_.inputs,
            scratch_.products);
    if (operands_.teacher_input != nullptr) {
      project(*scratch_.teacher_format, operands_.teacher_weight, *operands_.teacher_input,
              scratch_.teacher_inputs, scratch_.teacher_logits);
    } else if (objective_.reading.teacher) {
      for_each_strip(sweep_cost(), [&](int64_t column, std::span<Token> tokens) {
        const MatrixView logits = slab_at(first_class, column).teacher_logits;
        fill(logits, -std::numeric_limits<float>::infinity());
        for (int64_t i = 0; i < std::ssize(tokens); ++i) {
          objective_.write_teacher(tokens[i], first_class, logits.column_range(i, 1));
        }
      });
    }
  }

  void measure(int64_t first_class) const {
    make_logits(first_class);
    for_each_strip(sweep_cost(), [&](int64_t column, std::span<Token> tokens) {
      engine_.measure(objective_.reading, slab_at(first_class, column), tokens);
    });
  }

  void compare(int64_t first_class) const {
    for_each_strip(sweep_cost(), [&](int64_t column, std::span<Token> tokens) {
      engine_.compare(objective_.reading, slab_at(first_class, column), tokens);
    });
  }

  void score() const {
    // Round as the saved statistics are rounded, so that the gradient has the same bits whether or
    // not the caller passes those back.
    const auto normaliser_of = [&](const Stats& stats) {
      return Normaliser{stats.max, rounded_to(engine_.dtype, stats.normaliser().log_sum)};
    };
    for_each_token(0, [&](int64_t /*column*/, Token& token) {
      if (scratch_.measures) {
        token.normaliser = normaliser_of(token.student);
        save_stats(token.position, token.normaliser);
        objective_.score(token);
      } else {
        token.normaliser = {load(*operands_.saved_stats, token.position),
                            load(*operands_.saved_stats, operands_.tokens + token.position)};
      }
      if (operands_.wants_gradients()) objective_.set_slope(token);
    });
  }

  void differentiate(int64_t first_class, bool first_chunk, bool last_chunk) const {
    if (!scratch_.keeps_logits) make_logits(first_class);
    const Reading& reading = sampler_ ? sampler_->reading() : objective_.reading;
    for_each_strip(sweep_cost(), [&](int64_t column, std::span<Token> tokens) {
      const Slab slab = slab_at(first_class, column);
      engine_.differentiate(reading, slab, tokens);
      if (rounder_) rounder_->pack_gradient(slab, column, tokens);
    });
    const MatrixView gradient = slab_of(scratch_.products, first_class);
    if (sampler_) {
      sampler_->add_slab(gradient, first_class, weight_sums_of(first_class), first_chunk,
                         last_chunk);
    } else {
      multiply_backward(gradient, first_class, first_chunk ? Store::kOverwrite : Store::kAdd);
    }
    if (!last_chunk) return;
    write_gradient(weight_sums_of(first_class), slab_of(operands_.grad_weight, first_class));
    write_gradient(slab_of(scratch_.bias_sums, first_class),
                   slab_of(operands_.grad_bias, first_class));
  }

  void multiply_backward(const MatrixView& gradient, int64_t first_class, Store over_tokens) const {
    if (operands_.grad_input != nullptr) {
      const MatrixView right =
          rounder_ ? scratch_.packed_gradient.row_range(0, gradient.rows) : gradient;
      scratch_.gradient_format->multiply(
          executor_, slab_of(operands_.weight, first_class).transposed(), in_use(right),
          in_use(scratch_.input_gradients), first_class == 0 ? Store::kOverwrite : Store::kAdd);
      if (rounder_) {
        const MatrixView rows = Rounder::corrected_rows(slab_of(operands_.weight, first_class));
        scratch_.gradient_format->multiply(
            executor_, rows.transposed(),
            in_use(scratch_.packed_corrections.row_range(0, rows.rows)),
            in_use(scratch_.input_gradients), Store::kAdd);
      }
    }
    const auto sum_over_tokens = [&](const matmul::Format& format, const MatrixView& factor,
                                     const MatrixView& sums) {
      const int64_t count = std::ssize(tokens_);
      format.multiply(executor_, gradient.column_range(0, count), factor.row_range(0, count), sums,
                      over_tokens);
    };
    const MatrixView weight_sums = weight_sums_of(first_class);
    const MatrixView bias_sums = slab_of(scratch_.bias_sums, first_class);
    sum_over_tokens(*scratch_.gradient_format, scratch_.input_rows, weight_sums);
    sum_over_tokens(engine_.matmul().plain_format(engine_.dtype), scratch_.ones, bias_sums);
    if (rounder_) rounder_->add_labels(executor_, tokens_, first_class, weight_sums, bias_sums);
  }

  void write_gradient(const MatrixView& from, const MatrixView& to) const {
    if (from.columns == 0 || from.data == to.data) return;
    const Work work = {to.rows, to.columns, Subnormals::kMayFlush};
    sum_over_tasks(executor_, work, [&](int64_t begin, int64_t end) {
      engine_.copy(from.row_range(begin, end - begin), to.row_range(begin, end - begin));
      return 0.0;
    });
  }

  void scatter() const {
    if (operands_.grad_input == nullptr) return;
    for_each_run(*operands_.grad_input, [&](int64_t column, const MatrixView& rows) {
      if (rounder_) return rounder_->write_input_gradients(tokens_, column, rows);
      const MatrixView& sums = scratch_.input_gradients;
      engine_.copy(sampler_ ? sums.row_range(column, rows.rows)
                            : sums.column_range(column, rows.rows).transposed(),
                   rows);
    });
  }

  // For each token of a slab.
  int64_t sweep_cost() const { return std::min(operands_.classes(), kSlabClasses) + kScalarCost; }

  const oar_executor& executor_;
  const Operands operands_;
  Objective& objective_;
  const Engine& engine_;
  const Scratch scratch_;
  std::optional<Sampler> sampler_;
  std::optional<Rounder> rounder_;
  std::span<Token> tokens_;  // the chunk
  int64_t next_position_ = 0;
};

}  // namespace

void run(const KernelCall& call, Objective& objective, const Engine& engine) {
  check_domains(call.arguments);
  Head(call, objective, engine).run();
}

}  // namespace oar::cpu::head
