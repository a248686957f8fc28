# Not part of liboarlock. Whoever links this also links oarlock_core, whose objects it calls.
add_library(oarlock_conformance STATIC
  activation_bounds.cc
  bounds.cc
  buffer.cc
  cases.cc
  class_loss_bounds.cc
  conformance.cc
  cross_entropy_bounds.cc
  draw.cc
  head_bounds.cc
  head_values.cc
  loss_bounds.cc
  loss_values.cc
  pointwise_bounds.cc
  problem.cc
  shard_bounds.cc
  shard_values.cc
  softmax_bounds.cc
  staging.cc
  trial.cc
  values.cc)
target_include_directories(oarlock_conformance PUBLIC
  $<TARGET_PROPERTY:oarlock_core,INTERFACE_INCLUDE_DIRECTORIES>)
