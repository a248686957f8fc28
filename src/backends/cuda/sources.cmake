# What both the real back end and the emulated one, in tests/cuda, are made of.
set(OARLOCK_CUDA_SOURCES
  call.cc
  copy.cu
  fault.cu
  memory.cc
  plugin.cc
  runtime.cc)
list(TRANSFORM OARLOCK_CUDA_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
