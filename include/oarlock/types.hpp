// Errors, tensor views and the context of the C++ API.
#ifndef OARLOCK_TYPES_HPP_
#define OARLOCK_TYPES_HPP_

#include <oarlock/oarlock.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace oarlock {

// What every failed call throws.
class Error : public std::runtime_error {
 public:
  Error(oar_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  oar_status status() const noexcept { return status_; }

 private:
  oar_status status_;
};

using Shape = std::vector<int64_t>;

// Nothing in this namespace is part of the API.
namespace detail {

struct Access;

template <class T>
concept Element = std::same_as<T, double> || std::same_as<T, float> || std::same_as<T, int64_t> ||
    std::same_as<T, int32_t> || std::same_as<T, uint8_t> || std::same_as<T, bool>;

template <class R>
concept Elements = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
    Element<std::ranges::range_value_t<R>>;

template <class R>
concept WritableElements = Elements<R> && std::ranges::borrowed_range<R> &&
    std::ranges::output_range<R, std::ranges::range_value_t<R>>;

template <Element T>
oar_dtype dtype_of() {
  if (std::same_as<T, bool>) return OAR_BOOL;
  if (std::same_as<T, uint8_t>) return OAR_U8;
  if (std::integral<T>) return sizeof(T) == 8 ? OAR_I64 : OAR_I32;
  return sizeof(T) == 8 ? OAR_F64 : OAR_F32;
}

inline void check(oar_status status) {
  if (status != OAR_OK) throw Error(status, oar_last_error());
}

[[noreturn]] inline void bad_tensor(const std::string& expected, const std::string& got) {
  throw Error(OAR_INVALID_ARGUMENT, "tensor: expected " + expected + ", got " + got);
}

// Owns memory on a device.
class Memory {
 public:
  Memory() = default;
  Memory(oar_device device, size_t bytes) : device_(device), bytes_(bytes) {
    check(oar_allocate(device, bytes, &handle_));
  }
  Memory(Memory&& other) noexcept { *this = std::move(other); }
  Memory& operator=(Memory&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(bytes_, other.bytes_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (handle_ != nullptr) oar_free(device_, handle_);
  }

  oar_device device() const { return device_; }
  size_t bytes() const { return bytes_; }
  void* handle() const { return handle_; }

 private:
  oar_device device_ = {OAR_DEVICE_CPU, 0};
  size_t bytes_ = 0;
  void* handle_ = nullptr;
};

}  // namespace detail

// A read-only view of the caller's memory. It owns its shape and strides, but not its elements.
class ConstTensor {
 public:
  // No tensor, for an optional argument.
  ConstTensor() = default;

  // Strides count elements. Without them, the view is row-major without gaps.
  template <detail::Element T>
  ConstTensor(const T* data, Shape shape, Shape strides = {})
      : ConstTensor(detail::dtype_of<T>(), data, std::move(shape), std::move(strides)) {}

  // For element types that C++ lacks: OAR_F16 and OAR_BF16.
  ConstTensor(oar_dtype dtype, const void* data, Shape shape, Shape strides = {})
      : view_(oar_host_tensor(data, dtype, 0, nullptr)),
        shape_(std::move(shape)),
        strides_(std::move(strides)) {
    if (strides_.empty() || strides_.size() == shape_.size()) return;
    detail::bad_tensor(std::to_string(shape_.size()) + " strides", std::to_string(strides_.size()));
  }

  // All of a vector, span or array, in one dimension.
  template <detail::Elements R>
  ConstTensor(const R& elements)
      : ConstTensor(std::ranges::data(elements),
                    {static_cast<int64_t>(std::ranges::size(elements))}) {}

  // The same in another shape, which must have as many elements.
  template <detail::Elements R>
  ConstTensor(const R& elements, Shape shape)
      : ConstTensor(std::ranges::data(elements), std::move(shape)) {
    double count = 1;  // exact for any size that memory can hold, and safe from overflow
    for (const int64_t size : shape_) count *= static_cast<double>(size);
    if (count == static_cast<double>(std::ranges::size(elements))) return;
    std::string sizes;
    for (const int64_t size : shape_) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
    detail::bad_tensor("a shape of " + std::to_string(std::ranges::size(elements)) + " elements",
                       "[" + sizes + "]");
  }

  // A C or DLPack descriptor, which may be of another device's memory.
  explicit ConstTensor(const oar_tensor& view) : view_(view) {
    if (view.ndim < 0 || view.ndim > 64 || (view.ndim > 0 && view.shape == nullptr)) {
      detail::bad_tensor("a shape of 0 to 64 sizes",
                         view.shape == nullptr ? "a null pointer" : std::to_string(view.ndim));
    }
    shape_.assign(view.shape, view.shape + view.ndim);
    if (view.strides != nullptr) strides_.assign(view.strides, view.strides + view.ndim);
  }

