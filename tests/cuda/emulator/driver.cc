#include "backends/cuda/vendor/driver.h"

#include <array>

#include "backends/cuda/runtime/device_code.h"
#include "machine.h"
#include "vendor.h"

struct CUctx_st {};

namespace emulator {
namespace {

using namespace oar::cuda::driver;

std::array<CUctx_st, oar::cuda::kMaxDevices> contexts;

Status get_context(Context* context) {
  const int id = *oar_emulator_context();
  *context = id < 0 ? nullptr : &contexts.at(id);
  return kSuccess;
}

Status set_context(Context context) {
  *oar_emulator_context() = context == nullptr ? -1 : static_cast<int>(context - contexts.data());
  return kSuccess;
}

}  // namespace

Symbols driver_symbols() {
  return {{"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
          {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)}};
}

}  // namespace emulator

oar::cuda::BuiltCode oar::cuda::built_code() {
  return {oar_emulator_machine()->machine_code, oar_emulator_machine()->ptx};
}
