// The one algorithm behind the head's ops. Learning which tokens are ignored would make the host
// wait for the device, so those tokens stay in every product, as rows of zeros.
#include "backends/cuda/head/steps.h"
#include "backends/cuda/ops/families.h"

namespace oar::cuda {
namespace head {
namespace {

// The most classes that one float32 product sums over. cuBLAS may add them in a plain loop, whose
// error would grow too large over a whole vocabulary. Without tensor cores, a product this deep is
// still limited by arithmetic, so splitting costs little. With TF32 it would cost much, and
// the factors' rounding outweighs that of the sum.
constexpr int64_t kFloatSumClasses = 512;

class Head {
 public:
  Head(const Call& call, const Problem& problem, const Scratch& scratch)
      : call_(call),
        problem_(problem),
        scratch_(scratch),
        products_(call, scratch.cublas_workspace, scratch.cublas_bytes) {}

  void run() const {
    copy(call_, problem_.bias.transposed(), scratch_.bias);
    copy(call_, problem_.teacher_bias.transposed(), scratch_.teacher_bias);
    copy(call_, problem_.class_weights.transposed(), scratch_.class_weights);
    fill(call_, scratch_.ones, 1);
    start_totals(call_, problem_, scratch_);
    in_parts(problem_.tokens.count, scratch_.batch, [&](int64_t first, int64_t count) {
      gather(call_, problem_, problem_.input, first, scratch_.student.inputs.row_range(0, count));
      in_parts(count, scratch_.chunk, [&](int64_t row, int64_t rows) {
        take_chunk({first + row, rows, scratch_.gradient.row_range(row, rows), factors_at(row)},
                   row);
      });
      if (problem_.grad_input) multiply_for_input(first, count);
      if (problem_.wants_gradients()) multiply_for_layer(first, count);
    });
    copy(call_, scratch_.bias_sums, problem_.grad_bias.transposed());
  }

 private:
  // A total of 0 gives one empty part, so that the results are still set to zero.
  template <class Visit>
  static void in_parts(int64_t total, int64_t most, Visit visit) {
    for (int64_t first = 0; first == 0 || first < total; first += greater<int64_t>(most, 1)) {
      visit(first, lesser(most, total - first));
    }
  }

  // cuBLAS's fastest kernels need aligned sizes. So if the number of classes is not aligned, the
  // last few get a slab of their own.
  template <class Visit>
  static void in_slabs(int64_t classes, int64_t most, Visit visit) {
    in_parts(classes, most, [&](int64_t first, int64_t count) {
      const int64_t odd = count > kSegmentClasses && count % 8 != 0 ? count % 64 : 0;
      visit(first, count - odd);
      if (odd != 0) visit(first + count - odd, odd);
    });
  }

  // Calls visit(the first class, those rows of the weight in a form that cuBLAS takes).
  template <class Visit>
  void in_slabs_of(const Matrix& weight, const Layer& layer, Visit visit) const {
    const bool as_it_is = layer.slab.is_empty();
    const int64_t most = as_it_is ? weight.rows : layer.slab.rows;
    in_slabs(weight.rows, most, [&](int64_t first, int64_t count) {
      if (as_it_is) return visit(first, weight.row_range(first, count));
      copy(call_, weight.row_range(first, count), layer.slab.row_range(0, count));
      visit(first, layer.slab.row_range(0, count));
    });
  }

  // Calls visit(the first class, those columns of the logits' gradient), by rising classes. Those
  // in the workspace come at most `most` at a time.
  template <class Visit>
  void in_blocks(int64_t most, Visit visit) const {
    const LogitsGradient& gradient = scratch_.gradient;
    for (int i = 0; i < gradient.blocks; ++i) {
      visit(i * gradient.first_block.columns, gradient.block(i));
    }
    in_slabs(gradient.rest.columns, most, [&](int64_t first, int64_t count) {
      visit(gradient.classes_in_blocks() + first, gradient.rest.column_range(first, count));
    });
  }

  // For the chunk that starts at this row of its batch.
  Factors* factors_at(int64_t row) const {
    return scratch_.factors == nullptr ? nullptr : scratch_.factors + row / scratch_.chunk;
  }

  void multiply(const Matrix& a, const Matrix& b, const Matrix& c, bool adds,
                const Factors* factors = nullptr) const {
    if (c.is_empty()) return;
    if (a.columns > 0) return products_.multiply(a, b, c, adds, factors);
    if (!adds) fill(call_, c, 0);
  }

  void project(const Matrix& inputs, const Matrix& weight, const Layer& layer) const {
    const Matrix logits = layer.logits.row_range(0, inputs.rows);
    in_slabs_of(weight, layer, [&](int64_t first, const Matrix& slab) {
      multiply(inputs, slab.transposed(), logits.column_range(first, slab.rows), false);
    });
  }

