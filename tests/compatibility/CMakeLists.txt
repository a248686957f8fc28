# abi_1_0 holds the headers as they were at that version of the plug-in interface. Never edit them,
# or frozen_plugin.c: a later version gets a folder and a plug-in of its own.
add_library(frozen_plugin MODULE frozen_plugin.c)
target_include_directories(frozen_plugin SYSTEM PRIVATE abi_1_0)
target_link_libraries(frozen_plugin PRIVATE $<$<BOOL:${UNIX}>:m>)
# Those headers had no way to export from a DLL.
set_target_properties(frozen_plugin PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)

add_executable(oarlock_compatibility_test compatibility_test.cc)
target_link_libraries(oarlock_compatibility_test PRIVATE oarlock_conformance oarlock_core GTest::gtest_main)
target_compile_options(oarlock_compatibility_test PRIVATE -O0)
add_dependencies(oarlock_compatibility_test frozen_plugin)
add_test(NAME frozen_plugin COMMAND oarlock_compatibility_test --gtest_brief=1)
set_tests_properties(frozen_plugin PROPERTIES ENVIRONMENT OARLOCK_PLUGINS=$<TARGET_FILE:frozen_plugin>)
