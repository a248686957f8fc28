// The plain softmax of dense rows, without tiles. One loop works on three rows: it finds the next
// one's maximum, exponentiates its own, and scales the one before. The two light steps wait for
// memory and the heavy one for arithmetic, so together they take little longer than it does alone.
#if defined(OAR_CPU_ROWS_DENSE_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_DENSE_SOFTMAX_INL_H_
#undef OAR_CPU_ROWS_DENSE_SOFTMAX_INL_H_
#else
#define OAR_CPU_ROWS_DENSE_SOFTMAX_INL_H_
#endif

#include "backends/cpu/rows/folds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
struct DenseSoftmax {
  using V = Vec<T>;
  static constexpr ptrdiff_t kLanes = V::kLanes;

  // Shorter rows are quicker to transpose. Longer ones push each other out of the cache.
  static bool suits(const View& x, const View& y, int64_t classes) {
    const auto is_dense = [](const View& view) {
      return view.dtype() == kDTypeOf<T> && view.axis_stride() == 1;
    };
    return is_dense(x) && is_dense(y) && classes >= 40 && classes <= 65536;
  }

  const View& x;
  const View& y;
  int64_t classes;
  bool zeroes_masked_rows;

  double operator()(int64_t begin, int64_t end) const {
    while (begin < end) {
      const View::Run from = x.run_at(begin);
      const View::Run to = y.run_at(begin);
      const int64_t rows = std::min({from.length, to.length, end - begin});
      run(reinterpret_cast<const T*>(from.data), reinterpret_cast<T*>(to.data), rows);
      begin += rows;
    }
    return 0;
  }

 private:
  // What passes from one step to the next.
  struct Stages {
    const T* next_x;
    const T* x;
    T* y;
    T* previous_y;
    V max;     // of x
    V factor;  // for previous_y
  };

  void run(const T* from, T* to, int64_t rows) const {
    Stages stages = {from, from, to, to, 0, 0};
    step<true, false, false>(stages);
    for (int64_t row = 0; row < rows; ++row) {
      // The last row stands in for the one that does not follow it.
      if (row + 1 < rows) stages.next_x += x.stride();
      if (row == 0) {
        step<true, true, false>(stages);
      } else {
        stages.y += y.stride();
        step<true, true, true>(stages);
      }
      stages.x = stages.next_x;
      stages.previous_y = stages.y;
    }
    step<false, false, true>(stages);
  }

  template <bool kFindsMax, bool kExponentiates, bool kScales>
  HWY_INLINE void step(Stages& stages) const {
    const Stages now = stages;
    const auto exponential = [&](ptrdiff_t at) OAR_LAMBDA {
      return kExponentiates ? exp_of_gap(V::load(now.x + at) - now.max) : V(0);
    };
    const auto scaled = [&](ptrdiff_t at) OAR_LAMBDA {
      return kScales ? V::load(now.previous_y + at) * now.factor : V(0);
    };
    const auto next = [&](ptrdiff_t at)
                          OAR_LAMBDA { return kFindsMax ? V::load(now.next_x + at) : V(0); };
    const auto store = [&](ptrdiff_t at, V e, V p) OAR_LAMBDA {
      if constexpr (kExponentiates) e.store(now.y + at);
      if constexpr (kScales) p.store(now.previous_y + at);
    };

    // The last vector ends with the row, and may overlap the one before. So it is read first and
    // stored last.
    const ptrdiff_t last = classes - kLanes;
    const ptrdiff_t whole = (classes - 1) & -kLanes;
    const V last_exponential = exponential(last);
    const V last_scaled = scaled(last);
    V max = next(last);
    V block = zero_if(V::first_lanes(static_cast<int>(whole - last)), last_exponential);
    LongSum<T> sum = {0, 0};
    ptrdiff_t at = 0;
    for (const ptrdiff_t paired = whole & (-2 * kLanes); at < paired;) {
      // The processor's own prefetcher starts anew at each page.
      constexpr uintptr_t kAhead = 2048;
      for (uintptr_t ahead = kAhead; ahead < kAhead + 2 * sizeof(V); ahead += kCacheLine) {
        if constexpr (kFindsMax) prefetch(reinterpret_cast<uintptr_t>(now.next_x + at) + ahead);
        if constexpr (kExponentiates) prefetch(reinterpret_cast<uintptr_t>(now.y + at) + ahead);
      }
      const V first = exponential(at);
      const V second = exponential(at + kLanes);
      store(at, first, scaled(at));
      store(at + kLanes, second, scaled(at + kLanes));
      max = RowMaxima<T>::combine(max, RowMaxima<T>::combine(next(at), next(at + kLanes)));
      block = block + (first + second);
      at += 2 * kLanes;
      if (kExponentiates && at % LongSum<T>::kBlock == 0) sum.take(block);
    }
    if (at < whole) {
      const V e = exponential(at);
      store(at, e, scaled(at));
      max = RowMaxima<T>::combine(max, next(at));
      block = block + e;
    }
    store(last, last_exponential, last_scaled);

    if constexpr (kFindsMax) {
      stages.max = RowMaxima<T>::of_lanes(max);
      if (zeroes_masked_rows) stages.max = zero_if(stages.max == -kInfinity, stages.max);
    }
    if constexpr (kExponentiates) {
      const V total = RowSums<T>::of_lanes(sum.with(block));
      stages.factor = zero_if(total == 0, 1 / total);
    }
  }
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
