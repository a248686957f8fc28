#include "backends/cuda/head/problem.h"

#include <vector>

#include "ops/head.h"

namespace oar::cuda::head {
namespace {

constexpr int64_t kDefaultScratchBytes = int64_t{1} << 30;
constexpr int64_t kLargestSize = INT32_MAX - 1023;  // with room to pad a row

class Reader {
 public:
  Reader(const Call& call, Problem& problem)
      : call_(call), p_(problem), token_rank_(call.tensor(call.raw.primary).ndim - 1) {}

  void cross_entropy(bool backward) {
    const auto& options = call_.options<oar_linear_cross_entropy_options>();
    labelled_options(options);
    p_.reduction = options.reduction;
    p_.smoothing = options.label_smoothing;
    p_.z_loss = options.z_loss;
    p_.fixed_divisor = options.divisor;
    const auto read = [&]<class Operands>(Operands operands) {
      labelled(operands, backward);
      p_.class_weights = by_class(Operands::kWeight);
      p_.divisor = call_.view(Operands::kDivisor);
      gradients(operands);
    };
    using namespace linear_cross_entropy;
    backward ? read(Backward{}) : read(Forward{});
    backward ? reducible(p_.upstream, Backward::kUpstream) : reducible(p_.loss, Forward::kLoss);
  }

  void scores(bool backward) {
    using namespace token_scores;
    labelled_options(call_.options<oar_token_scores_options>());
    if (backward) {
      labelled(Backward{}, true);
      by_token(p_.upstream, Backward::kUpstream);
      by_token(p_.entropy_upstream, Backward::kEntropyUpstream);
      gradients(Backward{});
    } else {
      labelled(Forward{}, false);
      by_token(p_.loss, Forward::kLogprob);
      by_token(p_.entropy, Forward::kEntropy);
      by_token(p_.argmax, Forward::kArgmax);
    }
  }

  void kl_div(bool backward) {
    const auto& options = call_.options<oar_linear_kl_div_options>();
    p_.scale = 1 / options.temperature;
    p_.reduction = options.reduction;
    p_.scratch_bytes = options.scratch_bytes;
    const auto read = [&]<class Operands>(Operands operands) {
      layer(operands);
      by_token(p_.teacher_input, Operands::kTeacherInput);
      p_.teacher_weight = by_class(Operands::kTeacherWeight);
      by_token(p_.top_logprobs, Operands::kTeacherLogprobs);
      by_token(p_.top_indices, p_.class_operand = Operands::kTeacherIndices);
      if (p_.top_indices) p_.top_k = call_.tensor(Operands::kTeacherIndices).shape[token_rank_];
      by_token(p_.mask, Operands::kMask);
      gradients(operands);
    };
    using namespace linear_kl_div;
    backward ? read(Backward{}) : read(Forward{});
    backward ? reducible(p_.upstream, Backward::kUpstream) : reducible(p_.loss, Forward::kLoss);
  }

  // Merges the tokens' dimensions where every operand allows.
  void plan_tokens() const {
    const int64_t* shape = call_.tensor(call_.raw.primary).shape;
    Loop& loop = p_.tokens = {0, {1, 1, 1, 1}, 1, 1};
    for (int d = 0; d < token_rank_; ++d) loop.count *= shape[d];
    for (int d = token_rank_ - 1; d >= 0 && loop.count > 0; --d) {
      if (shape[d] == 1) continue;
      if (!continues_loop(d)) {
        if (loop.rank == kMaxRank) {
          throw Error(OAR_UNSUPPORTED, "expected tokens whose dimensions merge into four");
        }
        for (const auto& [view, strides] : by_token_) view->strides[loop.rank] = strides[d];
        ++loop.rank;
      }
      loop.sizes[loop.rank - 1] *= shape[d];
    }
  }

 private:
  template <class Options>
  void labelled_options(const Options& options) {
    p_.ignore_index = options.ignore_index;
    p_.scale = options.logit_scale;
    p_.softcap = options.softcap;
    p_.scratch_bytes = options.scratch_bytes;
  }

  template <class Operands>
  void layer(Operands /*operands*/) {
    by_token(p_.input, Operands::kInput);
    p_.weight = by_class(Operands::kLinearWeight);
  }

  template <class Operands>
  void labelled(Operands operands, bool backward) {
    layer(operands);
    by_token(p_.labels, p_.class_operand = Operands::kTarget);
    p_.bias = by_class(Operands::kLinearBias);
    if (!call_.has(Operands::kStats)) return;
    View& stats = backward ? p_.saved_stats : p_.stats;
    const int64_t* strides = call_.tensor(Operands::kStats).strides;
    stats = call_.view(Operands::kStats);
    stats.axis_stride = strides[0];
    by_token_.emplace_back(&stats, strides + 1);
  }

  template <class Operands>
  void gradients(Operands /*operands*/) {
    by_token(p_.grad_input, Operands::kGradInput);
    p_.grad_weight = by_class(Operands::kGradLinearWeight);
    if constexpr (requires { Operands::kGradLinearBias; }) {
      p_.grad_bias = by_class(Operands::kGradLinearBias);
    }
  }

  void by_token(View& view, int operand) {
    if (!call_.has(operand)) return;
    const oar_tensor& tensor = call_.tensor(operand);
    view = call_.view(operand);
    if (tensor.ndim > token_rank_) view.axis_stride = tensor.strides[token_rank_];
    by_token_.emplace_back(&view, tensor.strides);
  }

  // A reduced one is the same element for every token.
  void reducible(View& view, int operand) {
    view = call_.view(operand);
    if (p_.reduction == OAR_REDUCTION_NONE) by_token(view, operand);
  }

  Matrix by_class(int operand) const {
    if (!call_.has(operand)) return {};
    const oar_tensor& tensor = call_.tensor(operand);
    const bool is_vector = tensor.ndim == 1;
    return {address_of(tensor), call_.dtype(operand),
            tensor.shape[0],    is_vector ? 1 : tensor.shape[1],
            tensor.strides[0],  is_vector ? 1 : tensor.strides[1]};
  }

  bool continues_loop(int dimension) const {
    const int last = p_.tokens.rank - 1;
    if (last < 0) return false;
    for (const auto& [view, strides] : by_token_) {
      if (strides[dimension] != view->strides[last] * p_.tokens.sizes[last]) return false;
    }
    return true;
  }

  const Call& call_;
  Problem& p_;
  int token_rank_;
  std::vector<std::pair<View*, const int64_t*>> by_token_;  // with the strides of the tokens
};

}  // namespace

Problem read_problem(const Call& call, Problem::Kind kind, bool backward) {
  Problem problem = {};
  problem.kind = kind;
  problem.compute = call.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  Reader reader(call, problem);
  switch (kind) {
    case Problem::Kind::kCrossEntropy: reader.cross_entropy(backward); break;
    case Problem::Kind::kScores: reader.scores(backward); break;
    case Problem::Kind::kKlDiv: reader.kl_div(backward); break;
  }
  reader.plan_tokens();
  problem.classes = problem.weight.rows;
  if (problem.scratch_bytes == 0) problem.scratch_bytes = kDefaultScratchBytes;
  const int64_t largest =
      greater(problem.classes, greater(problem.weight.columns, problem.teacher_weight.columns));
  if (largest > kLargestSize) {
    throw Error(OAR_UNSUPPORTED, "expected classes and a width of at most " +
                                     std::to_string(kLargestSize) + ", got " +
                                     std::to_string(largest));
  }
  return problem;
}

}  // namespace oar::cuda::head
