# What both the real back end and the emulated one, in tests/cuda, are made of.
set(OARLOCK_CUDA_SOURCES
  call.cc
  copy.cu
  fault.cu
  head/differentiate.cu
  head/head.cc
  head/measure.cu
  head/move.cu
  head/problem.cc
  head/products.cc
  head/score.cu
  head/scratch.cc
  head/totals.cu
  memory.cc
  plugin.cc
  runtime.cc
  vendor/cudnn_softmax.cc)
list(TRANSFORM OARLOCK_CUDA_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
