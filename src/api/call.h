// What each op's C entry point does. Operands stand in the order of the op's declaration.
#pragma once

#include <oarlock/oarlock.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "api/builtin.h"
#include "api/status.h"
#include "runtime/dispatch.h"

namespace oar::api {

template <size_t kSize>
struct OpName {
  // NOLINTNEXTLINE(google-explicit-constructor, modernize-avoid-c-arrays)
  constexpr OpName(const char (&name)[kSize]) { std::copy_n(name, kSize, text.begin()); }
  std::array<char, kSize> text = {};
};

// A template, so that each op looks its declaration up once.
template <OpName kName>
oar_status call(const oar_context* context, std::initializer_list<const oar_tensor*> operands,
                const void* options = nullptr) {
  return oar::guarded([&] {
    static const oar::OpDecl& op = oar::find_op(kName.text.data());
    oar::dispatch(oar::builtin_registry(), op, context, operands, options);
  });
}

}  // namespace oar::api
