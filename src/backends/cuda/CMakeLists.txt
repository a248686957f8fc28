# The CUDA back end: a plug-in, built where nvcc 12 or later is found.
if(NOT OARLOCK_CUDA)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
endif()
if(NOT nvcc_version MATCHES "release (1[2-9]|[2-9][0-9])\\.")
  if(NOT OARLOCK_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "OARLOCK_CUDA=${OARLOCK_CUDA}: expected nvcc 12 or later on the PATH")
  endif()
  message(STATUS "No nvcc 12 or later: the CUDA back end is left out")
  return()
endif()

# The PTX for sm_90 serves any other GPU from that one on. No kernel uses a later feature, so the
# developer's build saves the time of the last two.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architectures 80-real 90)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_to_nvcc)
  foreach(later 100 120)
    if(NOT OARLOCK_DEVELOPER_FLAGS AND known_to_nvcc MATCHES "sm_${later}")
      list(APPEND architectures ${later}-real)
    endif()
  endforeach()
  # A GPU that is too old or too new for this nvcc must not fail the whole install.
  set(own "")
  foreach(gpu IN LISTS OARLOCK_GPUS)
    if(gpu GREATER_EQUAL 75 AND known_to_nvcc MATCHES "sm_${gpu}\n")
      list(APPEND own ${gpu})
    elseif(gpu GREATER 90)
      list(APPEND own 90-virtual)
    endif()
  endforeach()
  if(own)
    list(REMOVE_DUPLICATES own)
    set(architectures ${own})
  elseif(OARLOCK_GPUS)
    message(STATUS "No GPU here has compute capability 7.5 or later: the CUDA back end is left out")
    return()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures")
endif()
if(NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it from 3.25.2

include(sources.cmake)
add_library(oarlock_device_cuda MODULE ${OARLOCK_CUDA_SOURCES}
  runtime/built_code.cc vendor/library.cc)
oarlock_place_plugin(oarlock_device_cuda)
target_link_libraries(oarlock_device_cuda PRIVATE oarlock::plugin ${CMAKE_DL_LIBS})
target_include_directories(oarlock_device_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(oarlock_device_cuda SYSTEM PRIVATE
  ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

# The plug-in is told what code it holds, so that it can say which GPUs it cannot run on.
# It is told nothing for `all` and `all-major`, whose meaning only nvcc knows.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "native")
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
endif()
function(define_architectures macro left_out)
  list(FILTER architectures EXCLUDE REGEX "${left_out}|^[^0-9]")
  list(TRANSFORM architectures REPLACE "[^0-9].*" "")
  list(JOIN architectures "," numbers)
  set_property(SOURCE runtime/built_code.cc APPEND PROPERTY COMPILE_DEFINITIONS ${macro}=${numbers})
endfunction()
define_architectures(OAR_CUDA_MACHINE_CODE -virtual)
define_architectures(OAR_CUDA_PTX -real)

# With a runtime of its own, hidden from PyTorch's, it loads where no toolkit is installed.
set_target_properties(oarlock_device_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden
  COMPILE_OPTIONS "")
target_link_options(oarlock_device_cuda PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--no-undefined)

# Where dlopen looks last for cuBLAS and cuDNN: NVIDIA's Python packages beside ours, then the toolkit.
set(vendor_folders $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cublas/lib
  $ORIGIN/../../nvidia/cudnn/lib ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/lib64)
set_target_properties(oarlock_device_cuda PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${vendor_folders}")

get_directory_property(host_options COMPILE_OPTIONS)
# Formulas say where they fuse a multiply and an add.
set(nvcc_options --fmad=false --expt-relaxed-constexpr -Xfatbin=-compress-all)
if(OARLOCK_DEVELOPER_FLAGS)
  list(APPEND nvcc_options -Xptxas=-v)
  set_property(TARGET oarlock_device_cuda PROPERTY CUDA_COMPILER_LAUNCHER
    sh ${CMAKE_CURRENT_SOURCE_DIR}/keep_report.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
endif()
if(-Werror IN_LIST host_options)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(oarlock_device_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:${host_options};-Wno-unknown-pragmas>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
