// Makes the library's own code commit the fault that is named, to show that a sanitizer sees it.
#include <oarlock/oarlock.h>

#include <array>
#include <string_view>
#include <thread>
#include <vector>

#include "base/dims.h"
#include "layout/overlap.h"

int main(int count, char** arguments) {
  const std::string_view fault = count > 1 ? arguments[1] : "";
  constexpr int64_t kSize = 1000;
  std::vector<float> values(fault == "address" ? kSize - 1 : kSize);
  const oar_tensor x = oar_host_tensor(values.data(), OAR_F32, 1, &kSize);
  const auto call = [&] { oar_relu(nullptr, &x, &x); };
  call();
  if (fault == "thread") {
    const std::array<std::jthread, 2> callers = {std::jthread(call), std::jthread(call)};
  }
  if (fault == "undefined") {
    // Strides that no checked tensor has.
    oar::may_overlap_itself({.shape = {3, 3}, .strides = {INT64_MAX, INT64_MAX}});
  }
}
