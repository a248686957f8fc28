#include "backends/cuda/rows/tiling.h"

#include <bit>
#include <cstdlib>

#include "backends/cuda/primitives/sum.h"
#include "backends/cuda/rows/stats.cuh"

namespace oar::cuda {
namespace {

// Tiles this small let a multiprocessor hold several, and load some while it sweeps the others.
constexpr int64_t kTileBytes = 32 << 10;
constexpr int64_t kLargestUncutBytes = 64 << 10;
constexpr int kThreadBytes = 128;  // enough work to hide a thread's set-up and reductions
constexpr int kUsualThreads = 256;
constexpr int kLargestCluster = 8;
constexpr int kSpareBytes = 28 << 10;  // of shared memory, for all but the tile
constexpr int kLeastStrideAcross = 8;

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(lesser<int64_t>(least, most)));
}

int compute_bytes(const Call& call) { return call.dtype() == DType::kF64 ? 8 : 4; }

int bytes_per_class(const Call& call, const RowWork& work) {
  int bytes = work.caches ? compute_bytes(call) : 0;
  for (const View& view : work.streams) bytes += view ? size_of(view.dtype) : 0;
  return bytes > 0 ? bytes : size_of(call.dtype());
}

void cut_rows(Tiling& tiling, int64_t bytes, bool measures, const DeviceInfo& device) {
  const int64_t room = device.shared_bytes - kSpareBytes;
  int64_t parts = ceil_div(bytes, kTileBytes);
  if (bytes <= room && (bytes <= kLargestUncutBytes || (measures && !device.has_clusters))) {
    parts = 1;
  } else if (measures && device.has_clusters && bytes <= kLargestCluster * (room - kSpareBytes)) {
    tiling.phase = Phase::kCluster;
    parts = power_of_two(parts, kLargestCluster);
  } else if (measures) {
    tiling.phase = Phase::kMeasure;
  }
  const int64_t length = ceil_div(tiling.loop.axis_size, parts);
  // A row that starts on a packet's boundary then has parts that do.
  tiling.part_length = static_cast<int>(parts > 1 ? round_up(length, 8) : length);
  tiling.parts = static_cast<int>(parts);
}

// Lays out the shared memory.
Grid finish_plan(const Call& call, const RowWork& work, Tiling& tiling) {
  const int least_rows = tiling.across ? kWarpSize : greater(kWarpSize / tiling.team_size, 1);
  tiling.rows = greater(
      least_rows, power_of_two(tiling.loop.count, greater(kUsualThreads / tiling.team_size, 1)));
  const int threads = tiling.rows * tiling.team_size;

  int bytes = 0;
  const auto take = [&](int64_t more) {
    const int offset = bytes;
    bytes += static_cast<int>(round_up(more, kPacketBytes));
    return offset;
  };
  const auto place = [&](const View& view, int size) -> Stream {
    // A line lies as far from a packet's boundary as its source does.
    const auto line = static_cast<int>(round_up(tiling.part_length * size, kPacketBytes));
    if (tiling.across) return {view, take(tiling.rows * tiling.part_length * size), size};
    return {view, take(tiling.rows * (line + kPacketBytes)), line + kPacketBytes};
  };
  for (int i = 0; i < RowWork::kMostStreams; ++i) {
    const View& view = work.streams[i];
    tiling.streams[i] = view ? place(view, size_of(view.dtype)) : Stream{};
  }
  if (work.caches) tiling.cache = place({}, compute_bytes(call));

  const int reduced_bytes = kMostReduced * compute_bytes(call);
  const int stats_bytes = compute_bytes(call) == 8 ? sizeof(Stats<double>) : sizeof(Stats<float>);
  const Team team = {tiling.across ? tiling.rows : 1, tiling.team_size};
  tiling.scratch_offset = take(work.measures ? team.scratch_count(threads) * reduced_bytes : 0);
  const bool clustered = tiling.phase == Phase::kCluster;
  tiling.exchange_offset = take(clustered ? 2 * tiling.rows * stats_bytes : 0);
  return {ceil_div(tiling.loop.count, tiling.rows) * tiling.parts, threads, bytes,
          clustered ? tiling.parts : 1};
}

// For a launch that sweeps nothing.
void give_each_row_a_thread(Tiling& tiling) {
  tiling.team_size = 1;
  tiling.parts = 1;
  tiling.part_length = 0;
}

__global__ void __launch_bounds__(kUsualThreads)
    merge_parts(const Stats<double>* measured, int64_t rows, int parts, int team_size,
                Stats<double>* merged) {
  const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / team_size;
  const int member = static_cast<int>(threadIdx.x) % team_size;
  const auto stats = merge<Real<double>>(
      row < rows ? parts : 0, [&](int part) { return measured[row * parts + part]; },
      TeamMember{member, team_size, shared_memory()});
  if (row < rows && member == 0) merged[row] = stats;
}

}  // namespace

RowLaunch plan_rows(Call& call, const RowWork& work) {
  Tiling tiling = {};
  tiling.loop = call.loop();
  const int64_t stride = call.raw.loop->strides[call.raw.primary].axis;
  tiling.across = tiling.loop.axis_size > 1 && std::abs(stride) >= kLeastStrideAcross;
  const int least_rows = tiling.across ? kWarpSize : 1;
  const int class_bytes = bytes_per_class(call, work);
  if (work.measures || work.writes) {
    cut_rows(tiling, tiling.loop.axis_size * class_bytes * least_rows, work.measures,
             call.device_info());
    const int for_bytes = power_of_two(ceil_div(tiling.part_length * class_bytes, kThreadBytes),
                                       kMostRowThreads / least_rows);
    const int for_coalescing = power_of_two(ceil_div(tiling.part_length, 4), kWarpSize);
    tiling.team_size = tiling.across ? for_bytes : greater(for_bytes, for_coalescing);
  } else {
    give_each_row_a_thread(tiling);
  }
  if (tiling.phase == Phase::kMeasure) {
    tiling.stats = call.reserve<Stats<double>>(tiling.loop.count * tiling.parts);
  }
  const Grid grid = finish_plan(call, work, tiling);
  return {tiling, grid};
}

RowLaunch plan_finish(Call& call, const RowWork& work, const RowLaunch& measured) {
  Tiling tiling = measured.tiling;
  const int64_t rows = tiling.loop.count;
  tiling.phase = Phase::kFinish;
  tiling.stats = call.reserve<Stats<double>>(rows);
  const int team_size = power_of_two(ceil_div(tiling.parts, 2), kUsualThreads);
  const int threads = threads_for(rows * team_size, kUsualThreads);
  call.launch(
      merge_parts,
      {ceil_div(rows * team_size, threads), threads, block_scratch_bytes<Stats<double>>(threads)},
      measured.tiling.stats, rows, tiling.parts, team_size, tiling.stats);
  if (!work.writes) give_each_row_a_thread(tiling);
  const Grid grid = finish_plan(call, work, tiling);
  return {tiling, grid};
}

}  // namespace oar::cuda
