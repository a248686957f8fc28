set(sources
  buffers.cc
  check_declared.cc
  check_glue.cc
  fusion.cc
  gradients.cc
  graph.cc
  lowering/activations.cc
  lowering/call.cc
  lowering/cross_entropy.cc
  lowering/ctc.cc
  lowering/divergence.cc
  lowering/elementary.cc
  lowering/elementwise_losses.cc
  lowering/head.cc
  lowering/lowering.cc
  lowering/primitives.cc
  lowering/ranking_losses.cc
  lowering/shards.cc
  lowering/softmax.cc
  narrowing.cc
  openvino.cc
  options.cc
  passes.cc
  program.cc
  runner.cc
  text.cc
  type.cc
  ../api/graph.cc)
target_sources(oarlock_core PRIVATE ${sources})
# These files only build and walk graphs, and the kernels do the heavy work, so optimising beyond
# -O1 would only slow the build.
set_source_files_properties(${sources} TARGET_DIRECTORY oarlock_core PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(openvino.cc TARGET_DIRECTORY oarlock_core
  PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/plugins)
