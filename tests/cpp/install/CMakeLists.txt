# A user's project, in C alone.
cmake_minimum_required(VERSION 3.24)
project(user LANGUAGES C)

find_package(oarlock 0.1 REQUIRED)
add_executable(loss ../../../examples/loss.c)
target_link_libraries(loss PRIVATE oarlock::oarlock m)
target_compile_options(loss PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror)
# Or the headers' own warnings would be hidden.
set_target_properties(loss PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
