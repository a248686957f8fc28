add_executable(oarlock_graph_tests graph_test.cc)
target_link_libraries(oarlock_graph_tests PRIVATE oarlock_core GTest::gtest_main)
target_compile_options(oarlock_graph_tests PRIVATE -O0)
add_test(NAME graph COMMAND oarlock_graph_tests --gtest_brief=1)
