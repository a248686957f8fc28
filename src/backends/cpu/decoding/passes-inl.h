// The passes that `sample` makes over a row.
#if defined(OAR_CPU_DECODING_PASSES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_DECODING_PASSES_INL_H_
#undef OAR_CPU_DECODING_PASSES_INL_H_
#else
#define OAR_CPU_DECODING_PASSES_INL_H_
#endif

#include <optional>

#include "backends/cpu/decoding/noise-inl.h"
#include "backends/cpu/decoding/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T>
struct Peak {
  T logit;
  int64_t panel;  // where the first panel that has it starts
};

// Returns nothing if the row has NaN, or only -inf.
template <class T>
std::optional<Peak<T>> find_peak(const StridedRow& row) {
  using V = Vec<T>;
  const typename V::Tag tag;
  PanelReader<T> reader;
  Peak<T> peak = {-std::numeric_limits<T>::infinity(), -1};
  for (int64_t first = 0; first < row.length; first += PanelReader<T>::kLength) {
    const auto [logits, count] = reader.read(row, first);
    V most = -kInfinity;
    Mask<T> numbers = V::first_lanes(V::kLanes);
    for (int i = 0; i < count; i += V::kLanes) {
      const V x = V::load(logits + i);
      most = at_least(x, most);
      numbers = numbers & (x == x);  // NOLINT(misc-redundant-expression)
    }
    if (!hn::AllTrue(tag, numbers.raw)) return std::nullopt;
    const T logit = hn::GetLane(hn::MaxOfLanes(tag, most.raw));
    if (logit > peak.logit) peak = {logit, first};
  }
  return peak.panel >= 0 ? std::optional(peak) : std::nullopt;
}

template <class T>
int64_t index_of(const StridedRow& row, const Peak<T>& peak) {
  PanelReader<T> reader;
  const auto [logits, count] = reader.read(row, peak.panel);
  return peak.panel + (std::find(logits, logits + count, peak.logit) - logits);
}

// Some whole panels of a row.
struct Part {
  const StridedRow& row;
  int64_t begin;
  int64_t end;
};

// The vectors of a panel that hold a logit of at least `floor`. Listing them first spares the later
// loops a branch that the processor could not predict.
template <class T>
struct LiveVectors {
  HWY_INLINE LiveVectors(const T* logits, int length, T floor) {
    int found = 0;
    for (int i = 0; i < length; i += Vec<T>::kLanes) {
      starts[found] = i;
      found += !hn::AllFalse(typename Vec<T>::Tag(), (floor <= Vec<T>::load(logits + i)).raw);
    }
    count = found;
  }

  Buffer<int, PanelReader<T>::kLength / Vec<T>::kLanes> starts;
  int count;
};

template <class T>
struct Contender {
  Rank<T> rank;
  double score;

  void merge(const Contender& later) {
    if (later.score > score) *this = later;
  }
};

// The class with the highest score among those that rank ahead of `cutoff`. A part may have none
// that beats kLeastNoise, but the class with the largest logit does.
template <class T>
Contender<T> find_winner(const Part& part, const Tempering<T> tempering, uint64_t key,
                         const Rank<T> cutoff) {
  using V = Vec<T>;
  PanelReader<T> reader;
  Buffer<T, PanelReader<T>::kLength> ceilings;
  Contender<T> best = {cutoff, kLeastNoise};
  for (int64_t first = part.begin; first < part.end; first += PanelReader<T>::kLength) {
    const auto panel = reader.read(part.row, first);
    const T* logits = panel.values;
    // Equal logits in earlier panels rank behind the cutoff.
    const T floor = first + panel.count <= cutoff.index
                        ? std::nextafter(cutoff.logit, std::numeric_limits<T>::infinity())
                        : cutoff.logit;
    const LiveVectors<T> live(logits, panel.count, floor);
    const auto ceiling_at = [&](int i) OAR_LAMBDA {
      const V x = V::load(logits + i);
      return select(x < floor, V(-kInfinity),
                    tempering.approximate(x) + noise_ceiling<T>(key, first + i));
    };
    // Two at a time, because the generator is one long chain of dependent instructions.
    for (int v = 0; v < live.count; v += 2) {
      const int one = live.starts[v];
      const int other = live.starts[std::min(v + 1, live.count - 1)];
      const Pair<V> both = {ceiling_at(one), ceiling_at(other)};
      both.first.store(&ceilings[one]);
      both.second.store(&ceilings[other]);
    }
    for (int v = 0; v < live.count; ++v) {
      const int start = live.starts[v];
      if (hn::AllTrue(typename V::Tag(), (V::load(&ceilings[start]) < best.score).raw)) continue;
      for (int i = start; i < start + V::kLanes; ++i) {
        if (ceilings[i] < best.score || !cutoff.is_behind(logits[i], first + i)) continue;
        best.merge(
            {{logits[i], first + i}, tempering.exact(logits[i]) + gumbel_noise(key, first + i)});
      }
    }
  }
  return best;
}

// Sums of probabilities, relative to the likeliest class's.
struct Masses {
  double ahead;
  double others;

  void merge(const Masses& later) {
    ahead += later.ahead;
    others += later.others;
  }
};

// Of the classes from `floor` up. Any other class adds an exact 0, so the result does not depend on
// the logits below the floor.
template <class T>
Masses add_masses(const Part& part, const Tempering<T> tempering, T floor, const Rank<T> pivot) {
  using V = Vec<T>;
  const typename V::Tag tag;
  // Sums move to float64 after this many vectors, which bounds their rounding error.
  constexpr int kBlock = 32;
  const V lanes = hn::Iota(tag, 0);
  PanelReader<T> reader;
  Masses masses = {0, 0};
  for (int64_t first = part.begin; first < part.end; first += PanelReader<T>::kLength) {
    const auto [logits, count] = reader.read(part.row, first);
    const LiveVectors<T> live(logits, count, floor);
    const V pivot_place = std::clamp<int64_t>(pivot.index - first, -1, count);
    for (int block = 0; block < live.count; block += kBlock) {
      V ahead = 0;
      V others = 0;
      for (int v = block; v < std::min(block + kBlock, live.count); ++v) {
        const V x = V::load(logits + live.starts[v]);
        const V mass = zero_if(x < floor, exp_nonpositive(tempering.approximate(x)));
        const Mask<T> is_ahead =
            (x > pivot.logit) | ((x == pivot.logit) & (lanes + live.starts[v] > pivot_place));
        ahead = ahead + select(is_ahead, mass, V(0));
        others = others + zero_if(is_ahead, mass);
      }
      masses.merge({hn::GetLane(hn::SumOfLanes(tag, ahead.raw)),
                    hn::GetLane(hn::SumOfLanes(tag, others.raw))});
    }
  }
  return masses;
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