 private:
  friend detail::Access;

  std::optional<oar_tensor> view_;  // without its shape and strides, which move with this object
  Shape shape_;
  Shape strides_;
};

// A view that may be written. It is made in the same ways, from memory that is not const.
class Tensor : public ConstTensor {
 public:
  Tensor() = default;

  template <detail::Element T>
  Tensor(T* data, Shape shape, Shape strides = {})
      : ConstTensor(data, std::move(shape), std::move(strides)) {}

  Tensor(oar_dtype dtype, void* data, Shape shape, Shape strides = {})
      : ConstTensor(dtype, data, std::move(shape), std::move(strides)) {}

  template <detail::WritableElements R>
  Tensor(R&& elements)  // NOLINT(bugprone-forwarding-reference-overload): a Tensor is no range
      : ConstTensor(elements) {}

  template <detail::WritableElements R>
  Tensor(R&& elements, Shape shape) : ConstTensor(elements, std::move(shape)) {}

  explicit Tensor(const oar_tensor& view) : ConstTensor(view) {}
};

struct ContextOptions {
  std::string device = {};                 // such as "reference"; empty: the tensors' own
  std::string provider = {};               // empty: the device's default
  const oar_executor* executor = nullptr;  // must outlive the context; null: Oarlock's thread pool
  void* stream = nullptr;
  bool allow_tf32 = false;  // as OAR_ALLOW_TF32
};

// Where calls run. It owns a workspace on their device, which grows as they need, so it serves one
// call at a time: give each thread its own. A copy has its own workspace.
class Context {
 public:
  Context() = default;
  explicit Context(ContextOptions options) : options_(std::move(options)) {}
  Context(const Context& other) : options_(other.options_) {}
  Context& operator=(const Context& other) { return *this = Context(other); }
  Context(Context&&) = default;
  Context& operator=(Context&&) = default;
  ~Context() = default;

 private:
  friend detail::Access;

  ContextOptions options_;
  detail::Memory workspace_;
};

namespace detail {

struct Access {
  static std::optional<oar_tensor> to_c(const ConstTensor& tensor) {
    std::optional<oar_tensor> view = tensor.view_;
    if (!view) return view;
    view->ndim = static_cast<int32_t>(tensor.shape_.size());
    view->shape = tensor.shape_.data();
    view->strides = tensor.strides_.empty() ? nullptr : tensor.strides_.data();
    return view;
  }

  template <class Options, class = decltype(Options::struct_size)>
  static std::optional<Options> to_c(const Options& options) {
    return options;
  }

  static void note_device(const std::optional<oar_tensor>& tensor, oar_device& device) {
    if (tensor) device = tensor->device;
  }
  template <class Options>
  static void note_device(const Options& /*options*/, oar_device& /*device*/) {}

  template <class Function, class... Values>
  static void run(Context& context, Function function, const std::optional<Values>&... values) {
    const ContextOptions& options = context.options_;
    Memory& workspace = context.workspace_;
    oar_device device = {OAR_DEVICE_CPU, 0};
    (note_device(values, device), ...);
    if (workspace.device().type != device.type || workspace.device().id != device.id) {
      workspace = Memory();
    }
    const auto attempt = [&](size_t* query) {
      const oar_context where = {sizeof where,
                                 options.device.empty() ? nullptr : options.device.c_str(),
                                 options.provider.empty() ? nullptr : options.provider.c_str(),
                                 options.executor,
                                 options.stream,
                                 workspace.handle(),
                                 workspace.bytes(),
                                 query,
                                 options.allow_tf32 ? uint64_t{OAR_ALLOW_TF32} : 0};
      return function(&where, (values ? &*values : nullptr)...);
    };
    oar_status status = attempt(nullptr);
    if (status == OAR_WORKSPACE_TOO_SMALL) {
      size_t bytes = 0;
      check(attempt(&bytes));
      workspace = Memory();  // first, so that the two never add up
      workspace = Memory(device, bytes);
      status = attempt(nullptr);
    }
    check(status);
  }
};

// Calls a C entry point with tensors and a C option struct.
template <class Function, class... Arguments>
void call(Context& context, Function function, const Arguments&... arguments) {
  Access::run(context, function, Access::to_c(arguments)...);
}

}  // namespace detail
}  // namespace oarlock

#endif  // OARLOCK_TYPES_HPP_
