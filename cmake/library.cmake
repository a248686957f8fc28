# liboarlock, and what `find_package(oarlock)` and pkg-config read.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Sets `result` to the core's objects, sealed into one where the tools can do that.
function(oarlock_static_objects result)
  set(objects $<TARGET_OBJECTS:oarlock_core>)
  execute_process(COMMAND ${CMAKE_LINKER} --help OUTPUT_VARIABLE linker_options ERROR_QUIET)
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" OR NOT CMAKE_NM OR NOT CMAKE_OBJCOPY
      OR NOT linker_options MATCHES "--force-group-allocation"
      OR CMAKE_INTERPROCEDURAL_OPTIMIZATION OR CMAKE_CXX_FLAGS MATCHES "-flto")
    message(STATUS "With this linker or with LTO, liboarlock.a keeps its private symbols global")
    set(${result} ${objects} PARENT_SCOPE)
    return()
  endif()
  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/oarlock$<CONFIG>.o)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/seal.cmake)
  add_custom_command(OUTPUT ${sealed}
    COMMAND ${CMAKE_COMMAND} -DLINKER=${CMAKE_LINKER} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
      "-DOBJECTS=${objects}" -DOUTPUT=${sealed} -P ${script}
    DEPENDS oarlock_core ${objects} ${script} VERBATIM)
  set(${result} ${sealed} PARENT_SCOPE)
endfunction()

set(pc_libraries -loarlock)
if(BUILD_SHARED_LIBS)
  add_library(oarlock SHARED $<TARGET_OBJECTS:oarlock_core>)
  oarlock_export_only(oarlock oar_*)
  if(WIN32)
    target_compile_definitions(oarlock_core PRIVATE OAR_EXPORTS)
  elseif(NOT APPLE)
    # The pool's threads would outlive a dlclose. macOS never unloads a library that has
    # thread-local variables, and on Windows the first such thread pins the DLL.
    target_link_options(oarlock PRIVATE LINKER:-z,nodelete)
  endif()
else()
  oarlock_static_objects(objects)
  add_library(oarlock STATIC ${objects})
  # A C compiler does not link the C++ runtime by itself.
  set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  foreach(library IN LISTS cxx_runtime)
    target_link_libraries(oarlock INTERFACE $<$<NOT:$<LINK_LANGUAGE:CXX>>:${library}>)
  endforeach()
  foreach(library IN LISTS cxx_runtime CMAKE_DL_LIBS)
    string(APPEND pc_libraries " -l${library}")
  endforeach()
  string(APPEND pc_libraries " -pthread")
endif()
add_library(oarlock::oarlock ALIAS oarlock)
target_include_directories(oarlock INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(oarlock PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(oarlock INTERFACE cxx_std_20)
set_target_properties(oarlock PROPERTIES
  LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION 0)
if(NOT WIN32)  # there the DLL is built beside that folder, and a link needs privileges
  oarlock_link_plugin_folder(${CMAKE_CURRENT_BINARY_DIR})
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/oarlock-config.cmake.in oarlock-config.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY AnyNewerVersion)

# Every path starts from the file's own folder, so the prefix may be chosen late, or moved.
file(RELATIVE_PATH pc_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "/$" "" pc_prefix "${pc_prefix}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/oarlock.pc.in oarlock.pc @ONLY)

install(TARGETS oarlock oarlock_plugin EXPORT oarlock-targets)
install(EXPORT oarlock-targets NAMESPACE oarlock:: DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/oarlock TYPE INCLUDE)
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/oarlock-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/oarlock-config-version.cmake
  DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/oarlock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICE
  DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/oarlock)
