# What to build. pip builds for the machine that it runs on, so that installing is quick. Any other
# build, and a released wheel, is for every machine.
set(for_this_machine OFF)
if(SKBUILD AND NOT CMAKE_CROSSCOMPILING)
  set(for_this_machine ON)
endif()

set(OARLOCK_CUDA AUTO CACHE STRING
  "Build the CUDA back end: ON, OFF, or AUTO for where there is nvcc and, under pip, a GPU")
if(OARLOCK_CUDA STREQUAL "AUTO" AND NOT on_linux)
  set(OARLOCK_CUDA OFF)  # its plug-in has not been ported
endif()
# OARLOCK_GPUS has the architectures of this machine's GPUs, if the build is for those alone.
if(for_this_machine AND OARLOCK_CUDA STREQUAL "AUTO"
    AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    RESULT_VARIABLE no_gpu OUTPUT_VARIABLE capabilities ERROR_QUIET)
  string(REPLACE "." "" capabilities "${capabilities}")
  string(REGEX MATCHALL "[0-9]+" OARLOCK_GPUS "${capabilities}")
  if(no_gpu OR NOT OARLOCK_GPUS)
    set(OARLOCK_CUDA OFF)
  endif()
endif()

set(cpu_targets all)
if(for_this_machine)
  set(cpu_targets native)
endif()
set(OARLOCK_CPU_TARGETS ${cpu_targets} CACHE STRING
  "The cpu kernels' instruction sets: all, or native for those that this machine needs")
if(NOT OARLOCK_CPU_TARGETS MATCHES "^(all|native)$")
  message(FATAL_ERROR "OARLOCK_CPU_TARGETS: expected all or native, got ${OARLOCK_CPU_TARGETS}")
endif()

# Sets `result` to the definitions with which src/backends/cpu/simd/targets.h builds those.
# An AVX-512 machine gets AVX2 as well, since an image or a cluster's shared environment often moves
# to a processor that has only that.
function(oarlock_cpu_target_definitions result)
  set(${result} "" PARENT_SCOPE)
  if(OARLOCK_CPU_TARGETS STREQUAL "all")
    return()
  endif()
  # This asks the library's own test of the processor, so the two cannot disagree.
  try_run(features built ${CMAKE_CURRENT_BINARY_DIR}/cpu_probe
    SOURCES ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cpu_probe.cc ${PROJECT_SOURCE_DIR}/src/platform/cpu_features.cc
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${PROJECT_SOURCE_DIR}/src
    COMPILE_OUTPUT_VARIABLE errors RUN_OUTPUT_VARIABLE best)
  if(NOT built)
    message(FATAL_ERROR "Oarlock needs a C++20 compiler, and this one failed:\n${errors}")
  elseif(best STREQUAL "avx512")
    set(${result} OAR_AVX2_BASELINE PARENT_SCOPE)
  elseif(best STREQUAL "avx2")
    set(${result} OAR_AVX2_BASELINE OAR_X86_TARGETS=HWY_AVX2 PARENT_SCOPE)
  else()
    set(${result} OAR_X86_TARGETS=0 PARENT_SCOPE)
  endif()
endfunction()
