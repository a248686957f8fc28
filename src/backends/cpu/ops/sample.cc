// A row takes a few passes, which skip the vectors that have no class left. The method is in
// formulas/decoding/gumbel.inc.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/sample.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/decoding_options.h>

#include <optional>

#include "backends/cpu/decoding/noise-inl.h"
#include "backends/cpu/decoding/selection-inl.h"
#include "ops/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using decoding::Sample;

// The k of the top_k filter, or 0 if it drops nothing.
int64_t effective_top_k(const Arguments& arguments) {
  const auto options = arguments.options<oar_sample_options>();
  return options.temperature > 0 && options.top_k < arguments.classes() ? options.top_k : 0;
}

template <class T>
class RowSampler {
 public:
  RowSampler(const Arguments& arguments, std::byte* workspace)
      : options_(arguments.options<oar_sample_options>()),
        top_k_(effective_top_k(arguments)),
        selection_(top_k_, workspace) {}

  // Returns nothing if the row has NaN, or only -inf.
  std::optional<int64_t> draw(const StridedRow& row, uint64_t key) {
    const std::optional<Peak> peak = find_peak(row);
    if (!peak) return std::nullopt;
    if (options_.temperature == 0) {
      const auto [logits, count] = reader_.read(row, peak->panel);
      return peak->panel + (std::find(logits, logits + count, peak->logit) - logits);
    }

    const Tempering<T> tempering(peak->logit, options_.temperature);
    const T kth = top_k_ > 0 ? selection_.kth_largest(row) : std::numeric_limits<T>::lowest();
    const Rank<T> cutoff = {std::max(kth, tempering.floor_for(options_.min_p)), -1};
    Rank<T> winner = find_winner(row, tempering, key, cutoff);
    if (options_.top_p == 1) return winner.index;

    // min_p comes after top_p, so the classes that it drops still count in the total.
    Masses masses = add_masses(row, tempering, std::max(kth, tempering.floor_for(0)), winner);
    const double total = masses.ahead + masses.others;
    while (!is_in_nucleus(masses.ahead, total, options_.top_p)) {
      winner = find_winner(row, tempering, key, winner);
      masses = add_masses(row, tempering, winner.logit, winner);
    }
    return winner.index;
  }

 private:
  using V = Vec<T>;
  using Tag = typename V::Tag;
  static constexpr int kPanel = PanelReader<T>::kLength;

  struct Peak {
    T logit;
    int64_t panel;  // where the first panel that has it starts
  };

  struct Best {
    Rank<T> rank;
    double score;
  };

  // Sums of probabilities, relative to the likeliest class's.
  struct Masses {
    double ahead;
    double others;
  };

  static HWY_INLINE bool any(Mask<T> mask) { return !hn::AllFalse(Tag(), mask.raw); }
  static HWY_INLINE double sum(V x) { return hn::GetLane(hn::SumOfLanes(Tag(), x.raw)); }

  std::optional<Peak> find_peak(const StridedRow& row) {
    Peak peak = {-std::numeric_limits<T>::infinity(), -1};
    for (int64_t first = 0; first < row.length; first += kPanel) {
      const auto [logits, count] = reader_.read(row, first);
      V most = -kInfinity;
      Mask<T> numbers = V::first_lanes(V::kLanes);
      for (int i = 0; i < count; i += V::kLanes) {
        const V x = V::load(logits + i);
        most = at_least(x, most);
        numbers = numbers & (x == x);  // NOLINT(misc-redundant-expression)
      }
      if (!hn::AllTrue(Tag(), numbers.raw)) return std::nullopt;
      const T logit = hn::GetLane(hn::MaxOfLanes(Tag(), most.raw));
      if (logit > peak.logit) peak = {logit, first};
    }
    return peak.panel >= 0 ? std::optional(peak) : std::nullopt;
  }

  // The class with the highest score among those that rank ahead of `cutoff`. They include one with
  // the largest logit, which scores more than kLeastNoise.
  Rank<T> find_winner(const StridedRow& row, const Tempering<T> tempering, uint64_t key,
                      const Rank<T> cutoff) {
    Best best = {cutoff, kLeastNoise};
    const T above_cutoff = std::nextafter(cutoff.logit, std::numeric_limits<T>::infinity());
    for (int64_t first = 0; first < row.length; first += kPanel) {
      const auto [logits, count] = reader_.read(row, first);
      const V floor = first + count <= cutoff.index ? above_cutoff : cutoff.logit;
      for (int i = 0; i < count; i += V::kLanes) {
        // This inner loop makes no calls, so its constants stay in registers.
        const V bar = best.score;
        Mask<T> contenders = V::first_lanes(0);
        for (; i < count; i += V::kLanes) {
          const V x = V::load(logits + i);
          if (!any(floor <= x)) continue;
          const V ceiling = tempering.approximate(x) + noise_ceiling<T>(key, first + i);
          contenders = (floor <= x) & (bar <= ceiling);
          if (any(contenders)) break;
        }
        std::array<T, V::kLanes> flags;
        one_if(contenders).store(flags.data());
        for (int lane = 0; lane < V::kLanes; ++lane) {
          const int64_t index = first + i + lane;
          if (flags[lane] == 0 || !cutoff.is_behind(logits[i + lane], index)) continue;
          const double score = tempering.exact(logits[i + lane]) + gumbel_noise(key, index);
          if (score > best.score) best = {{logits[i + lane], index}, score};
        }
      }
    }
    return best.rank;
  }

