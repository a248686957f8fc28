#include "backends/cuda/map/map.h"

#include <algorithm>

namespace oar::cuda {
namespace {

// Few enough that one block can add up their partial sums, and enough that a partly filled last
// wave of blocks costs little.
constexpr int64_t kMostSummingBlocks = 16000;

bool is_uniform(const View& view) {
  return std::ranges::all_of(view.strides, [](int64_t stride) { return stride == 0; });
}

bool is_one_run(const View& view, const Loop& loop) {
  int64_t stride = 1;
  for (int d = 0; d < loop.rank; stride *= loop.sizes[d++]) {
    if (view.strides[d] != stride) return false;
  }
  return true;
}

// Whether the operand is dense lines with gaps or repeats between them, such as half of a matrix or
// a broadcast row.
bool is_whole_lines(const View& view, const Loop& loop) {
  return loop.rank == 2 && view.strides[0] == 1 && loop.sizes[0] % kPerThread == 0 &&
         view.strides[1] % kPerThread == 0 && loop.count / kGroupSize <= UINT32_MAX;
}

// Returns whether the kernel for packets can take the operand.
bool prepare_packets(Map& map, MapOperand& operand) {
  const View& view = operand.view;
  if (!view) return true;
  if (!is_float(view.dtype) || view.dtype == DType::kF64) return false;
  if (is_uniform(view)) return true;
  if (misalignment(view.data) != 0) return false;
  operand.in_packets = true;
  if (is_one_run(view, map.loop)) return true;
  operand.line_skip = view.strides[1] - map.loop.sizes[0];
  map.line_groups = static_cast<unsigned>(map.loop.sizes[0] / kGroupSize);
  return is_whole_lines(view, map.loop);
}

// A warp's packets of floats are adjacent only if it takes all of its first groups together.
void divide_into_groups(Map& map) {
  const bool has_floats = std::ranges::any_of(map.inputs, [](const MapOperand& input) {
    return input.view && input.view.dtype == DType::kF32 && !input.scaled;
  });
  map.per_thread = kPerThread;
  map.lane_step = has_floats ? kGroupSize : kPerThread;
  map.group_gap = has_floats ? kGroupSize * kWarpSize : kGroupSize;
}

Grid grid_for(const Map& map, bool sums) {
  const int64_t needed = ceil_div(map.end - map.begin, map.per_thread);
  const int threads = threads_for(needed, kMapThreads);
  return {lesser(ceil_div(needed, threads), sums ? kMostSummingBlocks : kMaxBlocks), threads,
          sums ? threads / kWarpSize * static_cast<int>(sizeof(double)) : 0};
}

Terms launch_map(Call& call, Map tail, const Map::Kernel& kernel, bool sums) {
  const bool in_double = call.dtype() == DType::kF64;
  const auto general = in_double ? kernel.any_doubles : kernel.any_floats;
  tail.formula = kernel.formula;
  tail.end = tail.loop.count;

  Map body = tail;
  bool in_packets = !in_double;
  for (MapOperand& input : body.inputs) in_packets &= prepare_packets(body, input);
  for (MapOperand& output : body.outputs) in_packets &= prepare_packets(body, output);
  divide_into_groups(body);
  // A sum is shared out in groups with either kernel, so that its order ignores alignment.
  const bool has_body = in_packets || (sums && !in_double);
  body.end = tail.begin = has_body ? tail.end - tail.end % (kWarpSize * kPerThread) : 0;

  const Grid body_grid = grid_for(body, sums);
  const Grid tail_grid = grid_for(tail, sums);
  const int64_t blocks = body_grid.blocks + tail_grid.blocks;
  if (sums) body.block_sums = call.reserve<double>(blocks);
  if (body.block_sums != nullptr) tail.block_sums = body.block_sums + body_grid.blocks;
  call.launch(in_packets ? kernel.in_packets : general, body_grid, body);
  call.launch(general, tail_grid, tail);
  return {body.block_sums, DType::kF64, blocks};
}

}  // namespace

void Map::run(Call& call, const Kernel& kernel) const {
  if (!call.is_dry_run()) launch_map(call, *this, kernel, false);
}

Terms Map::run_and_sum(Call& call, const Kernel& kernel) const {
  return launch_map(call, *this, kernel, true);
}

}  // namespace oar::cuda
