set(OARLOCK_GTEST_SOURCE "" CACHE PATH "GoogleTest's source, for a processor that has no package")
if(OARLOCK_GTEST_SOURCE)
  set(BUILD_SHARED_LIBS OFF)  # a DLL of it would export a second C++ runtime
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${OARLOCK_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  foreach(library gtest gtest_main)
    target_compile_options(${library} PRIVATE -O0 -Wno-error)
    set_target_properties(${library} PROPERTIES CXX_VISIBILITY_PRESET default)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

add_library(oarlock_test_system STATIC cpp/system.cc)
target_include_directories(oarlock_test_system PUBLIC cpp
  $<TARGET_PROPERTY:oarlock_core,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(oarlock_test_system PRIVATE -O0)

add_library(oarlock_test_support OBJECT cpp/support.cc)
target_link_libraries(oarlock_test_support
  PUBLIC oarlock_test_system oarlock_conformance GTest::gtest_main)
# The time goes into the library, so optimising the tests would only slow the build.
target_compile_options(oarlock_test_support PUBLIC -O0)

add_executable(oarlock_tests
  cpp/activation_semantics_test.cc
  cpp/bad_input_test.cc
  cpp/base_test.cc
  cpp/buffer_cache_test.cc
  cpp/conformance_test.cc
  cpp/cpp_api_test.cc
  cpp/cross_entropy_semantics_test.cc
  cpp/declarations_test.cc
  cpp/finite_differences_test.cc
  cpp/guard_pages_test.cc
  cpp/head_semantics_test.cc
  cpp/head_storage_test.cc
  cpp/head_test.cc
  cpp/layout_test.cc
  cpp/loss_semantics_test.cc
  cpp/map_test.cc
  cpp/noise_test.cc
  cpp/platform_test.cc
  cpp/pointwise_semantics_test.cc
  cpp/prepared_head_test.cc
  cpp/repeatability_test.cc
  cpp/row_schedules_test.cc
  cpp/semantics.cc
  cpp/size_semantics_test.cc
  cpp/softmax_semantics_test.cc)
target_link_libraries(oarlock_tests PRIVATE oarlock_test_support oarlock_core)
target_include_directories(oarlock_tests SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)

set(run_tests oarlock_tests --gtest_brief=1)
set(head_tests On/Head.*:On/HeadStorage.*)
add_test(NAME unit COMMAND ${run_tests}
  --gtest_filter=-*Semantics*:*Conformance*:*Repeatability*:*RowSchedules*:GuardPages.*:${head_tests})
add_test(NAME head COMMAND ${run_tests} --gtest_filter=${head_tests})
add_test(NAME semantics COMMAND ${run_tests} --gtest_filter=*Semantics*)
add_test(NAME repeatability COMMAND ${run_tests} --gtest_filter=*Repeatability*)
add_test(NAME row_schedules COMMAND ${run_tests} --gtest_filter=*RowSchedules*)
foreach(shard RANGE 3)
  add_test(NAME conformance_${shard}
    COMMAND ${run_tests} --gtest_filter=*Conformance*:-*/reference_*)
  set_tests_properties(conformance_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()
# The reference against its own float64 results, which tests only how it loads and stores.
foreach(name conformance_of_reference conformance_of_reference_sample)
  add_test(NAME ${name} COMMAND ${run_tests} --gtest_filter=*Conformance*/reference_*)
endforeach()
set_tests_properties(conformance_of_reference PROPERTIES LABELS full)
set_tests_properties(conformance_of_reference_sample PROPERTIES ENVIRONMENT OARLOCK_TEST_ONE_IN=4)
add_test(NAME guard_pages COMMAND ${run_tests} --gtest_filter=GuardPages.*)

add_executable(oarlock_thread_tests cpp/concurrency_test.cc cpp/threads_test.cc)
target_link_libraries(oarlock_thread_tests PRIVATE oarlock_test_support oarlock_core)
add_test(NAME threads COMMAND oarlock_thread_tests --gtest_brief=1)

if(UNIX)
  add_executable(oarlock_stack_test cpp/small_stack_test.cc)
  target_link_libraries(oarlock_stack_test PRIVATE oarlock_test_support oarlock_core)
  add_test(NAME small_stack COMMAND oarlock_stack_test --gtest_brief=1)
endif()

add_executable(oarlock_processor_test cpp/processor_test.cc)
target_link_libraries(oarlock_processor_test PRIVATE oarlock_test_support oarlock_core)
add_test(NAME processor COMMAND oarlock_processor_test --gtest_brief=1)

add_executable(oarlock_matmul_test cpp/matmul_test.cc)
target_link_libraries(oarlock_matmul_test PRIVATE oarlock_core GTest::gtest_main)
target_include_directories(oarlock_matmul_test SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(oarlock_matmul_test PRIVATE -O0)
add_test(NAME matmul COMMAND oarlock_matmul_test --gtest_brief=1)

function(add_processor_test name model providers)
  add_test(NAME processor_${name} COMMAND ${OARLOCK_QEMU} -cpu ${model}
    $<TARGET_FILE:oarlock_processor_test> --gtest_brief=1)
  set_tests_properties(processor_${name} PROPERTIES ENVIRONMENT EXPECTED_PROVIDERS=${providers})
endfunction()

find_program(OARLOCK_QEMU qemu-x86_64)
if(OARLOCK_QEMU AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
  # The first Opteron has SSE2 and nothing later.
  add_test(NAME old_processor COMMAND ${OARLOCK_QEMU} -cpu Opteron_G1
    $<TARGET_FILE:oarlock_tests> --gtest_brief=1 --gtest_filter=*Semantics*)
  set_tests_properties(old_processor PROPERTIES ENVIRONMENT OARLOCK_TEST_ISA=baseline)
  foreach(feature avx2 bmi2 f16c fma xsave)
    add_processor_test(without_${feature} Haswell,-${feature} baseline)
  endforeach()
  execute_process(COMMAND ${OARLOCK_QEMU} --version OUTPUT_VARIABLE qemu_version)
  if(qemu_version MATCHES "version ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 7.2)  # AVX2
    add_processor_test(without_aes Haswell,-aes,-pclmulqdq "avx2 baseline")
  endif()
else()
  message(STATUS "No qemu-x86_64, or not on x86-64: the tests on older processors are left out")
endif()

# The emulated Cortex-A72 lacks bfloat16 instructions. The last -cpu counts, and this one has them.
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "^qemu-aarch64")
  set(newest_arm ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu max)
  add_test(NAME matmul_bfdot COMMAND ${newest_arm} $<TARGET_FILE:oarlock_matmul_test> --gtest_brief=1
    --gtest_filter=Formats.*:*neon_bf16*)
  add_test(NAME head_bfdot COMMAND ${newest_arm} $<TARGET_FILE:oarlock_tests> --gtest_brief=1
    --gtest_filter=${head_tests}:*Conformance*_linear_*:*Conformance*_token_*)
  set_tests_properties(matmul_bfdot PROPERTIES ENVIRONMENT EXPECTED_BFLOAT16_KERNEL=neon_bf16)
endif()

# A sanitizer that has stopped looking would pass everything.
add_executable(oarlock_faults cpp/faults.cc)
target_link_libraries(oarlock_faults PRIVATE oarlock_core)
function(add_sanitizer_test sanitizer report)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*${sanitizer}")
    add_test(NAME sanitizer_${sanitizer} COMMAND sh -c "$0 ${sanitizer} || echo stopped"
      $<TARGET_FILE:oarlock_faults>)
    set_tests_properties(sanitizer_${sanitizer} PROPERTIES
      PASS_REGULAR_EXPRESSION "${report}.*stopped")
  endif()
endfunction()
add_sanitizer_test(address "AddressSanitizer: (heap-buffer-overflow|unknown-crash)")
add_sanitizer_test(undefined "runtime error: signed integer overflow")
add_sanitizer_test(thread "ThreadSanitizer: data race")

add_executable(oarlock_accuracy cpp/accuracy.cc)
target_link_libraries(oarlock_accuracy PRIVATE oarlock_conformance oarlock_core)
add_test(NAME accuracy_sample COMMAND oarlock_accuracy 16381)
add_test(NAME accuracy COMMAND oarlock_accuracy)
add_test(NAME accuracy_baseline COMMAND oarlock_accuracy 61 baseline)
add_test(NAME accuracy_baseline_middle COMMAND oarlock_accuracy middle baseline)
set_tests_properties(accuracy accuracy_baseline accuracy_baseline_middle PROPERTIES LABELS full)

add_subdirectory(bfloat16)
add_subdirectory(compatibility)
add_subdirectory(fuzz)
add_subdirectory(plugin)
add_subdirectory(graph)
# These rely on Linux's linker, its /proc or its drivers.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(cuda)
  add_subdirectory(opencl)
  add_subdirectory(stress)
endif()
