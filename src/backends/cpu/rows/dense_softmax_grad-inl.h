// The gradient of a softmax, y (dy - Σ y dy), for dense rows of one type. It has so little
// arithmetic that buffers would take most of its time, so this goes from tensor to tensor, a row at
// a time, and converts 16-bit values in registers.
#if defined(OAR_CPU_ROWS_DENSE_SOFTMAX_GRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_DENSE_SOFTMAX_GRAD_INL_H_
#undef OAR_CPU_ROWS_DENSE_SOFTMAX_GRAD_INL_H_
#else
#define OAR_CPU_ROWS_DENSE_SOFTMAX_GRAD_INL_H_
#endif

#include "backends/cpu/rows/rows-inl.h"
#include "backends/cpu/simd/even_odd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// In both products, a y of 0 must give 0 even against an infinity. Checking for that more than
// doubles the arithmetic, so the plain sum is taken first. If it is below this, which is less than
// half a ULP of the largest float, every dy and dy - Σ y dy is finite, and needs no check.
inline constexpr double kModerateMean = 1e30;

// Moves consecutive elements to and from two vectors. places() says which lane has which.
template <class Stored>
struct Packet {
  using T = std::conditional_t<kIsNarrow<Stored>, float, Stored>;
  using V = Vec<T>;

  static HWY_INLINE Pair<V> places() {
    return {hn::Iota(typename V::Tag(), 0), hn::Iota(typename V::Tag(), V::kLanes)};
  }
  static HWY_INLINE Pair<V> load(const Stored* from) {
    if constexpr (kIsNarrow<Stored>) {
      const auto* bits = reinterpret_cast<const uint16_t*>(from);
      return {Stored::load(bits), Stored::load(bits + V::kLanes)};
    } else {
      return {V::load(from), V::load(from + V::kLanes)};
    }
  }
  static HWY_INLINE void store(Pair<V> values, Stored* to) {
    if constexpr (kIsNarrow<Stored>) {
      Stored::store(values.first, reinterpret_cast<uint16_t*>(to));
      Stored::store(values.second, reinterpret_cast<uint16_t*>(to) + V::kLanes);
    } else {
      values.first.store(to);
      values.second.store(to + V::kLanes);
    }
  }
};

#if HWY_TARGET != HWY_SCALAR
template <>
struct Packet<BFloat16> {
  using T = float;
  using V = Vec<T>;

  static HWY_INLINE Pair<V> places() {
    const V even = V(hn::Iota(Floats(), 0)) * 2;
    return {even, even + 1};
  }
  static HWY_INLINE Pair<V> load(const BFloat16* from) {
    return load_even_odd(reinterpret_cast<const uint16_t*>(from));
  }
  static HWY_INLINE void store(Pair<V> values, BFloat16* to) {
    store_even_odd(values, reinterpret_cast<uint16_t*>(to));
  }
};
#endif

template <class Stored>
class DenseSoftmaxGrad {
 public:
  using T = typename Packet<Stored>::T;
  using V = Vec<T>;
  enum { kUpstream, kY, kGradX, kGradMask };

  // The upstream gradient may also be one value for each row, as it is after a sum.
  static bool suits(const KernelCall& call) {
    const auto& operands = call.loop->operands;
    const auto is_dense = [&](int i) {
      return operands[i].dtype == operands[kY].dtype &&
             (operands[i].axis_stride == 1 || (i == kUpstream && operands[i].axis_stride == 0));
    };
    return call.arguments.has(kGradX) && !call.arguments.has(kGradMask) && is_dense(kUpstream) &&
           is_dense(kY) && is_dense(kGradX) &&
           call.loop->axis_size >= std::max<int64_t>(kPacket, kWidestVector);
  }

  DenseSoftmaxGrad(const KernelCall& call, double scale)
      : upstream_(*call.loop, kUpstream),
        y_(*call.loop, kY),
        grad_x_(*call.loop, kGradX),
        scale_(static_cast<T>(scale)) {}

  // A whole row is summed just before it is written. A part always has a single row.
  void measure(const Tile& tile) {
    if (!tile.is_whole())
      for_each_row(tile, [&](const Row& row) OAR_LAMBDA { of_part_ = mean_of(row); });
  }
  RowStats stats_of(int /*row*/) const {
    return {.others = of_part_.plain, .exp_upstream = of_part_.checked};
  }
  void adopt(const Tile& /*tile*/, const MergedStats& stats) {
    of_part_ = {static_cast<T>(stats.whole[0].others), static_cast<T>(stats.whole[0].exp_upstream)};
  }

