# The library that runs lowered graphs on OpenVINO. It builds with Oarlock, or alone against an
# installed one: cmake -S plugins/openvino -DOpenVINO_DIR=<site-packages>/openvino/cmake
cmake_minimum_required(VERSION 3.24)
project(oarlock_openvino LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(oarlock CONFIG REQUIRED)
  find_package(OpenVINO CONFIG REQUIRED COMPONENTS Runtime)
else()
  find_package(OpenVINO CONFIG QUIET COMPONENTS Runtime)
  if(NOT OpenVINO_FOUND)
    message(STATUS "No OpenVINO (see OpenVINO_DIR): graphs will not run on it")
    return()
  endif()
endif()

add_library(oarlock_openvino MODULE emitter.cc library.cc sum.cc)
target_link_libraries(oarlock_openvino PRIVATE oarlock::plugin openvino::runtime)
target_compile_features(oarlock_openvino PRIVATE cxx_std_20)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(oarlock_openvino PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
# Optimising would gain nothing, since the run time is spent inside OpenVINO, and its headers are
# slow to compile with optimisation.
target_compile_options(oarlock_openvino PRIVATE -O0)
set_target_properties(oarlock_openvino PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  # Look for OpenVINO first in the PyPI package beside an installed oarlock, and then where it was
  # at build time.
  INSTALL_RPATH "$ORIGIN/../../openvino/libs"
  INSTALL_RPATH_USE_LINK_PATH ON)

if(PROJECT_IS_TOP_LEVEL)
  include(GNUInstallDirs)
  install(TARGETS oarlock_openvino LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock-plugins)
else()
  oarlock_place_plugin(oarlock_openvino)
endif()
