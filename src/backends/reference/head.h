// The parts of the head's ops. Each op and its _grad op are one definition, which writes whichever
// outputs the call has.
#pragma once

#include "backends/reference/call.h"
#include "backends/reference/distribution.h"

namespace oar::reference {

using Matrix = std::vector<Row>;

// A linear layer over the call's tokens, by the names of its operands.
class Linear {
 public:
  Linear(const Call& call, std::string_view input, std::string_view weight, std::string_view bias);
  explicit Linear(const Call& call) : Linear(call, "input", "linear_weight", "linear_bias") {}

  Row input(int64_t token) const { return call_.get_row(input_, token); }
  const Matrix& weight() const { return weight_; }
  const Row& bias() const { return bias_; }
  int64_t width() const { return call_.columns(input_); }
  Row logits(int64_t token) const;

 private:
  const Call& call_;
  int input_;
  Matrix weight_;
  Row bias_;
};

bool wants_gradients(const Call& call);

// A token's element of an input.
Real get_or(const Call& call, std::string_view name, int64_t token, Real if_absent);

// The gradient of the op's loss, for this token. A forward op's is 1.
Real loss_upstream(const Call& call, int64_t token);

// token_scores_grad's two upstream gradients, in the form that CrossEntropy::gradient takes.
struct ScoreUpstreams {
  ScoreUpstreams(const Call& call, int64_t token, const Distribution& distribution);

  Real loss;  // the loss is -logprob
  Real entropy;
  // The entropy's upstream times -log p. The derivative of -p log p also has a constant term, which
  // is left out because a softmax's gradient ignores constants.
  Row softmax;
};

}  // namespace oar::reference
