#include "binding/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace oar::python {

Dims dense_strides_like(const Tensor& tensor) {
  // A stride of 0 says nothing of the order, so such a dimension keeps its place.
  std::array<int, kMaxRank> ordered{};
  int count = 0;
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.strides[d] != 0) ordered[count++] = d;
  }
  std::sort(ordered.begin(), ordered.begin() + count, [&](int a, int b) {
    return std::pair(-std::abs(tensor.strides[a]), a) < std::pair(-std::abs(tensor.strides[b]), b);
  });
  Dims strides = tensor.shape;
  int64_t stride = 1;
  for (int place = tensor.rank() - 1; place >= 0; --place) {
    const int d = tensor.strides[place] != 0 ? ordered[--count] : place;
    strides[d] = stride;
    stride *= std::max<int64_t>(tensor.shape[d], 1);
  }
  return strides;
}

void advise_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < 2 * kHugePage) return;
  void* start = data;
  size_t rest = bytes;
  std::align(kHugePage, kHugePage, start, rest);
  const size_t whole = rest / kHugePage * kHugePage;
  madvise(start, whole, MADV_HUGEPAGE);  // only advice: it may fail
#ifdef MADV_POPULATE_WRITE
  // The ends get small pages. If the block is fresh, two calls map them faster than their faults.
  unsigned char resident = 1;
  if (mincore(start, 1, &resident) != 0 || (resident & 1) != 0) return;
  const size_t head = round_up(static_cast<int64_t>(bytes - rest), sysconf(_SC_PAGESIZE));
  madvise(static_cast<std::byte*>(start) - head, head, MADV_POPULATE_WRITE);
  madvise(static_cast<std::byte*>(start) + whole, rest - whole, MADV_POPULATE_WRITE);
#endif
#endif
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): scratch needs no value
Workspace::Workspace(size_t bytes) {
  if (bytes <= small_.size()) return;
  large_.reset(new std::byte[bytes]);
  advise_huge_pages(large_.get(), bytes);
}

}  // namespace oar::python
