find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(MINGW)
  add_compile_definitions(MS_WIN64=)  # older Pythons' headers define it only for MSVC
endif()

# The stable ABI applies to wheels for Python 3.12 and later, which then share one module.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/cached_arrays.cc
  binding/call.cc
  binding/declarations.cc
  binding/device_tensor.cc
  binding/dlpack.cc
  binding/fingerprint.cc
  binding/framework.cc
  binding/graph.cc
  binding/lowering.cc
  binding/memory.cc
  binding/module.cc
  binding/numpy_allocator.cc
  binding/options.cc
  binding/outputs.cc
  binding/placement.cc
  binding/planned_calls.cc
  binding/prepared_head.cc
  binding/product.cc
  binding/signals_by_$<IF:$<PLATFORM_ID:Windows>,polling,pipe>.cc
  binding/torch_keys.cc
  binding/torch_loss.cc
  binding/torch_op.cc
  binding/torch_router.cc
  binding/torch_storage.cc
  binding/view.cc)
target_include_directories(_core PRIVATE .)
set_source_files_properties(binding/graph.cc binding/lowering.cc
  PROPERTIES COMPILE_OPTIONS -O1)  # as src/graph
target_link_libraries(_core PRIVATE oarlock_core oarlock_conformance)
oarlock_export_only(_core PyInit__core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION oarlock)
  return()
endif()

# PYTHONPATH=<this folder>/site imports the package from its sources, without installing it.
set(staged ${CMAKE_CURRENT_BINARY_DIR}/site/oarlock)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${staged})
file(MAKE_DIRECTORY ${staged})
file(GLOB staged_before ${staged}/*)
foreach(entry IN LISTS staged_before)
  if(IS_SYMLINK ${entry})
    file(REMOVE ${entry})
  endif()
endforeach()
file(GLOB sources CONFIGURE_DEPENDS oarlock/__*.py oarlock/_[a-z]* oarlock/[a-z]*)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${staged}/${name} SYMBOLIC)
endforeach()
oarlock_link_plugin_folder(${staged})
