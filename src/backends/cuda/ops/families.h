// Each family of ops adds its kernels to the default provider.
#pragma once

#include "backends/cuda/runtime/call.h"

namespace oar::cuda {

void add_head(Kernels& kernels);
void add_activations(Kernels& kernels);
void add_prelu_grad(Kernels& kernels);
void add_elementwise_losses(Kernels& kernels);
void add_softmax(Kernels& kernels);
void add_cross_entropy(Kernels& kernels);
void add_class_losses(Kernels& kernels);
void add_ctc(Kernels& kernels);
void add_ranking_losses(Kernels& kernels);
void add_shards(Kernels& kernels);
void add_top_k(Kernels& kernels);
void add_sample(Kernels& kernels);
void add_scale_gradient(Kernels& kernels);

}  // namespace oar::cuda
