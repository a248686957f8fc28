find_package(GTest REQUIRED)

add_executable(oarlock_tests
  cpp/activation_semantics_test.cc
  cpp/bad_input_test.cc
  cpp/base_test.cc
  cpp/conformance_test.cc
  cpp/cpp_api_test.cc
  cpp/cross_entropy_semantics_test.cc
  cpp/declarations_test.cc
  cpp/finite_differences_test.cc
  cpp/head_semantics_test.cc
  cpp/head_storage_test.cc
  cpp/head_test.cc
  cpp/layout_test.cc
  cpp/loss_semantics_test.cc
  cpp/pointwise_semantics_test.cc
  cpp/repeatability_test.cc
  cpp/semantics.cc
  cpp/size_semantics_test.cc
  cpp/softmax_semantics_test.cc
  cpp/support.cc
  cpp/threads_test.cc)
target_link_libraries(oarlock_tests PRIVATE oarlock_conformance oarlock_core GTest::gtest_main)
# The time goes into the library, so optimising the tests would only slow the build.
target_compile_options(oarlock_tests PRIVATE -O0)

set(run_tests $<TARGET_FILE:oarlock_tests> --gtest_brief=1)
add_test(NAME unit COMMAND ${run_tests} --gtest_filter=-*Semantics*:*Conformance*:*Repeatability*)
add_test(NAME semantics COMMAND ${run_tests} --gtest_filter=*Semantics*)
add_test(NAME repeatability COMMAND ${run_tests} --gtest_filter=*Repeatability*)
foreach(shard RANGE 3)
  add_test(NAME conformance_${shard} COMMAND ${run_tests} --gtest_filter=*Conformance*)
  set_tests_properties(conformance_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()

find_program(OARLOCK_QEMU qemu-x86_64)
if(OARLOCK_QEMU AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # The first Opteron has SSE2 and nothing later.
  add_test(NAME old_processor
    COMMAND ${OARLOCK_QEMU} -cpu Opteron_G1 ${run_tests} --gtest_filter=*Semantics*/cpu_*)
else()
  message(STATUS "No qemu-x86_64, or not on x86-64: the old_processor test is left out")
endif()

add_executable(oarlock_accuracy cpp/accuracy.cc)
target_link_libraries(oarlock_accuracy PRIVATE oarlock_conformance oarlock_core)
add_test(NAME accuracy_sample COMMAND oarlock_accuracy 16381)
add_test(NAME accuracy COMMAND oarlock_accuracy)
add_test(NAME accuracy_baseline COMMAND oarlock_accuracy 61 baseline)
add_test(NAME accuracy_baseline_middle COMMAND oarlock_accuracy middle baseline)
set_tests_properties(accuracy accuracy_baseline accuracy_baseline_middle PROPERTIES LABELS full)

add_subdirectory(compatibility)
add_subdirectory(cuda)
add_subdirectory(opencl)
add_subdirectory(plugin)
add_subdirectory(graph)
add_subdirectory(stress)
