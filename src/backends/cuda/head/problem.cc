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

  template <class Options, class Forward, class Backward>
  void scores(bool backward) {
    labelled_options(call_.options<Options>());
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

  void statistics(bool backward) {
    using namespace token_statistics;
    scores<oar_token_statistics_options, Forward, Backward>(backward);
    const auto read = [&]<class Operands>(Operands /*operands*/) {
      p_.candidate_count = list(p_.candidates, p_.candidates_operand = Operands::kCandidates);
      p_.support_count = list(p_.support, p_.support_operand = Operands::kSupport);
    };
    if (backward) {
      read(Backward{});
      by_token(p_.mean_upstream, Backward::kMeanLogitUpstream);
      by_token(p_.squares_upstream, Backward::kLogSumSqProbsUpstream);
      by_token(p_.candidates_upstream, Backward::kCandidateLogprobsUpstream);
    } else {
      read(Forward{});
      by_token(p_.mean_logit, Forward::kMeanLogit);
      by_token(p_.log_sum_squares, Forward::kLogSumSqProbs);
      by_token(p_.candidate_logprobs, Forward::kCandidateLogprobs);
    }
  }

  void kl_div(bool backward) {
    const auto& options = call_.options<oar_linear_kl_div_options>();
    p_.scale = options.logit_scale / options.temperature;
    p_.softcap = options.softcap / options.temperature;
    p_.teacher_scale = options.teacher_logit_scale / options.temperature;
    p_.teacher_softcap = options.teacher_softcap / options.temperature;
    p_.beta = options.beta;
    p_.reduction = options.reduction;
    p_.scratch_bytes = options.scratch_bytes;
    const auto read = [&]<class Operands>(Operands operands) {
      layer(operands);
      by_token(p_.teacher_input, Operands::kTeacherInput);
      p_.teacher_weight = by_class(Operands::kTeacherWeight);
      by_token(p_.top_logprobs, Operands::kTeacherLogprobs);
      p_.teacher_bias = by_class(Operands::kTeacherBias);
      p_.top_k = list(p_.top_indices, p_.class_operand = Operands::kTeacherIndices);
      by_token(p_.mask, Operands::kMask);
      gradients(operands);
    };
    using namespace linear_kl_div;
    backward ? read(Backward{}) : read(Forward{});
    backward ? reducible(p_.upstream, Backward::kUpstream) : reducible(p_.loss, Forward::kLoss);
    backward ? by_token(p_.entropy_upstream, Backward::kEntropyUpstream)
             : by_token(p_.entropy, Forward::kEntropy);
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
    p_.bias = by_class(Operands::kLinearBias);
  }

  template <class Operands>
  void labelled(Operands operands, bool backward) {
    layer(operands);
    by_token(p_.labels, p_.class_operand = Operands::kTarget);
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
    p_.grad_bias = by_class(Operands::kGradLinearBias);
  }

  void by_token(View& view, int operand) {
    if (!call_.has(operand)) return;
    const oar_tensor& tensor = call_.tensor(operand);
    view = call_.view(operand);
    if (tensor.ndim > token_rank_) view.axis_stride = tensor.strides[token_rank_];
    by_token_.emplace_back(&view, tensor.strides);
  }

  // Reads a list of classes for each token, and returns its length.
  int64_t list(View& view, int operand) {
    by_token(view, operand);
    return view ? call_.tensor(operand).shape[token_rank_] : 0;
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
    case Problem::Kind::kScores:
      reader.scores<oar_token_scores_options, token_scores::Forward, token_scores::Backward>(
          backward);
      break;
    case Problem::Kind::kStatistics: reader.statistics(backward); break;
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
