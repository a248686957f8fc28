find_package(hwy 1.0.3 CONFIG QUIET GLOBAL)
if(NOT hwy_FOUND)
  message(FATAL_ERROR "Oarlock needs Highway 1.0.3 or later. Install it with "
    "`sudo apt-get install libhwy-dev`, `sudo dnf install highway-devel` or "
    "`conda install -c conda-forge libhwy`.")
endif()

target_sources(oarlock_core PRIVATE
  activations.cc
  backend.cc
  cross_entropy.cc
  head/algorithm.cc
  head/kernels.cc
  head/objectives.cc
  head/scratch.cc
  map.cc
  pointwise_losses.cc
  softmax.cc
  tasks.cc
  transfer.cc)
target_link_libraries(oarlock_core PRIVATE hwy::hwy)