  // `row` is the chunk's place in its batch.
  void take_chunk(const Chunk& chunk, int64_t row) const {
    const Layer& student = scratch_.student;
    project(student.inputs.row_range(row, chunk.count), problem_.weight, student);
    if (problem_.teacher_input) {
      const Matrix inputs = scratch_.teacher.inputs.row_range(0, chunk.count);
      gather(call_, problem_, problem_.teacher_input, chunk.first, inputs);
      project(inputs, problem_.teacher_weight, scratch_.teacher);
    }
    if (problem_.has_dense_teacher()) {
      take_divergence(call_, problem_, scratch_, chunk);
    } else if (problem_.has_further_statistics()) {
      take_statistics(call_, problem_, scratch_, chunk);
    } else {
      if (problem_.measures()) measure(call_, problem_, scratch_, chunk);
      score(call_, problem_, scratch_, chunk);
      if (problem_.wants_gradients()) differentiate(call_, problem_, scratch_, chunk);
    }
    if (problem_.loss && problem_.reduction != OAR_REDUCTION_NONE) {
      add_losses(call_, problem_, scratch_, chunk);
    }
  }

  // These two take the gradient of a batch's logits back through the layer.
  void multiply_for_input(int64_t first_token, int64_t tokens) const {
    const bool in_float = scratch_.gradient.dtype() == DType::kF32;
    const int64_t depth =
        in_float && !products_.allows_tf32() ? kFloatSumClasses : problem_.classes;
    in_parts(tokens, scratch_.tokens_per_product(), [&](int64_t row, int64_t rows) {
      const Matrix sums = scratch_.input_sums.row_range(0, rows);
      in_blocks(problem_.classes, [&](int64_t first_class, const Matrix& block) {
        const Matrix gradient = block.row_range(row, rows);
        const Matrix weight = problem_.weight.row_range(first_class, block.columns);
        in_slabs_of(weight, scratch_.student, [&](int64_t offset, const Matrix& slab) {
          in_parts(slab.rows, depth, [&](int64_t k, int64_t count) {
            multiply(gradient.column_range(offset + k, count), slab.row_range(k, count), sums,
                     first_class + offset + k != 0, factors_at(row));
          });
        });
      });
      scatter(call_, problem_, sums, first_token + row, problem_.grad_input);
    });
  }

  // This must come second, since it overwrites the blocks that lie in the weight's gradient.
  void multiply_for_layer(int64_t first_token, int64_t tokens) const {
    const Matrix& weight_sums = scratch_.weight_sums;
    const bool direct = weight_sums.is_empty();
    const bool is_last = first_token + tokens == problem_.tokens.count;
    const int64_t most = direct ? problem_.classes : weight_sums.rows;
    in_blocks(most, [&](int64_t first, const Matrix& block) {
      const Matrix output = problem_.grad_weight.row_range(first, block.columns);
      const Matrix sums = direct ? output : weight_sums.row_range(first % most, block.columns);
      in_parts(tokens, scratch_.tokens_per_product(), [&](int64_t row, int64_t rows) {
        const Matrix gradient = block.row_range(row, rows);
        const bool adds = first_token + row != 0;
        multiply(gradient.transposed(), scratch_.student.inputs.row_range(row, rows), sums, adds,
                 factors_at(row));
        multiply(scratch_.ones.column_range(0, rows), gradient,
                 scratch_.bias_sums.column_range(first, block.columns), adds, factors_at(row));
      });
      if (!direct && is_last) copy(call_, sums, output);
    });
  }

  const Call& call_;
  const Problem& problem_;
  const Scratch& scratch_;
  const Products products_;
};

template <Problem::Kind kKind, bool kBackward>
void run(Call& call) {
  const Problem problem = read_problem(call, kKind, kBackward);
  const Scratch scratch = reserve_scratch(call, problem);
  if (!call.is_dry_run()) Head(call, problem, scratch).run();
}

template <Problem::Kind kKind>
void add(Kernels& kernels, const char* forward, const char* backward) {
  const auto dtypes = {OAR_F64, OAR_F32, OAR_F16, OAR_BF16};
  kernels.add(forward, OAR_LOOP_STRIDED, run<kKind, false>, dtypes, true);
  kernels.add(backward, OAR_LOOP_STRIDED, run<kKind, true>, dtypes, true);
}

}  // namespace
}  // namespace head

void add_head(Kernels& kernels) {
  using Kind = head::Problem::Kind;
  head::add<Kind::kCrossEntropy>(kernels, "linear_cross_entropy", "linear_cross_entropy_grad");
  head::add<Kind::kScores>(kernels, "token_scores", "token_scores_grad");
  head::add<Kind::kStatistics>(kernels, "token_statistics", "token_statistics_grad");
  head::add<Kind::kKlDiv>(kernels, "linear_kl_div_v2", "linear_kl_div_grad_v2");
}

}  // namespace oar::cuda
