// The part of CTC that touches every class of a frame: the softmax, and filling the gradient.
#if defined(OAR_CPU_CTC_FRAMES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_CTC_FRAMES_INL_H_
#undef OAR_CPU_CTC_FRAMES_INL_H_
#else
#define OAR_CPU_CTC_FRAMES_INL_H_
#endif

#include <span>
#include <utility>

#include "backends/cpu/ctc/steps-inl.h"
#include "backends/cpu/simd/sum-inl.h"
#include "backends/cpu/simd/transfer-inl.h"
#include "base/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// One sequence's part of a tensor of [frames, batch, classes].
class FrameRows {
 public:
  FrameRows() = default;
  FrameRows(const Tensor& tensor, int64_t sequence) : tensor_(&tensor), sequence_(sequence) {}

  bool is_present() const { return tensor_ != nullptr; }
  int64_t classes() const { return tensor_->shape[2]; }

  // A frame's row, from this class on.
  Grid row(int64_t frame, int64_t first = 0) const {
    const Dims& strides = tensor_->strides;
    const int64_t offset = frame * strides[0] + sequence_ * strides[1] + first * strides[2];
    return {tensor_->data + offset * size_of(tensor_->dtype), tensor_->dtype, 0, strides[2]};
  }

  template <class T>
  void read(int64_t frame, int64_t first, int count, T* to) const {
    for (int done = 0; done < count; done += kTransfer) {
      read_grid(row(frame, first + done), 1, std::min(kTransfer, count - done), to + done, 0);
    }
  }

  template <class T>
  void write(int64_t frame, int64_t first, int count, const T* from) const {
    for (int done = 0; done < count; done += kTransfer) {
      write_grid(from + done, 0, 1, std::min(kTransfer, count - done), row(frame, first + done));
    }
  }

  void gather(int64_t frame, std::span<const int64_t> classes, double* to) const {
    const auto count = static_cast<int>(classes.size());
    for (int done = 0; done < count; done += kTransfer) {
      read_indexed(row(frame), &classes[done], std::min(kTransfer, count - done), to + done);
    }
  }

  void scatter(int64_t frame, std::span<const int64_t> classes, const double* from) const {
    const Grid to = row(frame);
    for (const int64_t k : classes) {
      std::byte* element = to.data + k * to.stride * size_of(to.dtype);
      if (to.dtype == DType::kF32) {
        *reinterpret_cast<float*>(element) = static_cast<float>(*from++);
      } else {
        store_element(element, to.dtype, *from++);
      }
    }
  }

  void fill(int64_t begin, int64_t end, double value) const {
    if (begin >= end) return;
    if (tensor_->dtype == DType::kF64) return fill_as(begin, end, value);
    fill_as(begin, end, static_cast<float>(value));
  }

 private:
  static constexpr int kTransfer = 4096;

  template <class T>
  void fill_as(int64_t begin, int64_t end, T value) const {
    Buffer<T, kTransfer> values;
    std::fill_n(values.begin(), std::min<int64_t>(kTransfer, classes()), value);
    for (int64_t frame = begin; frame < end; ++frame) {
      for (int64_t first = 0; first < classes(); first += kTransfer) {
        const auto count = static_cast<int>(std::min<int64_t>(kTransfer, classes() - first));
        write(frame, first, count, values.data());
      }
    }
  }

  const Tensor* tensor_ = nullptr;
  int64_t sequence_ = 0;
};

// Measures frames of logits. If there is a gradient, it also writes `scale` times their softmax
// there, which is final for all but the own classes. A row that fits the buffer is read and
// exponentiated once.
template <class T>
class FrameSoftmax {
 public:
  FrameSoftmax(FrameRows logits, FrameRows gradient, std::span<const int64_t> own_classes,
               double scale)
      : logits_(logits), gradient_(gradient), own_classes_(own_classes), scale_(scale) {}

  // `next` is the frame to prefetch.
  OtherClasses run(int64_t frame, int64_t next) {
    const int64_t classes = logits_.classes();
    const bool fits = classes <= kBlock;
    V highest = -kInfinity;
    for (int64_t first = 0; first < classes; first += kBlock) {
      read(frame, first);
      highest = at_least(highest, highest_in_block());
    }
    const T max = highest_lane(highest);

    double own = 0;
    double others = 0;
    for (int64_t first = 0; first < classes; first += kBlock) {
      if (!fits) read(frame, first);
      exponentiate(max, logits_.row(next, first),
                   (gradient_.is_present() ? gradient_ : logits_).row(frame, first));
      for (const int64_t k : own_classes_) {
        if (k >= first && k < first + count_) own += std::exchange(block_[k - first], 0);
      }
      others += sum_of(block_.data(), padded_count());
    }

    const V factor = scale_ / (own + others);
    for (int64_t first = 0; gradient_.is_present() && first < classes; first += kBlock) {
      if (!fits) {
        read(frame, first);
        exponentiate(max, logits_.row(frame, first), gradient_.row(frame, first));
      }
      T* values = block_.data();
      for (int i = 0, end = count_; i < end; i += V::kLanes) {
        (V::load(values + i) * factor).store(values + i);
      }
      gradient_.write(frame, first, count_, values);
    }
    return {max, others};
  }

 private:
  using V = Vec<T>;
  static constexpr int kBlock = 16384;
  static constexpr int kGroup = 32;  // as many as `sum_of` adds at once
  static_assert(kGroup % (2 * V::kLanes) == 0);

  int padded_count() const { return static_cast<int>(round_up(count_, kGroup)); }

  void read(int64_t frame, int64_t first) {
    count_ = static_cast<int>(std::min<int64_t>(kBlock, logits_.classes() - first));
    std::fill_n(block_.begin() + padded_count() - kGroup, kGroup, static_cast<T>(-kInfinity));
    logits_.read(frame, first, count_, block_.data());
  }

  V highest_in_block() const {
    V even = -kInfinity;
    V odd = -kInfinity;
    for (int i = 0; i < padded_count(); i += 2 * V::kLanes) {
      even = at_least(even, V::load(&block_[i]));
      odd = at_least(odd, V::load(&block_[i + V::kLanes]));
    }
    return at_least(even, odd);
  }

  // This is the slow step, so the memory that comes next is fetched meanwhile.
  void exponentiate(V max, const Grid& to_read, const Grid& to_write) {
    constexpr int kLine = kCacheLine / sizeof(T);
    const auto source = reinterpret_cast<uintptr_t>(to_read.data);
    const auto target = reinterpret_cast<uintptr_t>(to_write.data);
    const int64_t size = size_of(to_read.dtype);
    T* values = block_.data();
    for (int line = 0, end = padded_count(); line < end; line += kLine) {
      prefetch<2>(source + line * size);
      prefetch<2>(target + line * size);
      for (int i = line; i < line + kLine; i += V::kLanes) {
        exp_nonpositive(V::load(values + i) - max).store(values + i);
      }
    }
  }

  FrameRows logits_;
  FrameRows gradient_;
  std::span<const int64_t> own_classes_;
  double scale_;
  int count_ = 0;  // of the classes in the block
  Buffer<T, kBlock> block_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
