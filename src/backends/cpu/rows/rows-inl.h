// Runs a row op over all tiles. The op is a Worker, which has two steps:
//
//   measure(tile)        reduces each row to a few numbers, which the worker keeps;
//   finish(tile)         writes the results, and may return the rows' part of a sum.
//
// Where long rows are split (parts.h), different workers take the two steps of a part. Two more
// functions carry the numbers between them:
//
//   stats_of(row)        gives what measure() found for one row;
//   adopt(tile, stats)   takes the place of measure(), with the merged statistics.
#if defined(OAR_CPU_ROWS_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_ROWS_INL_H_
#undef OAR_CPU_ROWS_ROWS_INL_H_
#else
#define OAR_CPU_ROWS_ROWS_INL_H_
#endif

#include "backends/cpu/rows/operand-inl.h"
#include "backends/cpu/rows/parts.h"
#include "backends/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Sets each row to one field of its statistics.
template <class T>
void set_from(std::span<const RowStats> rows, double RowStats::*field, PerRow<T>& to) {
  T* values = to.padded_for(static_cast<int>(rows.size()));
  for (const RowStats& stats : rows) *values++ = static_cast<T>(stats.*field);
}

namespace rows_detail {

// Whole rows and parts share one copy of each step.
template <class Worker>
HWY_NOINLINE void measure(Worker& worker, const Tile& tile) {
  worker.measure(tile);
}

template <class Worker>
HWY_NOINLINE double finish(Worker& worker, const Tile& tile) {
  if constexpr (std::is_void_v<decltype(worker.finish(tile))>) {
    worker.finish(tile);
    return 0;
  } else {
    return worker.finish(tile);
  }
}

template <class MakeWorker>
class WorkerSteps final : public PartSteps {
 public:
  explicit WorkerSteps(const MakeWorker& make) : make_(make) {}

  void measure(const Tile& part, std::span<RowStats> rows) const override {
    auto worker = make_();
    rows_detail::measure(worker, part);
    for (int row = 0; row < part.rows(); ++row) rows[row] = worker.stats_of(row);
  }
  double finish(const Tile& part, const MergedStats& stats) const override {
    auto worker = make_();
    worker.adopt(part, stats);
    return rows_detail::finish(worker, part);
  }

 private:
  const MakeWorker& make_;
};

}  // namespace rows_detail

// Each task makes a Worker from `arguments` and gives it some tiles. Returns the sum of what
// finish() returns.
template <class Worker, int kShortestAlong = kUsualShortestAlong, class... WorkerArguments>
double sum_over_tiles(const KernelCall& call, const WorkerArguments&... arguments) {
  static_assert(kShortestAlong >= kWidestVector && kWidestVector >= Vec<float>::kLanes);
  const Tiling tiling(call, kShortestAlong);
  const auto make_worker = [&]() HWY_ATTR { return Worker(call, arguments...); };
  if (tiling.parts() > 1) {
    return sum_over_parts(call.executor, tiling, rows_detail::WorkerSteps(make_worker));
  }
  const Work work = {tiling.tiles(), tiling.tile_elements(), Subnormals::kMayFlush};
  return sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Worker worker = make_worker();
    double sum = 0;
    for (int64_t index = begin; index < end; ++index) {
      const Tile tile = tiling.tile(index);
      rows_detail::measure(worker, tile);
      sum += rows_detail::finish(worker, tile);
    }
    return sum;
  });
}

inline void add_rows(std::vector<Kernel>& kernels, std::string_view op, KernelFunction for_float,
                     KernelFunction for_double) {
  for (const DType dtype : kFloatTypes) {
    for (const LoopShape shape : {LoopShape::kRows, LoopShape::kColumns}) {
      kernels.push_back({op, dtype, shape, dtype == DType::kF64 ? for_double : for_float});
    }
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
