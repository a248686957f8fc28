# An executable of its own, since it replaces operator new.
add_executable(oarlock_stress_tests
  allocation_test.cc
  fork_test.cc
  growth_test.cc
  heap.cc
  process.cc)
target_link_libraries(oarlock_stress_tests PRIVATE oarlock_conformance oarlock_core GTest::gtest_main)
target_compile_options(oarlock_stress_tests PRIVATE -O0)

# A plug-in for it to find by itself.
add_library(stress_plugin MODULE ../plugin/flawed_plugin.c)
target_link_libraries(stress_plugin PRIVATE oarlock::plugin)
set_target_properties(stress_plugin PROPERTIES
  OUTPUT_NAME oarlock_device_overheated LIBRARY_OUTPUT_DIRECTORY ${OARLOCK_PLUGIN_FOLDER})
add_dependencies(oarlock_stress_tests stress_plugin)

add_test(NAME stress COMMAND oarlock_stress_tests --gtest_brief=1 --gtest_filter=-Slow*)
add_test(NAME stress_slow COMMAND oarlock_stress_tests --gtest_brief=1 --gtest_filter=Slow*)
set_tests_properties(stress_slow PROPERTIES LABELS full)
