# Shortens a build from scratch.
#
# Most files are small, so half of their compile time goes to the same few headers. A build from
# scratch parses those once. A developer's build does not, since ccache and clang-tidy cannot use
# precompiled headers, and since they would hide a missing #include.
set(standard_headers
  algorithm array atomic bit charconv cmath cstring functional limits map memory mutex numeric
  optional span sstream stdexcept string string_view tuple unordered_map utility vector)
list(TRANSFORM standard_headers REPLACE ".+" "<\\0>")

function(oarlock_precompile target)
  # Clang refuses a header that was precompiled at another level of optimisation than the file.
  if(TARGET ${target} AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT WIN32)
    target_precompile_headers(${target} PRIVATE ${ARGN} ${standard_headers})
  endif()
endfunction()

oarlock_precompile(oarlock_core)
oarlock_precompile(oarlock_conformance)
oarlock_precompile(oarlock_device_opencl)
oarlock_precompile(_core <nanobind/nanobind.h>)

# These are far from any inner loop, so optimising them further would only slow the build.
foreach(target IN ITEMS oarlock_conformance oarlock_device_opencl)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE -O1)
  endif()
endforeach()
