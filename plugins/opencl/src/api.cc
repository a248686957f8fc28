#include "api.h"

namespace oar::opencl {

void check(cl_int code, const char* name) {
  if (code == CL_SUCCESS) return;
  const std::string failed =
      std::string(name) + " failed with OpenCL error " + std::to_string(code);
  switch (code) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY: throw Error(OAR_OUT_OF_MEMORY, failed + ": out of memory");
    case CL_INVALID_MEM_OBJECT: throw Error(OAR_INVALID_ARGUMENT, failed + ": expected a cl_mem");
    case CL_INVALID_COMMAND_QUEUE:
      throw Error(OAR_INVALID_ARGUMENT, failed + ": expected a cl_command_queue");
    case CL_INVALID_CONTEXT:
      throw Error(OAR_INVALID_ARGUMENT, failed + ": expected objects of one OpenCL context");
    default: throw Error(OAR_DEVICE_ERROR, failed);
  }
}

}  // namespace oar::opencl
