# The head on the format for AMX, with a stand-in for PyTorch's tile kernel.
add_library(torch_stand_in SHARED torch_stand_in.cc)
set_target_properties(torch_stand_in PROPERTIES OUTPUT_NAME torch_cpu CXX_VISIBILITY_PRESET default)
if(WIN32)
  set_target_properties(torch_stand_in PROPERTIES PREFIX "" WINDOWS_EXPORT_ALL_SYMBOLS ON)
endif()
if(MINGW)  # or it would export its C++ runtime too
  target_link_options(torch_stand_in PRIVATE LINKER:--exclude-libs,ALL)
endif()

add_executable(oarlock_bfloat16_tests borrowing_test.cc head_test.cc product_test.cc)
target_link_libraries(oarlock_bfloat16_tests
  PRIVATE oarlock_test_support oarlock_core torch_stand_in)
add_test(NAME bfloat16 COMMAND oarlock_bfloat16_tests --gtest_brief=1)
set_tests_properties(bfloat16 PROPERTIES ENVIRONMENT OARLOCK_CPU_MATMUL=amx)
