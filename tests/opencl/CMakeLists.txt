if(NOT TARGET oarlock_device_opencl)
  return()
endif()

add_executable(oarlock_opencl_tests disguise.cc kernels_test.cc queue_test.cc)
target_link_libraries(oarlock_opencl_tests
  PRIVATE oarlock_conformance oarlock_core OpenCL::OpenCL GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_definitions(oarlock_opencl_tests PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_compile_options(oarlock_opencl_tests PRIVATE -O0)
set_target_properties(oarlock_opencl_tests PROPERTIES ENABLE_EXPORTS ON)  # for disguise.cc
add_dependencies(oarlock_opencl_tests oarlock_device_opencl)

function(add_opencl_test name filter)
  cmake_parse_arguments(PARSE_ARGV 2 test FULL PROGRAM "UNDER;ENVIRONMENT")
  if(NOT test_PROGRAM)
    set(test_PROGRAM oarlock_opencl_tests)
  endif()
  add_test(NAME ${name}
    COMMAND ${test_UNDER} $<TARGET_FILE:${test_PROGRAM}> --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "OARLOCK_PLUGINS=$<TARGET_FILE:oarlock_device_opencl>;${test_ENVIRONMENT}"
    FAIL_REGULAR_EXPRESSION "\\] 0 tests from")
  if(test_FULL)
    set_tests_properties(${name} PROPERTIES LABELS full)
  endif()
endfunction()

add_opencl_test(opencl_no_platform NoPlatform.*
  ENVIRONMENT OCL_ICD_VENDORS=${CMAKE_CURRENT_SOURCE_DIR} OCL_ICD_FILENAMES=)

# Other drivers may be installed too. These tests are for PoCL, which every machine can have.
find_file(OARLOCK_POCL pocl.icd PATHS /etc/OpenCL/vendors PATH_SUFFIXES etc/OpenCL/vendors)
if(OARLOCK_POCL)
  set(pocl ENVIRONMENT OCL_ICD_VENDORS=${OARLOCK_POCL})
  add_opencl_test(opencl_queues Queues.* ${pocl} "POCL_DEVICES=pthread pthread")
  add_opencl_test(opencl_conformance Main/Conformance.* ${pocl})
  add_opencl_test(opencl_modest_gpu ModestGpu.* ${pocl} DISGUISE=modest-gpu)
  add_opencl_test(opencl_semantics *Semantics*/opencl_*_float32_*:*SizeSemantics*/opencl_*-*Head*
    PROGRAM oarlock_tests ${pocl})
  add_opencl_test(opencl_other_conformance Others/Conformance.* FULL ${pocl})
  add_opencl_test(opencl_conformance_as_gpu */Conformance.* FULL ${pocl} DISGUISE=gpu)
  add_opencl_test(opencl_all_semantics *Semantics*/opencl_*:*Repeatability*/opencl_*-*Head* FULL
    PROGRAM oarlock_tests ${pocl})
else()
  message(STATUS "No PoCL: the OpenCL kernels' tests are left out")
endif()

find_program(OARLOCK_OCLGRIND oclgrind)
if(OARLOCK_OCLGRIND)
  # Oclgrind prints what it finds, and leaves the exit status alone. Version 21.10 does not know an
  # intrinsic that LLVM's inliner emits.
  set(oclgrind UNDER ${OARLOCK_OCLGRIND} --data-races --uniform-writes --max-wgsize 64 --max-errors 3
    --build-options "-cl-opt-disable -Dalways_inline=noinline")
  add_opencl_test(opencl_races Templates.* ${oclgrind})
  set_property(TEST opencl_races APPEND PROPERTY
    FAIL_REGULAR_EXPRESSION "data race;Invalid ;divergence;OCLGRIND FATAL")
  add_opencl_test(opencl_races_are_noticed Templates.Softmax ${oclgrind}
    ENVIRONMENT DISGUISE=no-barriers)
  set_tests_properties(opencl_races_are_noticed PROPERTIES
    PASS_REGULAR_EXPRESSION "data race at local memory")
else()
  message(STATUS "No Oclgrind: the OpenCL kernels' race test is left out")
endif()
