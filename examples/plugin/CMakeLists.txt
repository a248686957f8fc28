# A plug-in for an imaginary accelerator. It builds alone, against an installed Oarlock.
cmake_minimum_required(VERSION 3.24)
project(oarlock_acme LANGUAGES C CXX)

if(NOT TARGET oarlock::plugin)
  find_package(oarlock REQUIRED)
endif()
find_package(Threads REQUIRED)

# What the vendor ships. It knows nothing of Oarlock.
add_library(acme STATIC sdk/operators.cc sdk/runtime.cc)
target_include_directories(acme PUBLIC sdk)
target_compile_features(acme PRIVATE cxx_std_20)
target_link_libraries(acme PRIVATE Threads::Threads)
set_target_properties(acme PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# oarlock::plugin is the headers alone.
add_library(oarlock_device_acme MODULE plugin.c)
target_link_libraries(oarlock_device_acme PRIVATE oarlock::plugin acme)
set_target_properties(oarlock_device_acme PROPERTIES C_VISIBILITY_PRESET hidden)
