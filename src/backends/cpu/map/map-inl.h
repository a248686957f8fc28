// Runs a pointwise formula over tensors, a chunk at a time: convert the inputs to the compute type,
// apply the formula, and convert the result. Only the inner loop is compiled for each formula. The
// driver, in map.cc, is shared, which keeps the binary small.
#if defined(OAR_CPU_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_INL_H_
#undef OAR_CPU_MAP_INL_H_
#else
#define OAR_CPU_MAP_INL_H_
#endif

#include <initializer_list>
#include <optional>
#include <span>
#include <utility>

#include "backends/cpu/float_mode.h"
#include "backends/cpu/simd/vec-inl.h"
#include "runtime/backend.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

inline constexpr int kMaxFormulaInputs = 8;
// Operand indices from this one on are free, for a kernel to add its own operands to a copy of the
// loop.
inline constexpr int kFirstAddedOperand = kMaxOperands - 2;

// Where a formula's argument comes from: an operand, or `constant` if there is none.
struct Source {
  int operand;
  double constant = 1;
};

inline Source constant(double value) { return {-1, value}; }

template <class T>
struct Stream {
  const T* data;
  ptrdiff_t step;  // to the next vector: 0 for a constant
};

inline constexpr int kLoopVectors = 4;
template <class T>
inline constexpr int kLoopStep = kLoopVectors* Vec<T>::kLanes;

// `count` is a multiple of kLoopStep. `second` is for a formula that gives a Pair.
template <class T>
using InnerLoop = void (*)(const Stream<T>* inputs, T* output, T* second, int count);

struct Formula {
  InnerLoop<float> for_float;
  InnerLoop<double> for_double;

  template <class T>
  InnerLoop<T> for_type() const {
    if constexpr (sizeof(T) == 8) {
      return for_double;
    } else {
      return for_float;
    }
  }
};

// How many vectors one iteration computes, so that their instructions can overlap. More take longer
// to compile, which is not worth it for processors so old that they lack FMA.
inline constexpr int kInterleaved = kFusesMulAdd ? kLoopVectors : 1;

template <auto kFormula, bool kPrefetches, bool kBypassesCache = false, class T, size_t... kInput>
HWY_INLINE void apply(const Stream<T>* inputs, T* output, T* second, int count,
                      std::index_sequence<kInput...> /*inputs*/) {
  std::array<Stream<T>, sizeof...(kInput)> streams = {inputs[kInput]...};
  const auto next = [&]() OAR_LAMBDA {
    const auto value = kFormula(Vec<T>::load(streams[kInput].data)...);
    ((streams[kInput].data += streams[kInput].step), ...);
    return value;
  };
  using Result = decltype(next());
  constexpr bool kIsPair = !std::is_same_v<Result, Vec<T>>;
  constexpr int kLanes = Vec<T>::kLanes;
  constexpr int kVectors = kIsPair ? (kInterleaved + 1) / 2 : kInterleaved;
  for (ptrdiff_t at = 0; at != count; at += kVectors * kLanes) {
    // The hardware prefetcher stops at each page boundary, so we prefetch across them.
    constexpr uintptr_t kAhead = 3072;
    constexpr size_t kTensorInputs = 3;  // later ones are mostly constants
    for (uintptr_t ahead = kAhead; kPrefetches && ahead < kAhead + sizeof(Vec<T>) * kVectors;
         ahead += kCacheLine) {
      for (size_t i = 0; i < std::min(streams.size(), kTensorInputs); ++i)
        prefetch(reinterpret_cast<uintptr_t>(streams[i].data) + ahead);
      prefetch(reinterpret_cast<uintptr_t>(output + at) + ahead);
      if constexpr (kIsPair) prefetch(reinterpret_cast<uintptr_t>(second + at) + ahead);
    }
    // All values are computed before any is stored. A store might alias an input, which would stop
    // the compiler from interleaving their instructions.
    std::array<Result, kVectors> values;
#pragma GCC unroll 4
    for (Result& value : values) value = next();
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      if constexpr (kIsPair) {
        values[i].first.store(output + at + i * kLanes);
        values[i].second.store(second + at + i * kLanes);
      } else if constexpr (kBypassesCache) {
        hn::Stream(values[i].raw, typename Vec<T>::Tag(), output + at + i * kLanes);
      } else {
        values[i].store(output + at + i * kLanes);
      }
    }
  }
}

template <class Result, class... Inputs>
std::index_sequence_for<Inputs...> inputs_of(Result (*formula)(Inputs...));

template <auto kFormula, bool kPrefetches, class T>
void inner_loop(const Stream<T>* inputs, T* output, T* second, int count) {
  apply<kFormula, kPrefetches>(inputs, output, second, count, decltype(inputs_of(kFormula))());
}

template <auto kForFloat, auto kForDouble, bool kPrefetches = true>
inline constexpr Formula kCompiled = {inner_loop<kForFloat, kPrefetches, float>,
                                      inner_loop<kForDouble, kPrefetches, double>};

#undef OAR_COMPILED
#define OAR_COMPILED(formula) kCompiled<formula<Vec<float>>, formula<Vec<double>>>

// A formula, and the operand that its values go to. An absent output is not computed.
struct Pass {
  static constexpr int kSum = -1;
  static constexpr int kNone = -2;

  const Formula* formula;
  int output;  // or kSum
  // Optional: a faster formula with the same results, for a chunk whose second argument (the
  // target) holds only zeros and ones.
  const Formula* for_hard_labels = nullptr;
  int second_output = kNone;  // or kSum, for a formula that gives a Pair
  // Optional: the same formula with non-temporal stores, which save reading the output's old
  // contents into the cache.
  const Formula* for_large_outputs = nullptr;
};

// Runs the passes in order on each chunk. Returns the sum of the values whose output is kSum, or
// nullopt if an input is outside its domain.
std::optional<double> run_map(const KernelCall& call, std::span<const Source> sources,
                              std::initializer_list<Pass> passes);

// Like run_map, but the second output is broadcast, as prelu's weight gradient is, and each of its
// elements gets the sum of its terms. It needs a workspace, and does not check domains.
void run_summing_map(const KernelCall& call, std::span<const Source> sources, const Pass& pass);
size_t summing_map_bytes(const Arguments& arguments, int summed);

// The op's inputs in order, with 1 for those that are absent.
struct Sources {
  std::array<Source, kMaxFormulaInputs> items = {};
  size_t count = 0;

  explicit Sources(const Arguments& arguments, std::optional<Source> before = {}) {
    if (before) push_back(*before);
    for (int i = 0; i < arguments.op.input_count(); ++i) push_back({i});
  }
  void push_back(Source source) { items[count++] = source; }
  std::span<const Source> all() const { return {items.data(), count}; }
};

inline void add_map(std::vector<Kernel>& kernels, std::string_view op, KernelFunction run) {
  for (const DType dtype : kFloatTypes) kernels.push_back({op, dtype, LoopShape::kMap, run});
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
