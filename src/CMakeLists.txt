find_package(Threads REQUIRED)

# The library's objects, with its private headers. The Python module and the tests of internals link
# this; everything else links oarlock::oarlock.
add_library(oarlock_core OBJECT
  api/builtin.cc
  api/device.cc
  api/library.cc
  api/ops.cc
  api/prepared_head.cc
  api/prepared_head_c.cc
  api/status.cc
  base/dtype.cc
  base/error.cc
  base/tensor.cc
  layout/copy.cc
  layout/loop.cc
  layout/overlap.cc
  ops/arguments.cc
  ops/checks.cc
  ops/ctc_batch.cc
  ops/decoding.cc
  ops/domain.cc
  ops/op.cc
  ops/options.cc
  ops/shards.cc
  ops/signature.cc
  ops/table.cc
  runtime/device.cc
  runtime/dispatch.cc
  runtime/driver.cc
  runtime/empty_calls.cc
  runtime/interrupter.cc
  runtime/memory_type.cc
  runtime/packing.cc
  runtime/plugin_call.cc
  runtime/plugin_loader.cc
  runtime/plugin_tables.cc
  runtime/registry.cc)
target_include_directories(oarlock_core PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(oarlock_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Formulas say where they fuse a multiply and an add. Left to the compiler, a loop's body and its
# tail could round differently.
target_compile_options(oarlock_core PRIVATE $<$<BOOL:${MSVC}>:/clang:>-ffp-contract=off)
# It runs once, and optimising it for speed would only make it large and slow to compile.
set_source_files_properties(ops/table.cc PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(api/library.cc PROPERTIES
  COMPILE_DEFINITIONS OAR_VERSION_TEXT="${PROJECT_VERSION}")

add_subdirectory(backends/cpu)
add_subdirectory(backends/cuda)
add_subdirectory(backends/reference)
add_subdirectory(conformance)
add_subdirectory(graph)
add_subdirectory(platform)

if(NOT SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/library.cmake)
endif()
