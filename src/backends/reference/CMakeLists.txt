target_sources(oarlock_core PRIVATE
  activations.cc
  backend.cc
  call.cc
  class_losses.cc
  cross_entropy.cc
  ctc.cc
  decoding.cc
  distillation.cc
  distribution.cc
  glue.cc
  head.cc
  loss_terms.cc
  pointwise_losses.cc
  rectifiers.cc
  shards.cc
  softmax.cc
  statistics.cc)
