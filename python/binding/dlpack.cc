#include "binding/dlpack.h"

#include "base/error.h"

namespace nb = nanobind;

namespace oar::python::dlpack {
namespace {

template <class T>
T* pointer_in(nb::handle capsule, const char* name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

}  // namespace

const ExchangeTable* find_exchange_table(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const auto* table = pointer_in<const ExchangeTable>(capsule, "dlpack_exchange_api");
  while (table != nullptr && table->version.major != kMajorVersion) table = table->older;
  return table != nullptr && table->export_view != nullptr ? table : nullptr;
}

Contents open_capsule(nb::handle capsule) {
  if (auto* legacy = pointer_in<LegacyTensor>(capsule, LegacyTensor::kCapsuleName)) {
    return {&legacy->tensor, 0};
  }
  auto* versioned = pointer_in<VersionedTensor>(capsule, VersionedTensor::kCapsuleName);
  if (versioned == nullptr) {
    fail(OAR_INVALID_DTYPE, "expected an unused DLPack capsule from __dlpack__, got ",
         nb::repr(capsule).c_str());
  }
  if (versioned->version.major != kMajorVersion) {
    fail(OAR_INVALID_DTYPE, "expected DLPack version ", kMajorVersion, ", got version ",
         versioned->version.major);
  }
  return {&versioned->tensor, versioned->flags};
}

}  // namespace oar::python::dlpack
