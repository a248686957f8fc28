add_executable(bench_small_call suites/small_call.c)
target_link_libraries(bench_small_call PRIVATE oarlock::oarlock)

add_library(bench_copy MODULE floors/copy.c floors/traffic.c)

add_executable(bench_product floors/product.cc)
target_link_libraries(bench_product PRIVATE oarlock_core)
target_include_directories(bench_product SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
