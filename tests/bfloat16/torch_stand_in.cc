// PyTorch's tile kernel as it behaves on AMX, where only a machine with those units can run the
// real one. It takes less than the real one does: nothing but whole tiles of bfloat16 in pairs.
#include "torch_stand_in.h"

#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <set>
#include <utility>

namespace {

// Not PyTorch's numbers, since its stable interface has callers ask for them.
constexpr int32_t kBFloat16 = 115;
constexpr int32_t kFloat32 = 106;

thread_local bool holds_tiles = false;

// The units take subnormal factors for 0, and flush subnormal sums.
float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? 0 : value; }
float widened(uint16_t bits) { return flushed(std::bit_cast<float>(uint32_t{bits} << 16)); }

void count_kernel(const std::array<int64_t, 7>& key) {
  static std::mutex mutex;
  static std::set<std::array<int64_t, 7>> known;
  const std::scoped_lock lock(mutex);
  if (known.insert(key).second) ++torch_stand_in().kernels;
}

}  // namespace

TorchStandIn& torch_stand_in() {
  static TorchStandIn state;
  return state;
}

extern "C" {

int32_t aoti_torch_dtype_bfloat16() { return kBFloat16; }
int32_t aoti_torch_dtype_float32() { return kFloat32; }

int32_t torch_cpublas_could_pack(int32_t dtype, bool* result) {
  *result = dtype == kBFloat16 && torch_stand_in().enabled;
  return 0;
}

int32_t torch_cpublas_brgemm_release(bool is_vnni) {
  if (is_vnni && std::exchange(holds_tiles, false)) --torch_stand_in().threads_in_use;
  return 0;
}

int32_t torch_cpublas_brgemm(int64_t m, int64_t n, int64_t k, int64_t ld_a, int64_t ld_b,
                             int64_t ld_c, int32_t dtype_a, int32_t dtype_b, int32_t dtype_c,
                             bool add, const void* a, const void* b, void* c, bool is_vnni) {
  TorchStandIn& state = torch_stand_in();
  const bool types_fit = dtype_a == kBFloat16 && dtype_b == kBFloat16 && dtype_c == kFloat32;
  const bool sizes_fit = m > 0 && n > 0 && k > 0 && m % 16 == 0 && k % 32 == 0;
  if (!state.enabled || !is_vnni || !types_fit || !sizes_fit || ld_a < k || ld_b < n || ld_c < n) {
    ++state.refusals;
    return 1;
  }
  ++state.products;
  state.last_left = a;
  count_kernel({m, n, k, ld_a, ld_b, ld_c, add ? 1 : 0});
  if (!std::exchange(holds_tiles, true)) ++state.threads_in_use;

  const auto* left = static_cast<const uint16_t*>(a);
  const auto* right = static_cast<const uint16_t*>(b);
  const bool misreads = state.misreads_pairs;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      float& out = static_cast<float*>(c)[i * ld_c + j];
      float sum = add ? out : 0;
      for (int64_t d = 0; d < k; ++d) {
        // The shape of b is [k / 2, ld_b, 2], as in PyTorch's own pack_vnni2.
        const int64_t at = misreads ? d * ld_b + j : (d / 2 * ld_b + j) * 2 + d % 2;
        sum += widened(left[i * ld_a + d]) * widened(right[at]);
      }
      out = flushed(sum);
    }
  }
  return 0;
}

}  // extern "C"
