# liboarlock, and the package that `find_package(oarlock)` loads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(oarlock $<TARGET_OBJECTS:oarlock_core>)
add_library(oarlock::oarlock ALIAS oarlock)
target_include_directories(oarlock INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(oarlock PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(oarlock INTERFACE cxx_std_20)
set_target_properties(oarlock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # nodelete: the pool's threads would outlive a dlclose.
  target_link_options(oarlock PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map LINKER:-z,nodelete)
endif()
oarlock_link_plugin_folder(${CMAKE_CURRENT_BINARY_DIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/oarlock-config.cmake.in oarlock-config.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS oarlock oarlock_plugin EXPORT oarlock-targets)
install(EXPORT oarlock-targets NAMESPACE oarlock:: DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/oarlock TYPE INCLUDE)
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/oarlock-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/oarlock-config-version.cmake
  DESTINATION ${package_dir})
