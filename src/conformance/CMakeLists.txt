# Not part of liboarlock. Whoever links this also links oarlock_core, whose objects it calls.
add_library(oarlock_conformance STATIC
  bounds/activation_bounds.cc
  bounds/bounds.cc
  bounds/class_loss_bounds.cc
  bounds/cross_entropy_bounds.cc
  bounds/ctc_bounds.cc
  bounds/decoding_bounds.cc
  bounds/divergence_bounds.cc
  bounds/head_bounds.cc
  bounds/loss_bounds.cc
  bounds/pointwise_bounds.cc
  bounds/ranking_loss_bounds.cc
  bounds/shard_bounds.cc
  bounds/softmax_bounds.cc
  bounds/statistics_bounds.cc
  bounds/vendor_bounds.cc
  conformance.cc
  inputs/cases.cc
  inputs/ctc_values.cc
  inputs/draw.cc
  inputs/head_values.cc
  inputs/loss_values.cc
  inputs/ranking_values.cc
  inputs/shard_values.cc
  inputs/values.cc
  runner/buffer.cc
  runner/problem.cc
  runner/staging.cc
  runner/trial.cc)
target_include_directories(oarlock_conformance PUBLIC
  $<TARGET_PROPERTY:oarlock_core,INTERFACE_INCLUDE_DIRECTORIES>)
