// OpenCL's C API, with exceptions for its errors and owners for its objects.
#pragma once

#include <CL/cl.h>
#include <oarlock/types.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace oar::opencl {

struct Error : std::runtime_error {
  Error(oar_status code, const std::string& message) : std::runtime_error(message), status(code) {}
  oar_status status;
};

// Throws unless `code`, which the OpenCL function `name` gave, is CL_SUCCESS.
void check(cl_int code, const char* name);

#define OAR_CL(function, ...) ::oar::opencl::check(function(__VA_ARGS__), #function)

// For the functions that return an object, and their status through a last argument.
#define OAR_CL_CREATE(function, ...)            \
  [&] {                                         \
    cl_int code = CL_SUCCESS;                   \
    auto object = function(__VA_ARGS__, &code); \
    ::oar::opencl::check(code, #function);      \
    return object;                              \
  }()

// Calls a clGet...Info function whose result has a fixed size, and returns that result.
#define OAR_CL_INFO(Type, function, ...)                                              \
  [&] {                                                                               \
    Type value = {};                                                                  \
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): some answers are handles */        \
    OAR_CL(function, __VA_ARGS__, sizeof(Type), static_cast<void*>(&value), nullptr); \
    return value;                                                                     \
  }()

#define OAR_CL_TEXT(function, ...)                             \
  [&] {                                                        \
    size_t size = 0;                                           \
    OAR_CL(function, __VA_ARGS__, 0, nullptr, &size);          \
    std::string text(size, '\0');                              \
    OAR_CL(function, __VA_ARGS__, size, text.data(), nullptr); \
    return text.substr(0, text.find('\0'));                    \
  }()

template <class Handle, cl_int (*kRelease)(Handle)>
struct Releaser {
  void operator()(Handle handle) const { kRelease(handle); }
};

template <class Handle, cl_int (*kRelease)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, kRelease>>;

using Buffer = Owned<cl_mem, clReleaseMemObject>;
using Event = Owned<cl_event, clReleaseEvent>;

}  // namespace oar::opencl
