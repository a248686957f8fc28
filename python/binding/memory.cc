#include "binding/memory.h"

#include <algorithm>
#include <cstdlib>

#include "platform/buffer_cache.h"
#include "platform/pages.h"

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

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): scratch needs no value
Workspace::Workspace(size_t bytes) {
  if (bytes <= small_.size()) return;
  large_.reset(new std::byte[bytes]);
  BufferCache& cache = BufferCache::instance();
  std::byte* cached = cache.is_better_than(large_.get(), bytes) ? cache.take(bytes) : nullptr;
  if (cached != nullptr) {
    large_.reset();
    data_ = cached;
  } else {
    data_ = large_.get();
    advise_huge_pages(data_, bytes);
  }
}

Workspace::~Workspace() {
  if (data_ != nullptr && large_ == nullptr) BufferCache::instance().give_back(data_);
}

}  // namespace oar::python
