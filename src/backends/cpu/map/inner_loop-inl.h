// The loop that applies a formula to a block. It is the only code compiled for each formula.
#if defined(OAR_CPU_MAP_INNER_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_INNER_LOOP_INL_H_
#undef OAR_CPU_MAP_INNER_LOOP_INL_H_
#else
#define OAR_CPU_MAP_INNER_LOOP_INL_H_
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/simd/even_odd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

inline constexpr int kMaxFormulaInputs = 5;
inline constexpr int kMaxFormulaConstants = 4;

// A loop's lines hold elements of type E: float, double, or uint16_t for either 16-bit type.
template <class E>
using ComputeType = std::conditional_t<sizeof(E) == 8, double, float>;

// An input. Its element `i` of a line is data[i & mask], so with a mask of 0 the loop reads the
// line's first step over and over. That is how it gets a value that is constant along the line.
template <class E>
struct Stream {
  const E* data;
  ptrdiff_t line_stride;
  ptrdiff_t mask;
};

template <class E>
struct Sink {
  E* data;
  ptrdiff_t line_stride;
};

// What an inner loop works on. `length` is at least one step. If it is no multiple of the step, the
// last step overlaps the one before, so a sink must not be an input's memory.
template <class E>
struct Batch {
  std::array<Stream<E>, kMaxFormulaInputs> inputs;
  const double* constants;
  Sink<E> first;
  Sink<E> second;  // for a formula that gives a Pair
  int lines;
  int length;
  // Where a 16-bit loop puts its last result instead, densely and unrounded, if that will be
  // summed.
  float* terms;
  // Asks for non-temporal stores to `first`, which then lies in aligned vectors. They save reading
  // its old contents into the cache.
  bool bypasses_cache;
};

// What the driver knows of a formula.
struct Formula {
  template <class E>
  using InnerLoop = void (*)(const Batch<E>&);

  InnerLoop<float> for_float;
  InnerLoop<double> for_double;
  // Optional. These convert in registers, where the others need the driver to fill buffers.
  InnerLoop<uint16_t> for_float16;
  InnerLoop<uint16_t> for_bfloat16;
  int step_vectors;
  bool is_light;
};

// The defaults of a formula's description, which also has `apply(inputs..., constants...)`.
template <int kInputCount, int kConstantCount = 0>
struct LoopBody {
  static_assert(kInputCount <= kMaxFormulaInputs && kConstantCount <= kMaxFormulaConstants);
  static constexpr int kInputs = kInputCount;
  static constexpr int kConstants = kConstantCount;

  // How many vectors one step computes, so that their instructions can overlap. More take longer to
  // compile, which is not worth it for processors so old that they lack FMA.
  static constexpr int kVectors = kFusesMulAdd ? 4 : 1;
  // Whether it is hardly more than a copy, so that any pass over a buffer shows in its time.
  static constexpr bool kIsLight = false;
  static constexpr bool kConvertsInRegisters = false;  // needs kVectors of 2
  static constexpr bool kPrefetches = true;
  static constexpr bool kMayBypassCache = false;
  static constexpr bool kMayBeSummed = false;
};

namespace inner_loop_detail {

template <class Stored>
using Element = std::conditional_t<kIsNarrow<Stored>, uint16_t, Stored>;

// Moves a step's elements between memory and vectors of the compute type.
template <class Stored>
struct StepFormat {
  using V = Vec<ComputeType<Stored>>;

  static HWY_INLINE V constant(double value) { return value; }

  static HWY_INLINE V load(const Element<Stored>* step, int vector) {
    if constexpr (kIsNarrow<Stored>) {
      return Stored::load(step + vector * V::kLanes);
    } else {
      return V::load(step + vector * V::kLanes);
    }
  }

  template <size_t kVectors>
  static HWY_INLINE void store(const std::array<V, kVectors>& values, Element<Stored>* step) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) {
      if constexpr (kIsNarrow<Stored>) {
        Stored::store(values[i], step + i * V::kLanes);
      } else {
        values[i].store(step + i * V::kLanes);
      }
    }
  }

  template <size_t kVectors>
  static HWY_INLINE void store_unrounded(const std::array<V, kVectors>& values, float* step) {
    StepFormat<float>::store(values, step);
  }
};

#if HWY_TARGET != HWY_SCALAR
// A step's even elements go in one vector, and its odd ones in the other.
template <>
struct StepFormat<BFloat16> {
  using V = Vec<float>;

  static HWY_INLINE V constant(double value) {
    return hn::BitCast(Floats(), BFloat16::roundable(value));
  }

  static HWY_INLINE V load(const uint16_t* step, int vector) {
    const Pair<V> both = load_even_odd(step);
    return vector == 0 ? both.first : both.second;
  }

  static HWY_INLINE void store(const std::array<V, 2>& values, uint16_t* step) {
    store_even_odd({values[0], values[1]}, step);
  }

  static HWY_INLINE void store_unrounded(const std::array<V, 2>& values, float* step) {
    hn::StoreInterleaved2(values[0].raw, values[1].raw, Floats(), step);
  }
};
#endif

