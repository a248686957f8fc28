// The method is in formulas/decoding/gumbel.inc.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/sample.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/decoding_options.h>
#if OAR_BUILDS_TARGET
#include <bit>
#include <optional>

#include "backends/cpu/decoding/passes-inl.h"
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

// The fewest classes that are worth handing to another thread.
constexpr int64_t kLeastPart = 16384;

constexpr oar_executor kThisThread = {
    sizeof(oar_executor), nullptr,
    [](void*, int64_t count, oar_task_fn task, void* argument) { task(0, count, argument); }};

template <class T>
class RowSampler {
 public:
  // `executor` shares out the parts of a long row.
  RowSampler(const Arguments& arguments, const oar_executor& executor, std::byte* workspace)
      : options_(arguments.options<oar_sample_options>()),
        top_k_(effective_top_k(arguments)),
        executor_(executor),
        selection_(top_k_, workspace) {}

  // Returns nothing if the row has NaN, or only -inf.
  std::optional<int64_t> draw(const StridedRow& row, uint64_t key) {
    const std::optional<Peak<T>> peak = find_peak<T>(row);
    if (!peak) return std::nullopt;
    if (options_.temperature == 0) return index_of(row, *peak);

    const Tempering<T> tempering(peak->logit, options_.temperature);
    const auto winner_ahead_of = [&](const Rank<T>& cutoff) HWY_ATTR {
      return over_parts<Contender<T>>(
                 row, [&](const Part& part)
                          HWY_ATTR { return find_winner(part, tempering, key, cutoff); })
          .rank;
    };
    const auto masses_around = [&](const Rank<T>& pivot, T floor) HWY_ATTR {
      return over_parts<Masses>(row, [&](const Part& part) HWY_ATTR {
        return add_masses(part, tempering, floor, pivot);
      });
    };

    const T kth = top_k_ > 0 ? selection_.kth_largest(row) : std::numeric_limits<T>::lowest();
    Rank<T> winner = winner_ahead_of({std::max(kth, tempering.floor_for(options_.min_p)), -1});
    if (options_.top_p == 1) return winner.index;

    // min_p comes after top_p, so the classes that it drops still count in the total.
    Masses masses = masses_around(winner, std::max(kth, tempering.floor_for(0)));
    const double total = masses.ahead + masses.others;
    while (!is_in_nucleus(masses.ahead, total, options_.top_p)) {
      winner = winner_ahead_of(winner);
      masses = masses_around(winner, winner.logit);
    }
    return winner.index;
  }

 private:
  // The parts follow from the row's length alone, and their results are merged in order. So it
  // makes no difference which threads run them.
  template <class Result, class Pass>
  Result over_parts(const StridedRow& row, const Pass& pass) const {
    constexpr int64_t kMostParts = 16;
    const int64_t parts = std::bit_floor<uint64_t>(std::min(row.length / kLeastPart, kMostParts));
    if (parts < 2) return pass(Part{row, 0, row.length});
    const int64_t length = round_up(ceil_div(row.length, parts), PanelReader<T>::kLength);
    std::array<Result, kMostParts> results;
    sum_over_tasks(
        executor_, {parts, length, Subnormals::kKeep}, [&](int64_t begin, int64_t end) HWY_ATTR {
          for (int64_t i = begin; i < end; ++i) {
            results[i] = pass(Part{row, i * length, std::min((i + 1) * length, row.length)});
          }
          return 0.0;
        });
    for (int64_t i = 1; i < parts; ++i) results[0].merge(results[i]);
    return results[0];
  }

  oar_sample_options options_;
  int64_t top_k_;
  const oar_executor& executor_;
  Selection<T> selection_;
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
  // Threads share either the rows or each row's parts. After a small top_k, the parts have too
  // little work left.
  const int64_t top_k = effective_top_k(arguments);
  const bool splits_rows = row_count(arguments) < 4 && arguments.classes() >= 2 * kLeastPart &&
                           arguments.options<oar_sample_options>().temperature > 0 &&
                           (top_k == 0 || top_k > 1024);
  const auto task = [&](int64_t begin, int64_t end, std::byte* workspace) HWY_ATTR {
    RowSampler<T> sampler(arguments, splits_rows ? call.executor : kThisThread, workspace);
    double bad_rows = 0;
    all.for_each_run(begin, end, INT32_MAX, [&](int64_t first, auto rows, int count) HWY_ATTR {
      for (int64_t row = first; row < first + count; ++row, all.advance(rows)) {
        const std::optional<int64_t> drawn = sampler.draw(rows[0], decoding::key_of_row(seed, row));
        *reinterpret_cast<int64_t*>(rows[1].data) = drawn.value_or(-1);
        if (!drawn) ++bad_rows;
      }
    });
    return bad_rows;
  };
  return sum_over_rows(call, splits_rows ? kThisThread : call.executor, 512 + arguments.classes(),
                       task);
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
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kSample = OAR_FOR_EACH_TARGET(add_sample);
}
#endif