  void finish(const Tile& tile) {
    const bool is_whole = tile.is_whole();
    for_each_row(tile, [&](const Row& row) OAR_LAMBDA {
      const Mean mean = is_whole ? mean_of(row) : of_part_;
      std::abs(mean.plain) < kModerateMean ? write<false>(row, mean.plain)
                                           : write<true>(row, mean.checked);
    });
  }

 private:
  static constexpr ptrdiff_t kPacket = 2 * V::kLanes;

  struct Row {
    const Stored* upstream;
    ptrdiff_t upstream_mask;  // for an index: all ones, or 0 to read one packet again and again
    const Stored* y;
    Stored* grad_x;
    ptrdiff_t classes;
  };

  struct Mean {
    T plain;
    T checked;
  };

  template <class Visit>
  HWY_INLINE void for_each_row(const Tile& tile, Visit visit) const {
    const bool is_repeated = upstream_.axis_stride() == 0;
    const ptrdiff_t classes = tile.own_classes();
    std::array<Stored, kPacket> repeated = {};
    for (int64_t done = 0; done < tile.rows();) {
      int64_t rows = tile.rows() - done;
      const auto start_of = [&](const View& view) {
        const View::Run run = view.run_at(tile.first_row() + done, tile.first_class());
        rows = std::min(rows, run.length);
        return reinterpret_cast<Stored*>(run.data);
      };
      const Stored* upstream = start_of(upstream_);
      const Stored* y = start_of(y_);
      Stored* grad_x = start_of(grad_x_);
      for (int64_t i = 0; i < rows; ++i) {
        const Stored* own = upstream + i * upstream_.stride();
        if (is_repeated) repeated.fill(*own);
        visit({is_repeated ? repeated.data() : own, is_repeated ? 0 : -1, y + i * y_.stride(),
               grad_x + i * grad_x_.stride(), classes});
      }
      done += rows;
    }
  }

  template <bool kChecks>
  static HWY_INLINE V product(V y, V value) {
    return kChecks ? weighted(y, value) : y * value;
  }

  static HWY_INLINE Mean mean_of(const Row& row) {
    const T plain = sum<false>(row);
    return {plain, std::abs(plain) < kModerateMean ? plain : sum<true>(row)};
  }

  // Here and in write(), the last packet ends with the row, and may overlap the one before.
  template <bool kChecks>
  static HWY_INLINE T sum(const Row& row) {
    const auto terms = [&](ptrdiff_t at) OAR_LAMBDA {
      const Pair<V> dy = Packet<Stored>::load(row.upstream + (at & row.upstream_mask));
      const Pair<V> y = Packet<Stored>::load(row.y + at);
      return Pair<V>{product<kChecks>(y.first, dy.first), product<kChecks>(y.second, dy.second)};
    };
    const ptrdiff_t last = row.classes - kPacket;
    const V overlap = static_cast<int>(-row.classes & (kPacket - 1));
    const Pair<V> places = Packet<Stored>::places();
    const Pair<V> tail = terms(last);
    V block =
        zero_if(places.first < overlap, tail.first) + zero_if(places.second < overlap, tail.second);
    const auto add = [&](ptrdiff_t at) OAR_LAMBDA {
      const Pair<V> both = terms(at);
      block = block + (both.first + both.second);
    };
    constexpr ptrdiff_t kBlock = LongSum<T>::kBlock;
    LongSum<T> blocks = {0, 0};
    ptrdiff_t at = 0;
    for (; at + kBlock <= last; at += kBlock) {
      for (ptrdiff_t i = 0; i < kBlock; i += kPacket) add(at + i);
      blocks.take(block);
    }
    for (; at < last; at += kPacket) add(at);
    return RowSums<T>::of_lanes(last < kBlock ? block : blocks.with(block));
  }

  template <bool kChecks>
  HWY_INLINE void write(const Row& row, V mean) const {
    const V scale = scale_;
    const auto gradient = [&](ptrdiff_t at) OAR_LAMBDA {
      const Pair<V> dy = Packet<Stored>::load(row.upstream + (at & row.upstream_mask));
      const Pair<V> y = Packet<Stored>::load(row.y + at);
      return Pair<V>{product<kChecks>(y.first, dy.first - mean) * scale,
                     product<kChecks>(y.second, dy.second - mean) * scale};
    };
    // It is computed first and stored last, in case the output is one of the inputs.
    const ptrdiff_t last = row.classes - kPacket;
    const Pair<V> tail = gradient(last);
    for (ptrdiff_t at = 0; at < last; at += kPacket)
      Packet<Stored>::store(gradient(at), row.grad_x + at);
    Packet<Stored>::store(tail, row.grad_x + last);
  }

  View upstream_;
  View y_;
  View grad_x_;
  T scale_;
  Mean of_part_ = {};
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
