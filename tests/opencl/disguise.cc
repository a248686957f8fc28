// Stands between the plug-in and the driver, to make it meet devices that the machine lacks. The
// environment variable DISGUISE is one of:
//   gpu           the device calls itself a GPU, and so gets work-groups and their reductions
//   modest-gpu    the same, with groups of at most 48 work-items and no float64
//   no-barriers   its barriers do nothing, which a race detector must notice
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace {

std::string_view disguise() {
  const char* name = std::getenv("DISGUISE");
  return name == nullptr ? "" : name;
}

}  // namespace

#define DRIVERS(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

[[gnu::visibility("default")]] cl_int clGetDeviceInfo(cl_device_id device,
                                                      cl_device_info param_name,
                                                      size_t param_value_size, void* param_value,
                                                      size_t* param_value_size_ret) {
  const cl_int status = DRIVERS(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                                 param_value_size_ret);
  if (status != CL_SUCCESS || param_value == nullptr || !disguise().ends_with("gpu")) return status;
  if (param_name == CL_DEVICE_TYPE) *static_cast<cl_device_type*>(param_value) = CL_DEVICE_TYPE_GPU;
  if (disguise() != "modest-gpu") return status;
  if (param_name == CL_DEVICE_MAX_WORK_GROUP_SIZE) *static_cast<size_t*>(param_value) = 48;
  if (param_name == CL_DEVICE_EXTENSIONS) {
    if (char* found = std::strstr(static_cast<char*>(param_value), "cl_khr_fp64")) *found = 'x';
  }
  return status;
}

[[gnu::visibility("default")]] cl_program clCreateProgramWithSource(cl_context context,
                                                                    cl_uint count,
                                                                    const char** strings,
                                                                    const size_t* lengths,
                                                                    cl_int* errcode_ret) {
  std::vector<const char*> source(strings, strings + count);
  if (disguise() == "no-barriers") source.insert(source.begin(), "#define barrier(fence)\n");
  if (disguise() == "modest-gpu") source.insert(source.begin(), "#define double no_such_type\n");
  return DRIVERS(clCreateProgramWithSource)(context, source.size(), source.data(), lengths,
                                            errcode_ret);
}
