// Reads a slab's logits, a panel of classes at a time. No two tokens share a lane, and panels start
// at fixed classes, so nothing about the batch can reach a token's bits.
#if defined(OAR_CPU_HEAD_SLAB_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_HEAD_SLAB_INL_H_
#undef OAR_CPU_HEAD_SLAB_INL_H_
#else
#define OAR_CPU_HEAD_SLAB_INL_H_
#endif

#include "backends/cpu/head/engine.h"
#include "backends/cpu/matmul/kernels-inl.h"
#include "backends/cpu/rows/sweep-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/rows/divergence.inc"
#include "formulas/rows/further_stats.inc"

using head::Reading;
using head::Slab;
using head::Token;

inline constexpr int kPanelClasses = 256;

// `first_class` counts from the start of the slab.
template <class T>
HWY_INLINE Panel panel_of(size_t lanes, int64_t first_class, int64_t classes = kPanelClasses) {
  return {.along = false,
          .rows = static_cast<int>(lanes),
          .classes = static_cast<int>(classes),
          .line_stride = kStrip<T>,
          .first_row = 0,
          .first_class = first_class};
}

template <class T, class Visit>
HWY_INLINE void for_each_panel(const Slab& slab, size_t tokens, Visit visit) {
  for (int64_t first = 0; first < slab.products.rows; first += kPanelClasses) {
    visit(panel_of<T>(tokens, first, std::min<int64_t>(kPanelClasses, slab.products.rows - first)));
  }
}

// One number of each token, in its lane.
template <class T, class Get>
HWY_INLINE PerRow<T>& gather(PerRow<T>& lanes, std::span<const Token> tokens, Get get) {
  T* values = lanes.padded_for(static_cast<int>(tokens.size()));
  for (const Token& token : tokens) *values++ = static_cast<T>(get(token));
  return lanes;
}

template <class T>
HWY_INLINE T& element(Matrix<T> panel, int64_t class_in_panel, size_t lane) {
  return panel.data[class_in_panel * kStrip<T> + static_cast<int64_t>(lane)];
}

// A panel's part of a column of the slab, or `fallback` where there is no such column.
template <class T>
class ClassValues {
 public:
  ClassValues(const MatrixView& column, T fallback) : column_(column) {
    if (!given()) values_.fill(fallback);
  }

  bool given() const { return column_.columns != 0; }

  PerClass<T> read(const Panel& panel) {
    if (given()) {
      read_matrix(column_.row_range(panel.first_class, panel.classes).transposed(), values_.data(),
                  0);
    }
    return {values_.data()};
  }

 private:
  MatrixView column_;
  Buffer<T, kPanelClasses> values_;
};

// The logits of the student or of the teacher.
template <class T>
class SlabLogits {
 public:
  using V = Vec<T>;

  static SlabLogits of_student(const Reading& reading, const Slab& slab) {
    return {reading.scale, reading.softcap, slab.products, slab.bias};
  }
  static SlabLogits of_teacher(const Reading& reading, const Slab& slab) {
    const head::Teacher teacher = reading.teacher.value_or(head::Teacher{});
    return {teacher.scale, teacher.softcap, slab.teacher_logits, slab.teacher_bias};
  }

  Matrix<T> products(const Panel& panel) const {
    return {reinterpret_cast<T*>(products_.at(panel.first_class, 0)), kStrip<T>};
  }
  // read() may leave its result here.
  Matrix<T> buffer() { return {buffer_.data(), kStrip<T>}; }

  Prefetch next_panel(const Panel& panel) const {
    constexpr ptrdiff_t kClassBytes = kStrip<T> * sizeof(T);
    return {reinterpret_cast<uintptr_t>(products(panel).data) + panel.classes * kClassBytes,
            sizeof(T), kClassBytes};
  }

  // With the bias, the scale and the cap.
  Matrix<T> read(const Panel& panel) {
    if (softcap_ != 0) {
      map(
          panel, buffer(),
          [gain = gain(), cap = V(softcap_)](V x, V bias)
              OAR_LAMBDA { return capped_logit(x + bias, gain, cap); },
          products(panel), bias_.read(panel));
    } else if (scale_ != 1 || bias_.given()) {
      map(
          panel, buffer(),
          [scale = V(scale_)](V x, V bias) OAR_LAMBDA { return scaled_logit(x + bias, scale); },
          products(panel), bias_.read(panel));
    } else {
      return products(panel);
    }
    return buffer();
  }

  // Replaces the products with `gradient` times the cap's slope.
  void chain_cap(const Panel& panel, Matrix<T> gradient) {
    map(
        panel, products(panel),
        [gain = gain()](V dz, V x, V bias) OAR_LAMBDA { return dz * cap_slope(x + bias, gain); },
        gradient, products(panel), bias_.read(panel));
  }

 private:
  SlabLogits(double scale, double softcap, const MatrixView& products, const MatrixView& bias)
      : scale_(scale), softcap_(softcap), products_(products), bias_(bias, 0) {}

  HWY_INLINE V gain() const { return scale_ / softcap_; }

  double scale_;
  double softcap_;
  const MatrixView& products_;
  ClassValues<T> bias_;
  Buffer<T, kPanelClasses * kStrip<T>> buffer_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
