# The CUDA back end's own sources, compiled for the CPU as the device "cuda-emulated".
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "Not Linux on x86-64: the CUDA emulator is left out")
  return()
endif()

add_library(oarlock_emulator OBJECT
  emulator/cublas.cc
  emulator/cudnn.cc
  emulator/fibre.cc
  emulator/grid.cc
  emulator/numbers.cc
  emulator/runtime.cc
  emulator/sanitizer_hooks.cc
  emulator/vendor.cc)
target_include_directories(oarlock_emulator PUBLIC emulator/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(oarlock_emulator PUBLIC OAR_CUDA_EMULATED)
target_compile_options(oarlock_emulator PUBLIC -O1 -Wno-unknown-pragmas)
target_link_libraries(oarlock_emulator PUBLIC oarlock::plugin)

# Kernels call the sanitiser for each access, and leave the stack's shadow alone: see
# emulator/sanitizer_hooks.cc. That also compiles much faster than checks in line.
set(kernel_options -ffp-contract=off -fno-strict-aliasing)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND kernel_options -fsanitize=kernel-address -fno-sanitize-recover=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
endif()

include(${PROJECT_SOURCE_DIR}/src/backends/cuda/sources.cmake)
add_library(oarlock_device_cuda_emulated MODULE ${OARLOCK_CUDA_SOURCES})
oarlock_place_plugin(oarlock_device_cuda_emulated TEST_ONLY)
set_target_properties(oarlock_device_cuda_emulated PROPERTIES
  OUTPUT_NAME oarlock_device_cuda-emulated)
set_source_files_properties(${OARLOCK_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
target_compile_options(oarlock_device_cuda_emulated PRIVATE ${kernel_options})
target_link_libraries(oarlock_device_cuda_emulated PRIVATE oarlock_emulator)
target_link_options(oarlock_device_cuda_emulated PRIVATE LINKER:--no-undefined)