// The hardware prefetcher stops at each page boundary, so we prefetch across them.
template <size_t kStep, class E>
HWY_INLINE void prefetch_step(const E* at) {
  constexpr uintptr_t kAhead = 3072;
  for (uintptr_t byte = 0; byte < kStep * sizeof(E); byte += kCacheLine) {
    prefetch(reinterpret_cast<uintptr_t>(at) + kAhead + byte);
  }
}

template <class Body, class Stored, class E, size_t... kInput, size_t... kConstant>
HWY_INLINE void run(const Batch<E>& batch, std::index_sequence<kInput...> /*inputs*/,
                    std::index_sequence<kConstant...> /*constants*/) {
  using Format = StepFormat<Stored>;
  using V = typename Format::V;
  constexpr int kVectors = Body::kVectors;
  constexpr ptrdiff_t kStep = kVectors * V::kLanes;

  // Local copies, since the compiler must assume that any store may change `batch`.
  std::array<Stream<E>, Body::kInputs> inputs = {batch.inputs[kInput]...};
  [[maybe_unused]] const std::array<V, Body::kConstants> constants = {
      Format::constant(batch.constants[kConstant])...};
  E* first = batch.first.data;
  E* second = batch.second.data;
  float* terms = batch.terms;
  const bool sums = kIsNarrow<Stored> && Body::kMayBeSummed && terms != nullptr;
  const bool bypasses_cache =
      !kIsNarrow<Stored> && kIsX86 && Body::kMayBypassCache && batch.bypasses_cache;
  const ptrdiff_t length = batch.length;

  const auto step = [&](ptrdiff_t at) OAR_LAMBDA {
    const std::array<const E*, Body::kInputs> from = {inputs[kInput].data +
                                                      (at & inputs[kInput].mask)...};
    const auto value_at = [&](int i) OAR_LAMBDA {
      return Body::apply(Format::load(from[kInput], i)..., constants[kConstant]...);
    };
    constexpr bool kIsPair = !std::is_same_v<decltype(value_at(0)), V>;
    if constexpr (Body::kPrefetches) {
      constexpr size_t kPrefetchedInputs = 3;  // later ones are mostly absent
      for (size_t i = 0; i < std::min(from.size(), kPrefetchedInputs); ++i) {
        prefetch_step<kStep>(from[i]);
      }
      if (!bypasses_cache) prefetch_step<kStep>(first + at);
      // A loss's second result mostly goes to a buffer.
      if constexpr (kIsPair && !Body::kMayBeSummed) prefetch_step<kStep>(second + at);
    }
    // All values are computed before any is stored. A store might alias an input, which would stop
    // the compiler from interleaving their instructions.
    std::array<V, kVectors> firsts;
    [[maybe_unused]] std::array<V, kVectors> seconds;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      if constexpr (kIsPair) {
        const Pair<V> pair = value_at(i);
        firsts[i] = pair.first;
        seconds[i] = pair.second;
      } else {
        firsts[i] = value_at(i);
      }
    }
    if constexpr (kIsNarrow<Stored>) {
      if constexpr (kIsPair) Format::store(firsts, first + at);
      if (sums) {
        Format::store_unrounded(kIsPair ? seconds : firsts, terms + at);
      } else {
        Format::store(kIsPair ? seconds : firsts, (kIsPair ? second : first) + at);
      }
    } else {
      if (bypasses_cache) {
#pragma GCC unroll 4
        for (int i = 0; i < kVectors; ++i) {
          hn::Stream(firsts[i].raw, typename V::Tag(), first + at + i * V::kLanes);
        }
      } else {
        Format::store(firsts, first + at);
      }
      if constexpr (kIsPair) Format::store(seconds, second + at);
    }
  };

  for (int lines_left = batch.lines;;) {
    for (ptrdiff_t next = 0; next < length; next += kStep) step(std::min(next, length - kStep));
    if (--lines_left == 0) return;
    ((inputs[kInput].data += batch.inputs[kInput].line_stride), ...);
    first += batch.first.line_stride;
    second += batch.second.line_stride;
    if (sums) terms += length;
  }
}

template <class Body, class Stored>
void inner_loop(const Batch<Element<Stored>>& batch) {
  run<Body, Stored>(batch, std::make_index_sequence<Body::kInputs>(),
                    std::make_index_sequence<Body::kConstants>());
}

template <class Body, class Stored>
constexpr Formula::InnerLoop<uint16_t> narrow_loop() {
  if constexpr (kFusesMulAdd && Body::kConvertsInRegisters) return inner_loop<Body, Stored>;
  return nullptr;
}

}  // namespace inner_loop_detail

template <class Body>
inline constexpr Formula kFormula = {
    .for_float = inner_loop_detail::inner_loop<Body, float>,
    .for_double = inner_loop_detail::inner_loop<Body, double>,
    .for_float16 = inner_loop_detail::narrow_loop<Body, Float16>(),
    .for_bfloat16 = inner_loop_detail::narrow_loop<Body, BFloat16>(),
    .step_vectors = Body::kVectors,
    .is_light = Body::kIsLight};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
