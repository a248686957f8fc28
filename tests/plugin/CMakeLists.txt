# The host's side of <oarlock/plugin.h>.
foreach(flaw NONE NO_ENTRY REFUSES WRONG_MAJOR SHORT_TABLE TAKEN_NAME)
  string(TOLOWER flawed_plugin_${flaw} target)
  add_library(${target} MODULE flawed_plugin.c)
  target_link_libraries(${target} PRIVATE oarlock::plugin)
  target_compile_definitions(${target} PRIVATE FLAW_${flaw})
  set_target_properties(${target} PROPERTIES
    PREFIX lib LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:oarlock_plugin_tests>)
  list(APPEND flawed_plugins ${target})
endforeach()

add_executable(oarlock_plugin_tests device_test.cc loader_test.cc mock_device.cc)
target_link_libraries(oarlock_plugin_tests
  PRIVATE oarlock_test_system oarlock_conformance oarlock_core GTest::gtest_main)
target_compile_options(oarlock_plugin_tests PRIVATE -O0)
add_dependencies(oarlock_plugin_tests ${flawed_plugins})
add_test(NAME plugin_host COMMAND oarlock_plugin_tests --gtest_brief=1)
