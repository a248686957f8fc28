// Operand numbers of the cross-entropy ops, for kernels.
#pragma once

namespace oar::cross_entropy {

struct Forward {
  enum { kLogits, kTarget, kWeight, kDivisor, kLoss, kSoftmax, kStats, kGradLogits };
};

// cross_entropy_grad_from_softmax has the softmax at kLogits, and no kGradTarget.
struct Backward {
  enum {
    kUpstream,
    kLogits,
    kTarget,
    kWeight,
    kDivisor,
    kStats,
    kSoftmaxUpstream,
    kGradLogits,
    kGradTarget
  };
};

}  // namespace oar::cross_entropy
