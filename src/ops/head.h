// Operand numbers of the language-model head's ops, for kernels.
#pragma once

namespace oar::linear_cross_entropy {

struct Forward {
  enum {
    kInput,
    kLinearWeight,
    kTarget,
    kLinearBias,
    kWeight,
    kDivisor,
    kLoss,
    kStats,
    kGradInput,
    kGradLinearWeight,
    kGradLinearBias
  };
};

struct Backward {
  enum {
    kUpstream,
    kInput,
    kLinearWeight,
    kTarget,
    kLinearBias,
    kWeight,
    kDivisor,
    kStats,
    kGradInput,
    kGradLinearWeight,
    kGradLinearBias
  };
};

}  // namespace oar::linear_cross_entropy

namespace oar::token_scores {

struct Forward {
  enum { kInput, kLinearWeight, kTarget, kLinearBias, kLogprob, kEntropy, kArgmax, kStats };
};

struct Backward {
  enum {
    kUpstream,
    kInput,
    kLinearWeight,
    kTarget,
    kLinearBias,
    kStats,
    kEntropyUpstream,
    kGradInput,
    kGradLinearWeight,
    kGradLinearBias
  };
};

}  // namespace oar::token_scores

namespace oar::linear_kl_div {

struct Forward {
  enum {
    kInput,
    kLinearWeight,
    kTeacherInput,
    kTeacherWeight,
    kTeacherLogprobs,
    kTeacherIndices,
    kMask,
    kLoss,
    kGradInput,
    kGradLinearWeight
  };
};

struct Backward {
  enum {
    kUpstream,
    kInput,
    kLinearWeight,
    kTeacherInput,
    kTeacherWeight,
    kTeacherLogprobs,
    kTeacherIndices,
    kMask,
    kGradInput,
    kGradLinearWeight
  };
};

}  // namespace oar::linear_kl_div
