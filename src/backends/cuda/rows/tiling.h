// How a row op is launched. A block copies a tile of rows into shared memory, and a team of its
// threads then sweeps each row from there, so the rows are read once.
//
// The shape follows from a row's length, stride and dtypes, never from the batch or an address. So
// those change none of a row's bits.
#pragma once

#include "backends/cuda/runtime/call.h"

namespace oar::cuda {

inline constexpr int kMostRowThreads = 512;

// The most numbers that a team reduces at once.
inline constexpr int kMostReduced = 5;

template <class T>
struct Real;
template <class V>
struct SoftmaxStats;

// A row too long for one block is cut into parts, a block for each.
enum class Phase : uint8_t {
  kWhole,    // no block needs another's part
  kCluster,  // the blocks read each other's statistics, in shared memory
  kMeasure,  // they leave them in the workspace, for a kernel to merge
  kFinish,   // they read their parts again, and the merged statistics
};

// An input's lines in shared memory.
struct Stream {
  View view;
  int offset;  // in bytes
  int pitch;
};

// What a kernel asks for.
struct RowWork {
  static constexpr int kMostStreams = 4;

  View streams[kMostStreams] = {};  // the inputs that it sweeps
  bool caches = false;              // it keeps a number of the compute type for each element
  bool measures = true;             // it calls `measure` or `sum`
  bool writes = true;               // it has an output as long as the rows
};

struct Tiling {
  Loop loop;
  // Neighbouring threads take neighbouring rows, which coalesces the accesses of an inner axis.
  bool across;
  Phase phase;
  int team_size;
  int rows;  // in a tile
  int parts;
  int part_length;
  Stream streams[RowWork::kMostStreams];
  Stream cache;
  int scratch_offset;   // for reductions
  int exchange_offset;  // in a cluster: the statistics of each row's part, then of each row
  // Each part's when measuring, and each row's when finishing.
  SoftmaxStats<Real<double>>* stats;
};

struct RowLaunch {
  Tiling tiling;
  Grid grid;
};

RowLaunch plan_rows(Call& call, const RowWork& work);
// Merges what a launch has measured, and plans the one that finishes.
RowLaunch plan_finish(Call& call, const RowWork& work, const RowLaunch& measured);

template <class Arguments>
void run_rows(Call& call, void (*kernel)(Tiling, Arguments), const RowWork& work,
              const Arguments& arguments) {
  RowLaunch launch = plan_rows(call, work);
  if (launch.tiling.phase == Phase::kMeasure) {
    call.launch(kernel, launch.grid, launch.tiling, arguments);
    launch = plan_finish(call, work, launch);
  }
  call.launch(kernel, launch.grid, launch.tiling, arguments);
}

}  // namespace oar::cuda
