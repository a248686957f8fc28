# This also builds alone, against an installed Oarlock.
if(NOT TARGET oarlock::oarlock)
  cmake_minimum_required(VERSION 3.24)
  project(oarlock_examples LANGUAGES C CXX)
  find_package(oarlock REQUIRED)
  enable_testing()
endif()

add_executable(example_loss loss.c)
target_link_libraries(example_loss PRIVATE oarlock::oarlock $<$<BOOL:${UNIX}>:m>)
add_test(NAME example_loss COMMAND example_loss)

add_executable(example_classifier classifier.cc)
target_link_libraries(example_classifier PRIVATE oarlock::oarlock)
add_test(NAME example_classifier COMMAND example_classifier)

add_executable(example_shards shards.c)
target_link_libraries(example_shards PRIVATE oarlock::oarlock $<$<BOOL:${UNIX}>:m>)
add_test(NAME example_shards COMMAND example_shards)

add_executable(example_decode decode.c)
target_link_libraries(example_decode PRIVATE oarlock::oarlock)
add_test(NAME example_decode COMMAND example_decode)

add_subdirectory(plugin)
