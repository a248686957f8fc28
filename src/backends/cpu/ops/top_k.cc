#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/top_k.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/decoding_options.h>
#if OAR_BUILDS_TARGET
#include <cstring>

#include "backends/cpu/decoding/selection-inl.h"
#include "ops/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using decoding::TopK;
using Rows = StridedRows<3>::Rows;  // by the operands' numbers

// Up to this length, a row is too short to pay for a Selection.
constexpr int kLongestShortRow = 16;
// Elements that are read at once, from several rows.
constexpr int kTile = 4096;

// Values are copied bit for bit, so that -0 and each NaN stay as they are.
template <int kBytes, class Index>
HWY_INLINE void write_results_of(const Rows& rows, const Index* chosen) {
  const auto [x, values, indices] = rows;
  for (int64_t j = 0; j < values.length; ++j) {
    const int64_t index = chosen[j];
    std::memcpy(values.data + j * values.stride * kBytes, x.data + index * x.stride * kBytes,
                kBytes);
    reinterpret_cast<int64_t*>(indices.data)[j * indices.stride] = index;
  }
}

template <class Index>
HWY_INLINE void write_results(const Rows& rows, const Index* chosen) {
  switch (size_of(rows[TopK::kX].dtype)) {
    case 2: return write_results_of<2>(rows, chosen);
    case 4: return write_results_of<4>(rows, chosen);
    default: return write_results_of<8>(rows, chosen);
  }
}

// Takes a row in each lane, and ranks its values by comparing every pair.
template <class T>
void top_k_of_short_rows(const StridedRows<3>& all, Rows rows, int count) {
  using Key = hwy::MakeSigned<T>;
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr int kStride = kTile / kLongestShortRow;
  const hn::ScalableTag<Key> tag;
  const StridedRow& x = rows[TopK::kX];
  const auto length = static_cast<int>(x.length);
  Buffer<T, kTile> tile;
  for (int j = 0; j < length; ++j)
    Vec<T>(0).store(&tile[j * kStride + (count - 1) / kLanes * kLanes]);
  read_grid({x.data, x.dtype, x.stride, all.step(TopK::kX)}, length, count, tile.data(), kStride);

  Buffer<Key, kLongestShortRow * kLanes> keys;
  Buffer<Key, kLongestShortRow * kLanes> ranks;
  Buffer<Key, kLongestShortRow * kLanes> orders;
  for (int first = 0; first < count; first += kLanes) {
    for (int j = 0; j < length; ++j) {
      const auto own = keys_of(Vec<T>::load(&tile[j * kStride + first]));
      // It starts behind all earlier values, and trades places with each that it exceeds.
      auto rank = hn::Set(tag, j);
      for (int earlier = 0; earlier < j; ++earlier) {
        const auto passed = minus_one_if_above<Key>(own, hn::Load(tag, &keys[earlier * kLanes]));
        Key* other = &ranks[earlier * kLanes];
        hn::Store(hn::Sub(hn::Load(tag, other), passed), tag, other);
        rank = hn::Add(rank, passed);
      }
      hn::Store(own, tag, &keys[j * kLanes]);
      hn::Store(rank, tag, &ranks[j * kLanes]);
    }
    for (int j = 0; j < length; ++j) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        orders[lane * kLongestShortRow + ranks[j * kLanes + lane]] = j;
      }
    }
    for (int lane = 0; lane < std::min(kLanes, count - first); ++lane, all.advance(rows)) {
      write_results(rows, &orders[lane * kLongestShortRow]);
    }
  }
}

// Rows along an inner axis share their cache lines, so several are gathered at once.
template <class T>
void top_k_of_columns(const StridedRows<3>& all, Rows rows, int count, Selection<T>& selection) {
  const StridedRow& x = rows[TopK::kX];
  const auto length = static_cast<int>(x.length);
  Buffer<T, kTile> tile;
  read_grid({x.data, x.dtype, all.step(TopK::kX), x.stride}, count, length, tile.data(), length);
  for (int i = 0; i < count; ++i, all.advance(rows)) {
    const StridedRow dense = {reinterpret_cast<std::byte*>(&tile[i * length]), kDTypeOf<T>, 1,
                              length};
    write_results(rows, selection.indices_of_largest(dense));
  }
}

template <class T>
void top_k(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const int64_t k = arguments.options<oar_top_k_options>().k;
  const int64_t length = arguments.classes();
  const int axis = arguments.axis.value_or(0);
  const Tensor& x = arguments[TopK::kX];
  const StridedRows<3> all({&x, &arguments[TopK::kValues], &arguments[TopK::kIndices]}, axis);
  const bool is_short = length <= kLongestShortRow;
  const bool gathers = !is_short && length <= kTile / 2 && x.strides[axis] != 1;
  const auto longest_run = static_cast<int>(
      is_short || gathers ? kTile / std::max<int64_t>(length, kLongestShortRow) : kTile);
  const int64_t row_cost =
      is_short ? 8 * length : 64 + length / 2 + 16 * std::min<int64_t>(k, INT32_MAX);

  const auto task = [&](int64_t begin, int64_t end, std::byte* workspace) HWY_ATTR {
    Selection<T> selection(k, workspace);
    all.for_each_run(begin, end, longest_run, [&](int64_t, Rows rows, int count) HWY_ATTR {
      if (is_short) return top_k_of_short_rows<T>(all, rows, count);
      if (gathers) return top_k_of_columns(all, rows, count, selection);
      for (int i = 0; i < count; ++i, all.advance(rows)) {
        write_results(rows, selection.indices_of_largest(rows[TopK::kX]));
      }
    });
    return 0.0;
  };
  sum_over_rows(call, call.executor, row_cost, task);
}

oar_status run(const KernelCall& call) {
  needs_wide_keys(call.arguments) ? top_k<double>(call) : top_k<float>(call);
  return OAR_OK;
}

size_t workspace_bytes(const Arguments& arguments) {
  return selection_bytes(arguments, arguments.options<oar_top_k_options>().k);
}

void add_top_k(std::vector<Kernel>& kernels) {
  for (const DType dtype : kFloatTypes) {
    kernels.push_back({"top_k", dtype, LoopShape::kStrided, run, workspace_bytes});
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kTopK = OAR_FOR_EACH_TARGET(add_top_k);
}
#endif
