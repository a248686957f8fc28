#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "runtime/backend.h"
#include "runtime/device.h"
#include "runtime/memory_type.h"

namespace oar {

// Maps (device, provider, op, dtype, loop shape) to a kernel. It only grows, and may do so while
// other threads look things up.
class Registry {
 public:
  class Table {
   public:
    Table(const Backend& backend, const Provider& provider);

    const Backend& backend() const { return *backend_; }
    const Provider& provider() const { return *provider_; }
    const Kernel* find(const OpDecl& op, DType dtype, LoopShape shape) const {
      return slots_[op.index][static_cast<size_t>(dtype)][static_cast<size_t>(shape)];
    }
    bool supports(const OpDecl& op, DType dtype) const;

   private:
    using ByShape = std::array<const Kernel*, static_cast<size_t>(LoopShape::kStrided) + 1>;

    const Backend* backend_;
    const Provider* provider_;
    std::vector<std::array<ByShape, kFloatTypes.size()>> slots_;
  };

  // Adds further back ends, and returns those that it could not, each with its reason.
  using Discovery = std::vector<Backend> (*)(Registry&);

  // `discovery` runs once, when `backends` first prove not to be enough.
  explicit Registry(std::vector<Backend> backends, Discovery discovery = nullptr);
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  ~Registry();

  void discover() const;

  // Adds all that `make` returns, or if a name is taken, none. It is not called if `source` has
  // been added before.
  void add(const void* source, const std::function<std::vector<Backend>()>& make);

  // Unavailable ones too.
  std::vector<const Backend*> backends() const;

  // A null `device` means the first that takes `memory`; a null `provider`, the device's default.
  // Like the two below, it throws Error: nothing ever falls back to another device or provider.
  const Table& select(const char* device, const char* provider, oar_device memory) const;

  // `name` may end in a device's number, as "cuda:1" does.
  Device device_named(std::string_view name) const;
  Device device_holding(oar_device memory) const;

  // The plug-ins' devices that have been used so far. It starts no other.
  std::vector<Device> devices_in_use() const;

 private:
  struct Entry;

  template <class Predicate>
  const Entry* find(const Predicate& wanted) const;
  const Entry& entry_named(std::string_view name) const;
  const Entry& entry_holding(oar_device memory) const;
  [[noreturn]] void fail_to_find(std::string_view name, oar_device memory) const;

  std::atomic<Entry*> first_ = nullptr;
  std::mutex adding_;
  std::function<void()> discovery_;
  mutable std::once_flag discovered_;
  std::vector<Backend> absent_;
};

// Why a back end, or this provider of it, cannot run; empty if it can. It starts the driver.
std::string why_unavailable(const Backend& backend);
std::string why_unavailable(const Backend& backend, size_t provider);

}  // namespace oar
