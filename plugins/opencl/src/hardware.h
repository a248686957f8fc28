// The machine's OpenCL devices, and how kernels are shaped for each.
#pragma once

#include <vector>

#include "api.h"

namespace oar::opencl {

struct Tuning {
  int lanes;             // of a vector
  int group_size;        // the most work-items in a group: a power of 2
  int vectors_per_item;  // the least work for which a work-item is worth starting
};

struct Hardware {
  cl_platform_id platform;
  cl_device_id device;
  std::string name;
  bool is_gpu;
  bool has_f64;
  bool divides_exactly;
  Tuning tuning;
};

// The devices that can run the kernels, GPUs first. Throws if there is none.
std::vector<Hardware> find_hardware();

}  // namespace oar::opencl
