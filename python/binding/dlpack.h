// The parts of DLPack's ABI, version 1, that oar_tensor does not cover.
#pragma once

#include <nanobind/nanobind.h>
#include <oarlock/types.h>

#include <cstdint>

namespace oar::python::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kCopiedFlag = 2;

enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBool = 6 };

struct Version {
  uint32_t major;
  uint32_t minor;
};

// What the two kinds of capsule hold.
struct VersionedTensor {
  static constexpr const char* kCapsuleName = "dltensor_versioned";

  Version version = {kMajorVersion, 0};
  void* manager = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  oar_tensor tensor = {};
};

struct LegacyTensor {
  static constexpr const char* kCapsuleName = "dltensor";

  oar_tensor tensor = {};
  void* manager = nullptr;
  void (*deleter)(LegacyTensor*) = nullptr;
};

struct ExchangeTable {
  Version version;
  const ExchangeTable* older;
  void* allocate;
  void* export_owning;
  void* import_owning;
  // Optional. Returns 0, or sets a Python error.
  int (*export_view)(void* object, oar_tensor* view);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

// The table that an array type offers, if it has one with `export_view`.
const ExchangeTable* find_exchange_table(nanobind::handle type);

struct Contents {
  oar_tensor* tensor;
  uint64_t flags;
};

// Looks into a capsule without consuming it, so that the capsule still owns the tensor.
Contents open_capsule(nanobind::handle capsule);

}  // namespace oar::python::dlpack
