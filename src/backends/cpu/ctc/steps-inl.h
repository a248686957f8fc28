// One frame's step through CTC's lattice, with a blank and a label in each lane.
#if defined(OAR_CPU_CTC_STEPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_CTC_STEPS_INL_H_
#undef OAR_CPU_CTC_STEPS_INL_H_
#else
#define OAR_CPU_CTC_STEPS_INL_H_
#endif

#include <cmath>

#include "backends/cpu/ctc/scratch.h"
#include "backends/cpu/simd/vec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/ctc/lattice.inc"
// This needs the one above.
#include "formulas/ctc/frames.inc"

using Doubles = Vec<double>;
using Weights = Scaled<Doubles>;
static_assert(ctc::kPadding % Doubles::kLanes == 0);

HWY_INLINE Weights load(ctc::ScaledArray from, int64_t i) {
  return {Doubles::load(from.mantissas + i), Doubles::load(from.exponents + i)};
}

HWY_INLINE void store(const Weights& weights, ctc::ScaledArray to, int64_t i) {
  weights.mantissa.store(to.mantissas + i);
  weights.exponent.store(to.exponents + i);
}

// One element, in every lane.
HWY_INLINE Weights broadcast(ctc::ScaledArray from, int64_t i) {
  return {from.mantissas[i], from.exponents[i]};
}

template <class T>
HWY_INLINE T highest_lane(Vec<T> x) {
  return hn::GetLane(hn::MaxOfLanes(typename Vec<T>::Tag(), x.raw));
}

HWY_INLINE double sum_of_lanes(Doubles x) {
  return hn::GetLane(hn::SumOfLanes(Doubles::Tag(), x.raw));
}

struct Emissions {
  double blank_mantissa;
  double blank_exponent;
  ctc::ScaledArray labels;  // 0 at -1, and past the last label
};

// The blanks from `begin` to `end`, in whole vectors, and the labels beside them.
struct Band {
  int64_t begin;
  int64_t end;
};

class Steps {
 public:
  static constexpr int kLanes = Doubles::kLanes;

  Steps(int64_t frames, int64_t labels, const double* repeats)
      : frames_(frames), labels_(labels), width_(round_up(labels + 1, kLanes)), repeats_(repeats) {}

  // The number of blanks, rounded up to whole vectors.
  int64_t width() const { return width_; }

  // A path takes at most one label in a frame. So none has yet reached the cells above this band,
  // and none could finish from those below it.
  Band band(int64_t frame) const {
    return {std::max<int64_t>(labels_ - (frames_ - frame), 0) / kLanes * kLanes,
            std::min(round_up(frame + 2, kLanes), width_)};
  }

  // Puts all the weight on one blank.
  void start(ctc::Cells cells, int64_t blank) const {
    for (int64_t j = -kLanes; j < width_; j += kLanes) {
      store(Weights::zero(), cells.blanks, j);
      store(Weights::zero(), cells.labels, j);
    }
    cells.blanks.mantissas[blank] = 1;
    cells.blanks.exponents[blank] = 0;
  }

  void copy(ctc::Cells from, ctc::Cells to) const {
    for (int64_t j = -kLanes; j < width_; j += kLanes) {
      store(load(from.blanks, j), to.blanks, j);
      store(load(from.labels, j), to.labels, j);
    }
  }

  // Makes alpha at `frame` from that of the frame before, which may be in the same place.
  HWY_NOINLINE void forward(int64_t frame, ctc::Cells from, Emissions emissions,
                            ctc::Cells to) const {
    const double* repeats = repeats_;
    const auto [begin, end] = band(frame);
    Weights blank_emission = {emissions.blank_mantissa, emissions.blank_exponent};
    for (int64_t j = end - kLanes; j >= begin; j -= kLanes) {
      auto next = arrivals(load(from.labels, j - 1), load(from.blanks, j), load(from.labels, j),
                           Doubles::load(repeats + j) == 1);
      store(next.blank * blank_emission, to.blanks, j);
      store(next.label * load(emissions.labels, j), to.labels, j);
    }
    // The next frame reads a little beyond this band.
    store(Weights::zero(), to.labels, begin - kLanes);
    if (end < width_) {
      store(Weights::zero(), to.blanks, end);
      store(Weights::zero(), to.labels, end);
    }
    normalise_if_due(frame, to);
  }

  // The weight of all paths, from the last frame's alpha.
  Weights total(ctc::Cells last) const {
    return (broadcast(last.blanks, labels_) + broadcast(last.labels, labels_ - 1)).normalised();
  }

  // Takes `beta` back to `frame`. It holds beta times the frame's emissions.
  //
  // It also finds how much weight passes through each of the frame's cells, in units of their own.
  // The labels' weights replace the mantissas of their `alpha`, and the blanks' sum is returned.
  HWY_NOINLINE double backward(int64_t frame, ctc::Cells beta, Emissions emissions,
                               ctc::Cells alpha) const {
    const double* repeats = repeats_;
    const auto [begin, end] = band(frame);
    Weights blank_emission = {emissions.blank_mantissa, emissions.blank_exponent};
    Doubles highest = -kInfinity;
    for (int64_t j = begin; j < end; j += kLanes) {
      auto next = arrivals(load(beta.labels, j), load(beta.blanks, j), load(beta.labels, j - 1),
                           Doubles::load(repeats + j) == 1);
      Weights blank = next.blank * load(alpha.blanks, j);
      Weights label = next.label * load(alpha.labels, j - 1);
      store(next.label * load(emissions.labels, j - 1), beta.labels, j - 1);
      store(next.blank * blank_emission, beta.blanks, j);
      store(blank, alpha.blanks, j);
      store(label, alpha.labels, j - 1);
      highest = at_least(highest, at_least(blank.exponent, label.exponent));
    }
    normalise_if_due(frame, beta);

    const Doubles origin = finite_origin(Doubles(highest_lane(highest)));
    Doubles blanks = 0;
    for (int64_t j = begin; j < end; j += kLanes) {
      blanks = blanks + load(alpha.blanks, j).relative_to(origin);
      load(alpha.labels, j - 1).relative_to(origin).store(alpha.labels.mantissas + j - 1);
    }
    return sum_of_lanes(blanks);
  }

 private:
  HWY_INLINE void normalise_if_due(int64_t frame, ctc::Cells cells) const {
    if (frame % kFramesPerNormalisation != 0) return;
    const auto [begin, end] = band(frame);
    for (int64_t j = begin; j < end; j += kLanes) {
      store(load(cells.blanks, j).normalised(), cells.blanks, j);
      store(load(cells.labels, j).normalised(), cells.labels, j);
    }
  }

  int64_t frames_;
  int64_t labels_;
  int64_t width_;
  const double* repeats_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