  // Of the classes from `floor` up. Each term has a fixed place in the sums, and any other class
  // adds an exact 0, so the result does not depend on the logits below the floor.
  Masses add_masses(const StridedRow& row, const Tempering<T> tempering, T floor,
                    const Rank<T> pivot) {
    // Sums move to float64 after this many classes, which bounds their rounding error.
    constexpr int kBlock = 32 * V::kLanes;
    const V lanes = hn::Iota(Tag(), 0);
    Masses masses = {0, 0};
    for (int64_t first = 0; first < row.length; first += kPanel) {
      const auto [logits, count] = reader_.read(row, first);
      const V pivot_place = std::clamp<int64_t>(pivot.index - first, -1, kPanel);
      for (int block = 0; block < count; block += kBlock) {
        V ahead = 0;
        V others = 0;
        for (int i = block; i < std::min(block + kBlock, count); i += V::kLanes) {
          const V x = V::load(logits + i);
          if (!any(V(floor) <= x)) continue;
          const V mass = zero_if(x < floor, exp_nonpositive(tempering.approximate(x)));
          const Mask<T> is_ahead =
              (x > pivot.logit) | ((x == pivot.logit) & (lanes + i > pivot_place));
          ahead = ahead + select(is_ahead, mass, V(0));
          others = others + zero_if(is_ahead, mass);
        }
        masses.ahead += sum(ahead);
        masses.others += sum(others);
      }
    }
    return masses;
  }

  oar_sample_options options_;
  int64_t top_k_;
  Selection<T> selection_;
  PanelReader<T> reader_;
};

// A view of one value for each row, with a dimension of size 1 at the axis.
Tensor with_axis(const Tensor& per_row, int axis, int rank) {
  Tensor view = {per_row.data, per_row.device, per_row.dtype, {}, {}};
  for (int d = 0; d < rank; ++d) {
    const int own = d > axis ? d - 1 : d;
    view.shape.push_back(d == axis ? 1 : per_row.shape[own]);
    view.strides.push_back(d == axis ? 0 : per_row.strides[own]);
  }
  return view;
}

// Returns the number of bad rows.
template <class T>
double sample(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  int64_t seed = arguments.options<oar_sample_options>().seed;
  if (const Tensor* more = arguments.input(Role::kSeed)) {
    seed = decoding::add_seeds(seed, load_integer(more->data, more->dtype));
  }
  const Tensor& logits = arguments[Sample::kLogits];
  const int axis = arguments.axis.value_or(0);
  const Tensor indices = with_axis(arguments[Sample::kIndices], axis, logits.rank());
  const StridedRows<2> all({&logits, &indices}, axis);
  const int64_t row_cost = 512 + arguments.classes();
  return sum_over_rows(call, row_cost, [&](int64_t begin, int64_t end, std::byte* slot) HWY_ATTR {
    RowSampler<T> sampler(arguments, slot);
    double bad_rows = 0;
    all.for_each(begin, end, [&](int64_t row, const std::array<StridedRow, 2>& rows) HWY_ATTR {
      const std::optional<int64_t> drawn = sampler.draw(rows[0], decoding::key_of_row(seed, row));
      *reinterpret_cast<int64_t*>(rows[1].data) = drawn.value_or(-1);
      if (!drawn) ++bad_rows;
    });
    return bad_rows;
  });
}

oar_status run(const KernelCall& call) {
  const double bad_rows =
      needs_wide_keys(call.arguments) ? sample<double>(call) : sample<float>(call);
  return bad_rows > 0 ? OAR_OUT_OF_RANGE : OAR_OK;
}

size_t workspace_bytes(const Arguments& arguments) {
  return selection_bytes(arguments, effective_top_k(arguments));
}

void add_sample(std::vector<Kernel>& kernels) {
  for (const DType dtype : kFloatTypes) {
    kernels.push_back({"sample", dtype, LoopShape::kStrided, run, workspace_bytes});
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kSample = OAR_FOR_EACH_TARGET(add_sample);
}
#endif
