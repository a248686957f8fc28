# What the compilers and linkers of Linux, macOS and Windows each need.

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR
    "Oarlock uses extensions of GCC and Clang, which Microsoft's compiler lacks. Use one of:\n"
    "  MinGW-w64's GCC:  set CMAKE_GENERATOR=Ninja, CC=gcc and CXX=g++\n"
    "  clang-cl:         add Visual Studio's C++ Clang tools, and pass -T ClangCL to CMake\n"
    "                    or -C cmake.args=-TClangCL to pip\n")
endif()

if(MSVC)  # clang-cl, where -Wall means every warning that there is
  add_compile_options(/W4)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options(-Wall -Wextra)
endif()

if(MINGW)
  # Nothing then needs MinGW's own DLLs, which a user's machine does not have.
  add_link_options(-static)
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC spills AVX vectors with aligned moves, but on Windows it aligns the stack to only 16 bytes
  # (its bug 54412). The assembler's option, from binutils 2.38, makes every move an unaligned one.
  # The second option allows the many sections of a file that is full of templates.
  add_compile_options(-Wa,-muse-unaligned-vector-move,-mbig-obj)
  # There GCC also keeps values in registers that its own copy of an inline function leaves alone,
  # though the linker may choose another file's copy, which overwrites them.
  add_compile_options(-fno-ipa-ra)
endif()

if(APPLE AND CMAKE_OSX_DEPLOYMENT_TARGET AND CMAKE_OSX_DEPLOYMENT_TARGET VERSION_LESS 13.3)
  message(FATAL_ERROR "Oarlock needs macOS 13.3 or later, for std::to_chars, but "
    "MACOSX_DEPLOYMENT_TARGET is ${CMAKE_OSX_DEPLOYMENT_TARGET}.")
endif()

# Windows looks for a DLL beside the program, and Oarlock for its plug-ins beside that DLL.
if(WIN32 AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# Makes a shared library export only the C functions that match `pattern`. Hidden visibility alone
# would leave the standard library's templates. A DLL exports only what its source marks.
function(oarlock_export_only target pattern)
  set(list ${CMAKE_CURRENT_BINARY_DIR}/${target}.exports)
  if(APPLE)
    file(CONFIGURE OUTPUT ${list} CONTENT "_${pattern}\n")
    target_link_options(${target} PRIVATE LINKER:-exported_symbols_list,${list})
  elseif(NOT WIN32)
    file(CONFIGURE OUTPUT ${list} CONTENT "{ global: ${pattern}; local: *; };\n")
    target_link_options(${target} PRIVATE LINKER:--version-script=${list})
  endif()
endfunction()
