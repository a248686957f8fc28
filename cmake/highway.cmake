# Provides hwy::hwy: an installed Highway, or else the headers of a pinned release.
set(OARLOCK_HIGHWAY_ARCHIVE https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
  CACHE STRING "The URL or path of Highway 1.3.0, for a machine where Highway is not installed")

if(NOT TARGET hwy::hwy)  # a project that includes Oarlock may have its own
  find_package(hwy 1.0.3 CONFIG QUIET GLOBAL)
endif()
if(TARGET hwy::hwy)
  return()
endif()

# A failed download ends in CMake's own error, so the ways around it have to come first. They go to
# stderr, which pip shows beside that error.
message(NOTICE
  "Highway 1.0.3 or later is not installed, so it is taken from ${OARLOCK_HIGHWAY_ARCHIVE}\n"
  "Without a network, set OARLOCK_HIGHWAY_ARCHIVE to a copy of that file, or install Highway:\n"
  "  sudo apt-get install libhwy-dev\n"
  "  sudo dnf install highway-devel\n"
  "  conda install -c conda-forge libhwy")
set(archive ${OARLOCK_HIGHWAY_ARCHIVE})
if(NOT archive MATCHES "://")
  cmake_path(ABSOLUTE_PATH archive BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()
include(FetchContent)
FetchContent_Declare(highway
  URL ${archive}
  URL_HASH SHA256=07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2
  SOURCE_SUBDIR hwy)  # which has no CMakeLists.txt, so none of Highway's targets are added
FetchContent_MakeAvailable(highway)
add_library(hwy::hwy INTERFACE IMPORTED GLOBAL)
target_include_directories(hwy::hwy INTERFACE ${highway_SOURCE_DIR})
