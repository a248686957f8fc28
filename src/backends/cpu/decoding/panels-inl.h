// Reads a row of any dtype and stride as dense panels of the compute type T.
#if defined(OAR_CPU_DECODING_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_DECODING_PANELS_INL_H_
#undef OAR_CPU_DECODING_PANELS_INL_H_
#else
#define OAR_CPU_DECODING_PANELS_INL_H_
#endif

#include "backends/cpu/decoding/rows.h"
#include "backends/cpu/simd/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
class PanelReader {
 public:
  static constexpr int kLength = 2048;

  struct Panel {
    const T* values;  // padded with -inf to whole vectors
    int count;        // without the padding
  };

  // The panel that starts at `first`. It lasts until the next call.
  HWY_INLINE Panel read(const StridedRow& row, int64_t first) {
    const auto count = static_cast<int>(std::min<int64_t>(kLength, row.length - first));
    if (row.dtype == kDTypeOf<T> && row.stride == 1 && count % Vec<T>::kLanes == 0) {
      return {reinterpret_cast<const T*>(row.data) + first, count};
    }
    read_grid({row.element(first), row.dtype, 0, row.stride}, 1, count, buffer_.data(), count);
    Vec<T>(-kInfinity).store(buffer_.data() + count);
    return {buffer_.data(), count};
  }

 private:
  Buffer<T, kLength + Vec<T>::kLanes> buffer_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
