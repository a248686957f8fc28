#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/head/sparse.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include <bit>
#include <utility>

#include "backends/cpu/head/sparse-inl.h"
#include "backends/cpu/matmul/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// A counter-based generator, with a token in each lane. Its number for a class depends on the
// token's key and the class alone, and is uniform over keys, since the last steps are one to one.
template <class T>
class RandomGenerator {
 public:
  using Tag = typename Vec<T>::Tag;
  using Words = hn::Rebind<uint32_t, Tag>;

  explicit RandomGenerator(std::span<const head::Token> tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      low_[i] = static_cast<uint32_t>(tokens[i].sampling.key);
      high_[i] = static_cast<uint32_t>(tokens[i].sampling.key >> 32);
    }
  }

  // Odd numbers from 1 to 2^31, so that none is 0 and their mean is the middle.
  HWY_INLINE Vec<T> draw(int lane, int64_t for_class) const {
    const Words words;
    auto x = hn::Add(hn::LoadU(words, low_.data() + lane),
                     hn::Set(words, static_cast<uint32_t>(for_class) * 0x9E3779B9U));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(words, 0x7FEB352DU));
    x = hn::Add(hn::Xor(x, hn::ShiftRight<15>(x)), hn::LoadU(words, high_.data() + lane));
    x = hn::Or(hn::ShiftRight<1>(hn::Mul(x, hn::Set(words, 0x846CA68BU))), hn::Set(words, 1));
    const auto number = hn::BitCast(hn::Rebind<int32_t, Tag>(), x);
    if constexpr (sizeof(T) == 8) {
      return hn::PromoteTo(Tag(), number);
    } else {
      return hn::ConvertTo(Tag(), number);
    }
  }

  static constexpr double kRange = 0x1p31;

 private:
  std::array<uint32_t, kStrip<T>> low_ = {};
  std::array<uint32_t, kStrip<T>> high_ = {};
};

template <class T>
T* row_at(const MatrixView& matrix, int64_t row) {
  return reinterpret_cast<T*>(matrix.data) + row * matrix.row_stride;
}

// A bit for each of a strip's columns that is not 0 in this row. A NaN counts.
template <class T>
HWY_INLINE uint32_t survivors(const T* row, int64_t columns) {
  static_assert(kStrip<T> <= 32);
  uint64_t zeros = 0;
  for (int lane = 0; lane < kStrip<T>; lane += Vec<T>::kLanes) {
    if (lane >= columns) break;
    uint64_t bits = 0;
    hn::StoreMaskBits(typename Vec<T>::Tag(), (Vec<T>::load(row + lane) == 0).raw,
                      reinterpret_cast<uint8_t*>(&bits));
    zeros |= bits << lane;
  }
  return static_cast<uint32_t>(~zeros & ((uint64_t{1} << columns) - 1));
}

// The end runs the same vector code as the rest, so that an element's bits don't depend on its
// place.
template <class T>
HWY_INLINE void add_line(T factor, const T* line, int64_t length, T* sum) {
  using V = Vec<T>;
  const V scale = factor;
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + V::kLanes <= length; i += V::kLanes) {
    mul_add(scale, V::load(line + i), V::load(sum + i)).store(sum + i);
  }
  if (i == length) return;
  std::array<T, V::kLanes> last = {};
  std::array<T, V::kLanes> last_sum = {};
  std::copy(line + i, line + length, last.begin());
  std::copy(sum + i, sum + length, last_sum.begin());
  mul_add(scale, V::load(last.data()), V::load(last_sum.data())).store(last_sum.data());
  std::copy_n(last_sum.begin(), length - i, sum + i);
}

// Calls visit(its first column, its elements, how many) for each piece of a row of any matrix.
template <class T, class Visit>
HWY_INLINE void for_each_line(const MatrixView& matrix, int64_t row, Visit visit) {
  const bool in_place = matrix.dtype == kDTypeOf<T> && matrix.column_stride == 1 &&
                        reinterpret_cast<uintptr_t>(matrix.data) % sizeof(T) == 0;
  if (in_place) return visit(0, row_at<T>(matrix, row), matrix.columns);
  constexpr int64_t kPiece = 2048;
  Buffer<T, kPiece> line;
  for (int64_t first = 0; first < matrix.columns; first += kPiece) {
    const int64_t length = std::min(kPiece, matrix.columns - first);
    read_matrix(matrix.row_range(row, 1).column_range(first, length), line.data(), 0);
    visit(first, line.data(), length);
  }
}

