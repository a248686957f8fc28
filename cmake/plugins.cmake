# The optional libraries that Oarlock finds by itself. They live in a folder beside the core.
include(GNUInstallDirs)

set(OARLOCK_PLUGIN_FOLDER oarlock-plugins)
set(OARLOCK_PLUGIN_BUILD_DIR ${PROJECT_BINARY_DIR}/${OARLOCK_PLUGIN_FOLDER})
file(MAKE_DIRECTORY ${OARLOCK_PLUGIN_BUILD_DIR})

# The public headers without the library: all that a plug-in needs.
add_library(oarlock_plugin INTERFACE)
add_library(oarlock::plugin ALIAS oarlock_plugin)
set_target_properties(oarlock_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(oarlock_plugin INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(oarlock_plugin INTERFACE $<$<PLATFORM_ID:Windows>:OAR_EXPORTS>)

# Lets a core that is built into `folder` find the build's plug-ins.
function(oarlock_link_plugin_folder folder)
  file(CREATE_LINK ${OARLOCK_PLUGIN_BUILD_DIR} ${folder}/${OARLOCK_PLUGIN_FOLDER} SYMBOLIC)
endfunction()

# Puts a MODULE library where the core looks. One whose file is liboarlock_device_NAME.so, or .dll,
# is loaded as a plug-in when a device is first looked for. TEST_ONLY keeps it from being installed.
function(oarlock_place_plugin target)
  set_target_properties(${target} PROPERTIES
    PREFIX lib LIBRARY_OUTPUT_DIRECTORY ${OARLOCK_PLUGIN_BUILD_DIR})
  add_dependencies(oarlock_plugins ${target})
  if("TEST_ONLY" IN_LIST ARGN)
    return()
  elseif(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION oarlock/${OARLOCK_PLUGIN_FOLDER})
  elseif(WIN32)
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR}/${OARLOCK_PLUGIN_FOLDER})
  else()
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${OARLOCK_PLUGIN_FOLDER})
  endif()
endfunction()

add_custom_target(oarlock_plugins)
