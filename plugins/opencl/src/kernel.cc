#include "kernel.h"

#include <algorithm>
#include <bit>
#include <set>

namespace oar::opencl {
namespace {

std::string source_of(const Hardware& hardware, const Program& program, bool is_f64) {
  std::string source = hardware.has_f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "";
  for (const auto& [name, value] : {std::pair<const char*, int>{"HAS_F64", hardware.has_f64},
                                    {"IS_F64", is_f64},
                                    {"LANES", hardware.tuning.lanes},
                                    {"GROUP_SIZE", hardware.tuning.group_size}}) {
    source += std::string("#define ") + name + ' ' + std::to_string(value) + '\n';
  }
  source += program.defines;
  const auto append = [&](std::string_view file) {
    source.append("#line 1 \"").append(file).append("\"\n").append(kernel_source(file));
  };
  for (const char* file : {"plan.h", "vector.cl", "memory.cl", "call.cl", "elementary.cl"}) {
    append(file);
  }
  std::ranges::for_each(program.files, append);
  return source;
}

}  // namespace

const Program& program(std::vector<std::string_view> files, std::string defines) {
  static std::mutex mutex;
  static auto* const known = new std::set<Program>;
  const std::scoped_lock lock(mutex);
  return *known->insert({std::move(files), std::move(defines)}).first;
}

void Kernel::build(const Hardware& hardware, cl_context context, const Program& program,
                   bool is_f64) {
  const std::scoped_lock lock(mutex_);
  if (kernel_) return;
  const std::string source = source_of(hardware, program, is_f64);
  const char* text = source.c_str();
  const Owned<cl_program, clReleaseProgram> built(
      OAR_CL_CREATE(clCreateProgramWithSource, context, 1, &text, nullptr));
  // -w: some drivers print their warnings on the caller's terminal.
  const char* options = hardware.divides_exactly
                            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-cl-std=CL1.2 -w";
  const cl_int code = clBuildProgram(built.get(), 1, &hardware.device, options, nullptr, nullptr);
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    throw Error(
        OAR_DEVICE_ERROR,
        "the driver of " + hardware.name + " cannot compile the kernel:\n" +
            OAR_CL_TEXT(clGetProgramBuildInfo, built.get(), hardware.device, CL_PROGRAM_BUILD_LOG));
  }
  check(code, "clBuildProgram");
  decltype(kernel_) kernel(OAR_CL_CREATE(clCreateKernel, built.get(), "run"));
  const size_t most = OAR_CL_INFO(size_t, clGetKernelWorkGroupInfo, kernel.get(), hardware.device,
                                  CL_KERNEL_WORK_GROUP_SIZE);
  group_size_ =
      static_cast<int>(std::min<size_t>(hardware.tuning.group_size, std::bit_floor(most)));
  kernel_ = std::move(kernel);
}

Event Kernel::enqueue(cl_command_queue queue, std::span<const Argument> arguments, size_t groups) {
  const std::scoped_lock lock(mutex_);
  cl_uint index = 0;
  for (const Argument& argument : arguments) {
    OAR_CL(clSetKernelArg, kernel_.get(), index++, argument.size, argument.value);
  }
  const size_t local = group_size_;
  const size_t global = groups * local;
  cl_event done = nullptr;
  OAR_CL(clEnqueueNDRangeKernel, queue, kernel_.get(), 1, nullptr, &global, &local, 0, nullptr,
         &done);
  return Event(done);
}

Kernel& Kernels::get(const Program& program, bool is_f64) {
  std::unique_lock lock(mutex_);
  Kernel& kernel = kernels_[{&program, is_f64}];
  lock.unlock();  // other kernels stay usable while this one compiles
  kernel.build(hardware_, context_, program, is_f64);
  return kernel;
}

}  // namespace oar::opencl