// Calls visit(row, its survivors) in order. The matching row of `matrix` is far from the last one
// and mostly not in a cache, so it is asked for one visit ahead.
template <class T, class Visit>
HWY_INLINE void for_each_survivor(const MatrixView& strip, const MatrixView& matrix, Visit visit) {
  constexpr int64_t kMostAhead = 4096;
  const int64_t size = size_of(matrix.dtype);
  const int64_t bytes = matrix.column_stride == 1 ? std::min(matrix.columns * size, kMostAhead) : 0;
  int64_t pending_row = 0;
  uint32_t pending = 0;
  for (int64_t row = 0; row < strip.rows; ++row) {
    const uint32_t found = survivors(row_at<T>(strip, row), strip.columns);
    if (found == 0) continue;
    const auto start = reinterpret_cast<uintptr_t>(matrix.data + row * matrix.row_stride * size);
    for (int64_t at = 0; at < bytes; at += kCacheLine) prefetch<2>(start + at);
    if (pending != 0) visit(pending_row, pending);
    pending_row = row;
    pending = found;
  }
  if (pending != 0) visit(pending_row, pending);
}

}  // namespace

template <class T>
void Sparse<T>::sample(const MatrixView& strip, int64_t first_class,
                       std::span<const head::Token> tokens, const MatrixView& class_sums,
                       const MatrixView& residuals) {
  using V = Vec<T>;
  const int count = static_cast<int>(tokens.size());
  const RandomGenerator<T> random(tokens);
  std::array<T, kStrip<T>> floors = {};
  std::array<T, kStrip<T>> at_labels = {};
  std::array<T, kStrip<T>> taken = {};
  const auto label_of = [&](int i) -> T* {
    const int64_t row = tokens[i].picks[0].index - first_class;
    return row >= 0 && row < strip.rows ? row_at<T>(strip, row) + i : nullptr;
  };
  for (int i = 0; i < count; ++i) {
    floors[i] = static_cast<T>(tokens[i].sampling.floor);
    if (T* label = label_of(i)) {
      at_labels[i] = std::exchange(*label, 0);
      *row_at<T>(class_sums, tokens[i].picks[0].index - first_class) += at_labels[i];
    }
  }
  for (int64_t row = 0; row < strip.rows; ++row) {
    T* const values = row_at<T>(strip, row);
    V sum = 0;
    for (int lane = 0; lane < kStrip<T>; lane += V::kLanes) {
      if (lane >= count) break;
      const V exact = select(V::first_lanes(count - lane), V::load(values + lane), V(0));
      const V floor = V::load(floors.data() + lane);
      const V size = abs(exact);
      const V threshold =
          floor * (random.draw(lane, first_class + row) * (1 / RandomGenerator<T>::kRange));
      const V sampled = zero_if(size <= threshold, with_sign_of(exact, at_least(size, floor)));
      sampled.store(values + lane);
      // An infinity is kept as it is, and must not leave inf - inf here.
      const V change = select(size < floor, exact - sampled, V(0));
      (V::load(taken.data() + lane) + change).store(taken.data() + lane);
      sum = sum + exact;
    }
    *row_at<T>(class_sums, row) += hn::GetLane(hn::SumOfLanes(typename V::Tag(), sum.raw));
  }
  for (int i = 0; i < count; ++i) {
    if (T* label = label_of(i)) *label = at_labels[i];
    row_at<T>(residuals, 0)[i] += taken[i];
  }
}

template <class T>
void Sparse<T>::add_by_class(const MatrixView& strip, const MatrixView& token_rows,
                             const MatrixView& sums) {
  for_each_survivor<T>(strip, sums, [&](int64_t row, uint32_t tokens) OAR_LAMBDA {
    for (; tokens != 0; tokens &= tokens - 1) {
      const int i = std::countr_zero(tokens);
      add_line(row_at<T>(strip, row)[i], row_at<T>(token_rows, i), sums.columns,
               row_at<T>(sums, row));
    }
  });
}

template <class T>
void Sparse<T>::add_by_token(const MatrixView& strip, const MatrixView& class_rows,
                             const MatrixView& sums) {
  for_each_survivor<T>(strip, class_rows, [&](int64_t row, uint32_t found) OAR_LAMBDA {
    for_each_line<T>(class_rows, row, [&](int64_t first, const T* line, int64_t length) OAR_LAMBDA {
      for (uint32_t tokens = found; tokens != 0; tokens &= tokens - 1) {
        const int i = std::countr_zero(tokens);
        add_line(row_at<T>(strip, row)[i], line, length, row_at<T>(sums, i) + first);
      }
    });
  });
}

template <class T>
void Sparse<T>::add_multiple(double factor, const MatrixView& row, const MatrixView& sum) {
  for_each_line<T>(row, 0, [&](int64_t first, const T* line, int64_t length) OAR_LAMBDA {
    add_line(static_cast<T>(factor), line, length, row_at<T>(sum, 0) + first);
  });
}

template struct Sparse<float>;
template struct Sparse<double>;

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
