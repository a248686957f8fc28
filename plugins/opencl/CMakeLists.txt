# The OpenCL plug-in. This also builds alone, against an installed Oarlock.
cmake_minimum_required(VERSION 3.24)
project(oarlock_opencl LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_package(oarlock REQUIRED)
  find_package(OpenCL 1.2 REQUIRED)
else()
  find_package(OpenCL 1.2 QUIET GLOBAL)
  if(NOT OpenCL_FOUND)
    message(STATUS "No OpenCL headers and loader: the opencl device is left out")
    return()
  endif()
endif()

# Embed the kernels' source in the library, which compiles it at run time.
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cl kernels/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(KERNEL_SOURCES "")
foreach(path IN LISTS kernel_files)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND KERNEL_SOURCES "  if (file == \"${name}\") return R\"source(${text})source\";\n")
endforeach()
configure_file(src/sources.cc.in sources.cc @ONLY)

add_library(oarlock_device_opencl MODULE
  src/activations.cc
  src/api.cc
  src/backlog.cc
  src/class_losses.cc
  src/copy.cc
  src/device.cc
  src/elements.cc
  src/elementwise_losses.cc
  src/hardware.cc
  src/job.cc
  src/kernel.cc
  src/plugin.cc
  src/pointwise.cc
  src/prelu.cc
  src/softmax.cc
  ${CMAKE_CURRENT_BINARY_DIR}/sources.cc)
target_include_directories(oarlock_device_opencl PRIVATE kernels)
target_compile_features(oarlock_device_opencl PRIVATE cxx_std_20)
target_compile_definitions(oarlock_device_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_link_libraries(oarlock_device_opencl PRIVATE oarlock::plugin OpenCL::OpenCL)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(oarlock_device_opencl PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
set_target_properties(oarlock_device_opencl PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)

if(PROJECT_IS_TOP_LEVEL)
  # Oarlock looks for plug-ins in this folder, provided that both have the same install prefix.
  include(GNUInstallDirs)
  install(TARGETS oarlock_device_opencl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock-plugins)
else()
  oarlock_place_plugin(oarlock_device_opencl)
endif()
