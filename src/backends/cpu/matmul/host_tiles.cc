#include "backends/cpu/matmul/host_tiles.h"

#include <bit>

#include "platform/cpu_features.h"
#include "platform/libraries.h"

namespace oar::cpu::matmul {
namespace {

// From PyTorch's stable C interface, torch/csrc/stable/c/shim.h. A status of 0 means success.
struct Torch {
  int32_t (*brgemm)(int64_t m, int64_t n, int64_t k, int64_t ld_a, int64_t ld_b, int64_t ld_c,
                    int32_t dtype_a, int32_t dtype_b, int32_t dtype_c, bool add, const void* a,
                    const void* b, void* c, bool is_vnni) = nullptr;
  int32_t (*release)(bool is_vnni) = nullptr;
  int32_t (*could_pack)(int32_t dtype, bool* result) = nullptr;
  int32_t bfloat16 = 0;
  int32_t float32 = 0;

  // Asking first spares the user the error that a refused product would print.
  bool takes_pairs() const {
    bool result = false;
    return could_pack(bfloat16, &result) == 0 && result;
  }

  bool multiply(const TileProduct& p) const {
    return brgemm(p.rows, p.columns, p.depth, p.left_stride, p.columns, p.columns, bfloat16,
                  bfloat16, float32, false, p.left, p.right, p.sums, true) == 0;
  }
};

std::atomic<const Torch*> borrowed = nullptr;

// Small integers, whose products and sums are exact in any order.
bool gives_known_product(const Torch& torch) {
  constexpr int64_t kSide = kTileUnit;
  constexpr int64_t kDepth = 2 * kTileUnit;
  constexpr int64_t kLeftStride = 3 * kTileUnit;
  const auto left_at = [](int64_t i, int64_t k) { return (3 * i + 5 * k) % 67 - 33; };
  const auto right_at = [](int64_t k, int64_t j) { return (7 * k + 11 * j) % 71 - 35; };
  const auto bits_of = [](int64_t value) {
    return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16);
  };
  alignas(64) std::array<uint16_t, kSide* kLeftStride> left = {};
  alignas(64) std::array<uint16_t, kDepth* kSide> right = {};
  alignas(64) std::array<float, kSide* kSide> sums = {};
  sums.fill(1);
  for (int64_t i = 0; i < kSide; ++i) {
    for (int64_t k = 0; k < kDepth; ++k) {
      left[i * kLeftStride + k] = bits_of(left_at(i, k));
      right[(k / 2 * kSide + i) * 2 + k % 2] = bits_of(right_at(k, i));
    }
  }
  bool right_so_far =
      torch.multiply({kSide, kSide, kDepth, left.data(), kLeftStride, right.data(), sums.data()});
  right_so_far &= torch.release(true) == 0;
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    int64_t sum = 0;
    for (int64_t k = 0; k < kDepth; ++k) sum += left_at(i / kSide, k) * right_at(k, i % kSide);
    right_so_far &= sums[i] == static_cast<float>(sum);
  }
  return right_so_far;
}

template <class Function>
bool look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(find_symbol(library, name));
  return function != nullptr;
}

const Torch* find_torch() {
  void* library = loaded_library("torch_cpu");
  Torch found;
  int32_t (*bfloat16)() = nullptr;
  int32_t (*float32)() = nullptr;
  if (library == nullptr || !look_up(library, "torch_cpublas_brgemm", found.brgemm) ||
      !look_up(library, "torch_cpublas_brgemm_release", found.release) ||
      !look_up(library, "torch_cpublas_could_pack", found.could_pack) ||
      !look_up(library, "aoti_torch_dtype_bfloat16", bfloat16) ||
      !look_up(library, "aoti_torch_dtype_float32", float32)) {
    return nullptr;
  }
  found.bfloat16 = bfloat16();
  found.float32 = float32();
  if (!found.takes_pairs() || !gives_known_product(found)) return nullptr;
  static const Torch kept = found;
  return &kept;
}

}  // namespace

Support HostTiles::support() {
  // PyTorch also takes pairs on some processors without AMX, where its kernel is no better than
  // ours.
  const bool has_amx = detect_cpu_features().amx_bf16;
  if (!has_amx && requested_format().empty()) return Support::kAbsent;
  if (borrowed == nullptr) {
    const Torch* torch = find_torch();
    if (torch == nullptr) return Support::kAbsent;
    borrowed = torch;
  }
  return has_amx ? Support::kFaster : Support::kSlower;
}

HostTiles::~HostTiles() {
  if (used_) borrowed.load()->release(true);
}

bool HostTiles::multiply(const TileProduct& product) {
  const Torch& torch = *borrowed;
  used_ = used_ || torch.takes_pairs();
  return used_ && torch.multiply(product);
}

}  // namespace oar::cpu::matmul
