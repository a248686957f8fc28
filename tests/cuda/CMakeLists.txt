if(TARGET oarlock_device_cuda)
  add_test(NAME cuda_no_spills COMMAND ${CMAKE_COMMAND}
    "-DOBJECTS=$<TARGET_OBJECTS:oarlock_device_cuda>" -P ${CMAKE_CURRENT_SOURCE_DIR}/no_spills.cmake)
endif()

# The CUDA back end's own sources, compiled for the CPU as the device "cuda-emulated".
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "Not Linux on x86-64: the CUDA emulator is left out")
  return()
endif()

add_library(oarlock_emulator OBJECT
  emulator/fibre.cc
  emulator/grid.cc
  emulator/numbers.cc
  emulator/runtime.cc)
target_include_directories(oarlock_emulator PUBLIC emulator/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(oarlock_emulator PUBLIC OAR_CUDA_EMULATED)
target_compile_options(oarlock_emulator PUBLIC -O1 -Wno-unknown-pragmas)
target_link_libraries(oarlock_emulator PUBLIC oarlock::plugin)

add_library(oarlock_emulator_stand_ins OBJECT
  emulator/cublas.cc
  emulator/cudnn.cc
  emulator/driver.cc
  emulator/sanitizer_hooks.cc
  emulator/vendor.cc)
target_link_libraries(oarlock_emulator_stand_ins PRIVATE oarlock_emulator)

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
target_link_libraries(oarlock_device_cuda_emulated PRIVATE
  oarlock_emulator oarlock_emulator_stand_ins)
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

add_executable(oarlock_cuda_machine_tests cudnn_test.cc machine_test.cc tf32_test.cc)
target_include_directories(oarlock_cuda_machine_tests PRIVATE emulator/include)
target_compile_definitions(oarlock_cuda_machine_tests PRIVATE
  OAR_EMULATED_PLUGIN="$<TARGET_FILE:oarlock_device_cuda_emulated>")
target_compile_options(oarlock_cuda_machine_tests PRIVATE -O0)
target_link_libraries(oarlock_cuda_machine_tests PRIVATE
  oarlock_conformance oarlock_core GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(oarlock_cuda_machine_tests oarlock_device_cuda_emulated)
add_test(NAME cuda_machines COMMAND oarlock_cuda_machine_tests --gtest_brief=1)

if(TARGET oarlock_device_cuda)
  find_package(CUDAToolkit QUIET)
endif()
if(TARGET CUDA::cublas)
  add_executable(oarlock_vendor_tests vendor_test.cc
    ${PROJECT_SOURCE_DIR}/src/backends/cuda/vendor/library.cc)
  target_include_directories(oarlock_vendor_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(oarlock_vendor_tests PRIVATE -O0 -Wno-unknown-pragmas)
  # The libraries are found but not linked, so that a test can load another version first.
  target_include_directories(oarlock_vendor_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(oarlock_vendor_tests PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
  target_link_libraries(oarlock_vendor_tests PRIVATE
    oarlock::plugin GTest::gtest_main ${CMAKE_DL_LIBS})
  # An empty library with the name of the cuBLAS that this toolkit lacks.
  file(CONFIGURE OUTPUT other_cublas.c CONTENT "int not_cublas;\n")
  add_library(oarlock_other_cublas SHARED ${CMAKE_CURRENT_BINARY_DIR}/other_cublas.c)
  set_target_properties(oarlock_other_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 12)
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    set_target_properties(oarlock_other_cublas PROPERTIES SOVERSION 13)
  endif()
  target_compile_definitions(oarlock_vendor_tests PRIVATE
    OAR_OTHER_CUBLAS="$<TARGET_FILE:oarlock_other_cublas>")
  add_dependencies(oarlock_vendor_tests oarlock_other_cublas)
  add_test(NAME cuda_vendor COMMAND oarlock_vendor_tests --gtest_brief=1)
endif()

set(plugin $<TARGET_FILE:oarlock_device_cuda_emulated>)
add_executable(oarlock_cuda_tests launch_test.cc)
target_include_directories(oarlock_cuda_tests PRIVATE emulator/include)
target_compile_definitions(oarlock_cuda_tests PRIVATE OAR_EMULATED_PLUGIN="${plugin}")
target_link_libraries(oarlock_cuda_tests PRIVATE oarlock_test_support oarlock_core ${CMAKE_DL_LIBS})
add_dependencies(oarlock_cuda_tests oarlock_device_cuda_emulated)

# The sanitiser is loaded into ordinary executables, so only the kernels pay for it.
set(environment OARLOCK_PLUGINS=${plugin})
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
  OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND IS_ABSOLUTE ${sanitizer})
  list(APPEND environment LD_PRELOAD=${sanitizer}
    ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=1:allocator_may_return_null=1)

  add_executable(oarlock_emulator_tests emulator_test.cc)
  target_compile_options(oarlock_emulator_tests PRIVATE ${kernel_options})
  target_link_options(oarlock_emulator_tests PRIVATE -fsanitize=address)
  target_link_libraries(oarlock_emulator_tests PRIVATE oarlock_emulator GTest::gtest_main)
  add_test(NAME cuda_emulator COMMAND oarlock_emulator_tests --gtest_brief=1)
  set_tests_properties(cuda_emulator PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  target_compile_definitions(oarlock_cuda_tests PRIVATE OAR_SANITIZED)
else()
  message(STATUS "No GCC with libasan: the emulated CUDA kernels run without the sanitiser")
endif()

function(add_emulated_test name executable filter shards)
  math(EXPR last "${shards} - 1")
  foreach(shard RANGE ${last})
    add_test(NAME ${name}_${shard} COMMAND ${executable} --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(${name}_${shard} PROPERTIES
      ENVIRONMENT "${environment};GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

set(device cuda_emulated_oarlock)
add_emulated_test(cuda_launch oarlock_cuda_tests -*MoreElementsThan* 1)
add_emulated_test(cuda_long_sum oarlock_cuda_tests *MoreElementsThan* 1)
set_tests_properties(cuda_long_sum_0 PROPERTIES LABELS full)
add_emulated_test(cuda_semantics oarlock_tests *Semantics*/${device}* 1)
add_emulated_test(cuda_repeatability oarlock_tests
  *Repeatability*/${device}*:-*AcrossExecutors* 1)
set_tests_properties(cuda_repeatability_0 PROPERTIES LABELS full)
add_emulated_test(cuda_conformance oarlock_tests *Conformance*/${device}* 4)
foreach(shard RANGE 3)
  set_tests_properties(cuda_conformance_${shard} PROPERTIES LABELS full)
endforeach()
# Every op and dtype, and each case's outline in one of the dtypes.
list(APPEND environment OARLOCK_TEST_ONE_IN=4)
add_emulated_test(cuda_conformance_sample oarlock_tests *Conformance*/${device}* 2)
