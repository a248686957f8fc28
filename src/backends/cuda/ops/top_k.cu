// A block selects its row's k largest entries, and then sorts only those.
#include <oarlock/decoding_options.h>

#include "backends/cuda/decoding/selection.cuh"
#include "backends/cuda/ops/families.h"
#include "ops/decoding.h"

namespace oar::cuda {
namespace {

using decoding::TopK;

// A longer list is sorted in the workspace. Each block then needs its own, so there are few.
constexpr int kMostSharedEntries = 2048;
constexpr int64_t kMostBlocksWithWorkspace = 256;

struct Shared {
  Histogram histogram;
  unsigned listed;
};

// Puts the row's first k entries at the start of the list, in any order.
template <class T>
OAR_DEVICE void list_largest(const StridedRow& x, int classes, int k, Shared& shared,
                             Entry<T>* list) {
  if (threadIdx.x == 0) shared.listed = 0;
  const Cut<Key<T>> cut = cut_at_kth_largest<T>(x, classes, k, shared.histogram);
  // Among equal values the lowest indices win, which is a second selection.
  const auto from_end = [&](int j) { return static_cast<unsigned>(classes - 1 - j); };
  unsigned tie_floor = 0;
  if (cut.ties > 0) {
    int high_byte = 0;
    while (from_end(0) >> (8 * high_byte) > 255) ++high_byte;
    const auto key_at = [&](int j, unsigned& key) {
      key = from_end(j);
      return key_of(x.load<T>(j)) == cut.floor;
    };
    tie_floor =
        radix_select<unsigned>(classes, cut.ties, high_byte, 0, shared.histogram, key_at).floor;
  }
  for (int j = static_cast<int>(threadIdx.x); j < classes; j += static_cast<int>(blockDim.x)) {
    const Key<T> key = key_of(x.load<T>(j));
    if (key > cut.floor || (key == cut.floor && from_end(j) >= tie_floor)) {
      list[atomicAdd(&shared.listed, 1U)] = {key, static_cast<Key<T>>(j)};
    }
  }
}

// A bitonic sort. The count is a power of two.
template <class T>
OAR_DEVICE void sort(Entry<T>* list, unsigned count) {
  for (unsigned run = 2; run <= count; run *= 2) {
    for (unsigned gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (unsigned pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const Entry<T> first = list[low];
        const Entry<T> second = list[low + gap];
        if (second.precedes(first) != ((low & run) == 0)) continue;
        list[low] = second;
        list[low + gap] = first;
      }
    }
  }
  __syncthreads();
}

// `room` is the list's length. Without a workspace, the list follows Shared.
template <class T>
__global__ void __launch_bounds__(kMostDecodingThreads, 2)
    top_k_rows(const __grid_constant__ StridedRows rows, int k, int room, Entry<T>* workspace) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  Entry<T>* list = workspace != nullptr ? workspace + int64_t{blockIdx.x} * room
                                        : reinterpret_cast<Entry<T>*>(&shared + 1);
  const int own = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const bool fits = rows.classes <= room;
  for (int64_t number = blockIdx.x; number < rows.count; number += gridDim.x) {
    const StridedRow x = rows.row(TopK::kX, number);
    if (!fits) list_largest(x, rows.classes, k, shared, list);
    for (int j = own + (fits ? 0 : k); j < room; j += threads) {
      // A key of 0 is below that of -inf, so unused places sort last.
      list[j] = {fits && j < rows.classes ? key_of(x.load<T>(j)) : 0, static_cast<Key<T>>(j)};
    }
    sort(list, room);
    const StridedRow values = rows.row(TopK::kValues, number);
    const StridedRow indices = rows.row(TopK::kIndices, number);
    for (int j = own; j < k; j += threads) {
      const auto index = static_cast<int>(list[j].index);
      copy_element(values.element(j), x.element(index), size_of(x.dtype));
      *reinterpret_cast<int64_t*>(indices.element(j)) = index;
    }
    __syncthreads();
  }
}

void top_k(Call& call) {
  const StridedRows rows(call);
  if (rows.count == 0 || call.options<oar_top_k_options>().k == 0) return;
  const auto k = static_cast<int>(call.options<oar_top_k_options>().k);
  // Sorting a short row whole is quicker than selecting from it first.
  const int listed = rows.classes <= 2 * kWarpSize ? rows.classes : k;
  const auto room = static_cast<int>(std::bit_ceil(static_cast<unsigned>(listed)));
  const bool is_shared = room <= kMostSharedEntries;
  const int64_t blocks = lesser(rows.count, is_shared ? kMaxBlocks : kMostBlocksWithWorkspace);
  with_compute_type(call.dtype(), [&](auto type) {
    using T = decltype(type);
    Entry<T>* workspace = call.reserve<Entry<T>>(is_shared ? 0 : blocks * room);
    const auto bytes = static_cast<int>(sizeof(Shared) + (is_shared ? room : 0) * sizeof(Entry<T>));
    call.launch(top_k_rows<T>, {blocks, rows.threads(), bytes}, rows, k, room, workspace);
  });
}

}  // namespace

void add_top_k(Kernels& kernels) { kernels.add("top_k", OAR_LOOP_STRIDED, top_k); }

}  // namespace oar::cuda
