target_sources(oarlock_core PRIVATE
  activations.cc
  backend.cc
  call.cc
  cross_entropy.cc
  distribution.cc
  head.cc
  pointwise_losses.cc
  rectifiers.cc
  softmax.cc)
