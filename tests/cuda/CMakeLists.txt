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

add_executable(oarlock_cuda_head_tests head_test.cc)
target_compile_definitions(oarlock_cuda_head_tests PRIVATE
  OAR_EMULATED_PLUGIN="$<TARGET_FILE:oarlock_device_cuda_emulated>")
target_compile_options(oarlock_cuda_head_tests PRIVATE -O0)
target_link_libraries(oarlock_cuda_head_tests PRIVATE
  oarlock_conformance oarlock_core GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(oarlock_cuda_head_tests oarlock_device_cuda_emulated)
add_test(NAME cuda_head COMMAND oarlock_cuda_head_tests --gtest_brief=1)
add_test(NAME cuda_head_storage
  COMMAND oarlock_tests --gtest_brief=1 --gtest_filter=*AnyAddress/cuda_emulated_oarlock)
set_tests_properties(cuda_head_storage PROPERTIES
  ENVIRONMENT OARLOCK_PLUGINS=$<TARGET_FILE:oarlock_device_cuda_emulated>)

if(TARGET oarlock_device_cuda)
  find_package(CUDAToolkit QUIET)
endif()
if(TARGET CUDA::cublas)
  add_executable(oarlock_vendor_tests vendor_test.cc
    ${PROJECT_SOURCE_DIR}/src/backends/cuda/vendor/library.cc)
  target_include_directories(oarlock_vendor_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(oarlock_vendor_tests PRIVATE -O0 -Wno-unknown-pragmas)
  target_link_libraries(oarlock_vendor_tests PRIVATE
    oarlock::plugin CUDA::cublas GTest::gtest_main ${CMAKE_DL_LIBS})
  add_test(NAME cuda_vendor COMMAND oarlock_vendor_tests --gtest_brief=1)
endif()
