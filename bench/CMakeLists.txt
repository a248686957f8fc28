add_executable(bench_small_call small_call.c)
target_link_libraries(bench_small_call PRIVATE oarlock::oarlock)

add_library(bench_copy MODULE copy.c)
