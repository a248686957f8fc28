// The inner loops of the elementwise losses. Their inputs are a form's inputs, and their constants
// a factor for the gradients and then the form's constants. A loop that gives a gradient alone
// takes each element's upstream as a last input.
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

template <class Form, class... Forms>
inline constexpr bool kIsOneOf = (std::is_same_v<Form, Forms> || ...);

template <class Form, int kFirst, int kSecond,
          bool kReadsUpstream = (kFirst >= 0 && kSecond == kNoTerm)>
struct LossBody : LoopBody<Form::kInputs + (kReadsUpstream ? 1 : 0), 1 + Form::kConstants> {
  // These are the unweighted distances, which PyTorch too computes in a single pass.
  static constexpr bool kConvertsInRegisters =
      kIsOneOf<Form, MseLoss, L1Loss, SmoothL1Loss, HuberLoss>;
  static constexpr bool kIsLight =
      kConvertsInRegisters || kIsOneOf<Form, HingeLoss, HingeEmbeddingLoss, MarginRankingLoss>;
  // Two vectors give the compiler chains to interleave. Rarer terms do not repay the build time.
  static constexpr int kVectors =
      kFusesMulAdd && (kFirst == kLossTerm || kFirst == 0 || kConvertsInRegisters) ? 2 : 1;
  static constexpr bool kMayBypassCache = kFirst >= 0;
  static constexpr bool kMayBeSummed = !kReadsUpstream;

  template <class V, class... More>
  static OAR_FORMULA auto apply(V first, More... more) {
    return pick(std::array<V, 1 + sizeof...(More)>{first, more...},
                std::make_index_sequence<Form::kInputs>(),
                std::make_index_sequence<Form::kConstants>());
  }

 private:
  template <class V, size_t kCount, size_t... kInput, size_t... kConstant>
  static OAR_FORMULA auto pick(const std::array<V, kCount>& arguments,
                               std::index_sequence<kInput...> /*inputs*/,
                               std::index_sequence<kConstant...> /*constants*/) {
    [[maybe_unused]] constexpr size_t kFirstConstant = kCount - Form::kConstants;
    if constexpr (kFirst == kDivisorTerm) {
      return Form::divisor_term(arguments[kInput]..., arguments[kFirstConstant + kConstant]...);
    } else {
      V upstream = arguments[kFirstConstant - 1];
      if constexpr (kReadsUpstream) upstream = upstream * arguments[Form::kInputs];
      const LossTerms<V> terms =
          Form::apply(upstream, arguments[kInput]..., arguments[kFirstConstant + kConstant]...);
      if constexpr (kFirst == kLossTerm) {
        return terms.loss;
      } else if constexpr (kSecond == kLossTerm) {
        return Pair<V>{terms.gradients[kFirst], terms.loss};
      } else {
        return terms.gradients[kFirst];
      }
    }
  }
};

template <class Form, int kFirst, int kSecond = kNoTerm>
inline constexpr const Formula& kLossFormula = kFormula<LossBody<Form, kFirst, kSecond>>;

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
