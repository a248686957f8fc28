# A user's project in one language, which tests/python/project/test_install.py builds.
cmake_minimum_required(VERSION 3.24)
project(user LANGUAGES ${LANGUAGE})

find_package(oarlock 0.1 REQUIRED)
add_executable(user ${SOURCE})
target_link_libraries(user PRIVATE oarlock::oarlock)
target_compile_options(user PRIVATE -pedantic -Wall -Wextra -Werror)
# Or the headers' own warnings would be hidden.
set_target_properties(user PROPERTIES NO_SYSTEM_FROM_IMPORTED ON C_STANDARD 99 C_EXTENSIONS OFF)
