#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "runtime/backend.h"

namespace oar {

// Maps (device, provider, op, dtype, loop shape) to a kernel.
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

  explicit Registry(std::vector<Backend> backends);
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  const std::vector<Backend>& backends() const { return backends_; }

  // A null `device` means the first that takes `memory`; a null `provider`, the device's default.
  // Throws Error: nothing ever falls back to another device or provider.
  const Table& select(const char* device, const char* provider, oar_device memory) const;

 private:
  const Backend& find_backend(const char* device, oar_device memory) const;

  std::vector<Backend> backends_;
  std::vector<Table> tables_;
};

// Such as "cuda:0".
std::string memory_name(oar_device memory);

// Pinned memory is host memory too.
oar_device canonical_memory(oar_device memory);

}  // namespace oar
