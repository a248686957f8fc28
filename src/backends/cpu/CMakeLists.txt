if(NOT OARLOCK_CPU)
  if(OARLOCK_DEVELOPER)
    message(FATAL_ERROR "OARLOCK_DEVELOPER needs OARLOCK_CPU: its tests run on the cpu back end.")
  endif()
  target_sources(oarlock_core PRIVATE absent.cc)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/highway.cmake)

set(sources
  backend.cc
  decoding/selection.cc
  glue.cc
  head/algorithm.cc
  head/distillation.cc
  head/few_classes.cc
  head/kernels.cc
  head/objectives.cc
  head/rounder.cc
  head/sampler.cc
  head/scores.cc
  head/scratch.cc
  head/sparse.cc
  map/blocks.cc
  map/map.cc
  matmul/choice.cc
  matmul/host_tiles.cc
  matmul/kernels.cc
  matmul/matmul.cc
  matmul/pairs.cc
  ops/activations.cc
  ops/class_losses.cc
  ops/cross_entropy.cc
  ops/ctc.cc
  ops/embedding_losses.cc
  ops/multilabel_margin.cc
  ops/pointwise_losses.cc
  ops/sample.cc
  ops/scale_gradient.cc
  ops/shards.cc
  ops/softmax.cc
  ops/top_k.cc
  prepared/balance.cc
  prepared/candidates.cc
  prepared/dense.cc
  prepared/kernels.cc
  prepared/scorer.cc
  prepared/screen.cc
  rows/parts.cc
  rows/row_order.cc
  rows/shard_merge.cc
  rows/tiling.cc
  simd/transfer.cc
  tasks.cc)
target_sources(oarlock_core PRIVATE ${sources})
# On x86, GCC interleaves independent vectors only when asked. It makes exp and log 10 to 20% faster.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(${sources} TARGET_DIRECTORY oarlock_core
    PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  # The products' kernels need every register, so they spill if their loads are moved up.
  set_source_files_properties(matmul/kernels.cc TARGET_DIRECTORY oarlock_core
    PROPERTIES COMPILE_OPTIONS "-fno-schedule-insns")
endif()
# Highway's headers are enough, so nothing needs its library to link or to run.
target_include_directories(oarlock_core SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
oarlock_cpu_target_definitions(definitions)
target_compile_definitions(oarlock_core PUBLIC ${definitions})
