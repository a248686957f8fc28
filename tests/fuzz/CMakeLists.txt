add_library(oarlock_fuzz_calls OBJECT choices.cc graphs.cc ops.cc view.cc)
target_link_libraries(oarlock_fuzz_calls PUBLIC oarlock_conformance oarlock_test_system)
target_compile_options(oarlock_fuzz_calls PRIVATE -O1)

add_executable(oarlock_random_calls random_calls_test.cc)
target_link_libraries(oarlock_random_calls PRIVATE oarlock_fuzz_calls oarlock_core GTest::gtest_main)
target_compile_options(oarlock_random_calls PRIVATE -O0)
add_test(NAME random_calls COMMAND oarlock_random_calls --gtest_brief=1)

option(OARLOCK_FUZZ "Build oarlock_fuzz, which needs Clang's libFuzzer" OFF)
if(NOT OARLOCK_FUZZ)
  return()
endif()

# Only the library's own branches guide it. Counters alone are cheap enough for the tests that share
# this build, and the harness already knows which numbers matter.
target_compile_options(oarlock_core PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
add_executable(oarlock_fuzz main.cc)
target_link_libraries(oarlock_fuzz PRIVATE oarlock_fuzz_calls oarlock_core)
target_link_options(oarlock_fuzz PRIVATE -fsanitize=fuzzer)

set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus)
file(MAKE_DIRECTORY ${corpus})
# With this many counters, the entropic schedule would take three quarters of the time.
add_test(NAME fuzz
  COMMAND oarlock_fuzz -max_total_time=600 -max_len=600 -len_control=0 -entropic=0 -timeout=20 -verbosity=0
    -print_final_stats=1 ${corpus})
set_tests_properties(fuzz PROPERTIES LABELS full)
