// The innermost loops of the elementwise losses, for the driver in map.cc. Their sources are a
// form's inputs, then the upstream, then its constants.
#if defined(OAR_CPU_MAP_LOSS_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_LOSS_LOOPS_INL_H_
#undef OAR_CPU_MAP_LOSS_LOOPS_INL_H_
#else
#define OAR_CPU_MAP_LOSS_LOOPS_INL_H_
#endif

#include <oarlock/losses.h>

#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/map/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/losses/loss_catalogue.inc"

// What an inner loop stores: one of these, or the gradient of that number.
inline constexpr int kLossTerm = -1;
inline constexpr int kDivisorTerm = -2;
inline constexpr int kNoTerm = -3;

template <int kTerm, class V>
HWY_INLINE V pick_term(const LossTerms<V>& terms) {
  if constexpr (kTerm < 0) {
    return terms.loss;
  } else {
    return terms.gradients[kTerm];
  }
}

template <class Form, int kFirst, int kSecond, class T, size_t... kInput, size_t... kConstant>
HWY_NOINLINE void apply_loss(const Stream<T>* sources, T* first, T* second, int count,
                             bool bypasses_cache, std::index_sequence<kInput...> /*inputs*/,
                             std::index_sequence<kConstant...> /*constants*/) {
  using V = Vec<T>;
  std::array<Stream<T>, Form::kInputs> inputs = {sources[kInput]...};
  Stream<T> upstream = sources[Form::kInputs];
  [[maybe_unused]] const std::array<V, Form::kConstants> constants = {
      V::load(sources[Form::kInputs + 1 + kConstant].data)...};
  // The loss comes with a gradient only in a forward op, whose upstream is a constant.
  const V first_upstream = V::load(upstream.data);
  const auto next = [&]() OAR_LAMBDA {
    Pair<V> values;
    if constexpr (kFirst == kDivisorTerm) {
      values.first = Form::divisor_term(V::load(inputs[kInput].data)..., constants[kConstant]...);
    } else {
      const LossTerms<V> terms =
          Form::apply(kSecond == kLossTerm ? first_upstream : V::load(upstream.data),
                      V::load(inputs[kInput].data)..., constants[kConstant]...);
      values = {pick_term<kFirst>(terms), pick_term<kSecond>(terms)};
    }
    ((inputs[kInput].data += inputs[kInput].step), ...);
    upstream.data += upstream.step;
    return values;
  };
  // Two vectors give the compiler chains to interleave. Rarer terms do not repay the build time.
  constexpr int kVectors = kFusesMulAdd && (kFirst == kLossTerm || kFirst == 0) ? 2 : 1;
  for (ptrdiff_t at = 0; at != count; at += kVectors * V::kLanes) {
    // As in map-inl.h. A fourth input is mostly absent, and `second` mostly a buffer.
    constexpr uintptr_t kAhead = 3072;
    for (uintptr_t ahead = kAhead; ahead < kAhead + sizeof(V) * kVectors; ahead += kCacheLine) {
      for (int i = 0; i < std::min(Form::kInputs, 3); ++i) {
        prefetch(reinterpret_cast<uintptr_t>(inputs[i].data) + ahead);
      }
      if (!bypasses_cache) prefetch(reinterpret_cast<uintptr_t>(first + at) + ahead);
    }
    std::array<Pair<V>, kVectors> values;
#pragma GCC unroll 2
    for (Pair<V>& value : values) value = next();
#pragma GCC unroll 2
    for (int i = 0; i < kVectors; ++i) {
      if (kIsX86 && kFirst >= 0 && bypasses_cache) {
        hn::Stream(values[i].first.raw, typename V::Tag(), first + at + i * V::kLanes);
      } else {
        values[i].first.store(first + at + i * V::kLanes);
      }
      if constexpr (kSecond != kNoTerm) values[i].second.store(second + at + i * V::kLanes);
    }
  }
}

// Both ways of storing a gradient share one loop, to keep the build short.
template <class Form, int kFirst, int kSecond, bool kBypassesCache, class T>
void loss_loop(const Stream<T>* sources, T* first, T* second, int count) {
  apply_loss<Form, kFirst, kSecond>(sources, first, second, count, kBypassesCache,
                                    std::make_index_sequence<Form::kInputs>(),
                                    std::make_index_sequence<Form::kConstants>());
}

template <class Form, int kFirst, int kSecond = kNoTerm, bool kBypassesCache = false>
inline constexpr Formula kLossFormula = {loss_loop<Form, kFirst, kSecond, kBypassesCache, float>,
                                         loss_loop<Form, kFirst, kSecond, kBypassesCache, double>};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
