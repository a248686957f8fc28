// Checks each sequence's lengths and labels, and lists its classes.
#include "backends/cuda/ctc/problem.cuh"
#include "backends/cuda/primitives/sum.h"
#include "ops/ctc.h"
#include "ops/ctc_batch.h"

namespace oar::cuda::ctc {
namespace {

using oar::ctc::Forward;

constexpr int kMostThreads = 256;

OAR_DEVICE int64_t length_at(const View& lengths, int64_t n) {
  return load_integer(lengths.data, lengths.dtype, n * lengths.strides[0]);
}

// A prefix sum in one block. Whatever the lengths, the sums stay within the targets.
__global__ void __launch_bounds__(kMostThreads)
    sum_earlier_labels(const __grid_constant__ Problem problem) {
  auto* parts = reinterpret_cast<int64_t*>(shared_memory());
  const int64_t each = ceil_div(problem.batch, blockDim.x);
  const int64_t begin = threadIdx.x * each;
  const int64_t end = lesser<int64_t>(begin + each, problem.batch);
  const auto plus = [&](int64_t sum, int64_t length) {
    return sum + lesser(greater<int64_t>(length, 0), problem.label_room - sum);
  };
  int64_t sum = 0;
  for (int64_t n = begin; n < end; ++n) sum = plus(sum, length_at(problem.target_lengths, n));
  parts[threadIdx.x] = sum;
  __syncthreads();
  sum = 0;
  for (unsigned part = 0; part < threadIdx.x; ++part) sum = plus(sum, parts[part]);
  for (int64_t n = begin; n < end; ++n) {
    problem.earlier_labels[n] = sum;
    sum = plus(sum, length_at(problem.target_lengths, n));
  }
}

// One block's view of its sequence, before anything is known to be in range.
struct Reader {
  const Problem& problem;
  const Faults& faults;
  int n = static_cast<int>(blockIdx.x);
  int64_t frames = length_at(problem.input_lengths, n);
  int64_t labels = length_at(problem.target_lengths, n);
  int64_t earlier = problem.is_padded ? 0 : problem.earlier_labels[n];

  OAR_DEVICE int64_t label_offset(int64_t i) const {
    const View& targets = problem.targets;
    return problem.is_padded ? n * targets.strides[0] + i * targets.strides[1]
                             : (earlier + i) * targets.strides[0];
  }

  OAR_DEVICE int64_t label(int64_t i) const {
    return load_integer(problem.targets.data, problem.targets.dtype, label_offset(i));
  }

  // ops/domain.h says what a fault's fields mean here.
  OAR_DEVICE void report(int operand, int64_t offset, int64_t value, int64_t limit) const {
    report_fault(faults, problem.first_input + operand, offset, value, n, limit);
  }

  OAR_DEVICE void report_target_length(int64_t room) const {
    const int64_t offset = n * problem.target_lengths.strides[0];
    if (problem.is_padded || labels < 0) {
      return report(Forward::kTargetLengths, offset, labels, room);
    }
    int64_t sum = 0;
    for (int64_t i = 0; i < problem.batch; ++i) {
      const int64_t length = greater<int64_t>(length_at(problem.target_lengths, i), 0);
      sum += lesser<int64_t>(length, INT64_MAX - sum);
    }
    report_fault(faults, problem.first_input + Forward::kTargetLengths, offset, sum,
                 oar::ctc::kAllSequences, problem.label_room);
  }

  // Every thread calls this, and gets the same answer.
  OAR_DEVICE State check() const {
    if (frames < 0 || frames > problem.frames) {
      const int64_t offset = n * problem.input_lengths.strides[0];
      if (threadIdx.x == 0) report(Forward::kInputLengths, offset, frames, problem.frames);
      return State::kInvalid;
    }
    const int64_t room = problem.label_room - earlier;
    const bool takes_the_rest = !problem.is_padded && n + 1 == problem.batch;
    if (labels < (takes_the_rest ? room : 0) || labels > room) {
      if (threadIdx.x == 0) report_target_length(room);
      return State::kInvalid;
    }
    int64_t bad = 0;
    int64_t repeats = 0;
    for (int64_t i = threadIdx.x; i < labels; i += blockDim.x) {
      const int64_t id = label(i);
      if (i > 0 && id == label(i - 1)) ++repeats;
      if (id >= 0 && id < problem.classes && id != problem.options.blank) continue;
      if (bad++ == 0) report(Forward::kTargets, label_offset(i), id, problem.classes);
    }
    if (block_reduce(bad, Add{}, shared_memory()) > 0) return State::kInvalid;
    repeats = block_reduce(repeats, Add{}, shared_memory());
    return labels > frames - repeats ? State::kTooFewFrames : State::kReady;
  }

  OAR_DEVICE double upstream() const {
    const View& given = problem.upstream;
    const int64_t offset = problem.is_reduced() ? 0 : n * given.strides[0];
    const double value = given ? load_float<double>(given, offset) : 1;
    if (!problem.is_mean()) return value;
    return value / (static_cast<double>(greater<int64_t>(labels, 1)) * problem.batch);
  }
};

// Linking the columns of each class lets one thread add up its occupancy, in a fixed order.
OAR_DEVICE void list_classes(const Reader& reader, Column* columns) {
  const Problem& problem = reader.problem;
  const auto labels = static_cast<int>(reader.labels);
  const auto own = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  bool* is_own = problem.is_own + int64_t{reader.n} * problem.classes;
  for (int k = own; k < problem.classes; k += threads) is_own[k] = false;
  for (int j = own; j <= labels; j += threads) {
    columns[j].id = static_cast<int>(j < labels ? reader.label(j) : problem.options.blank);
  }
  __syncthreads();
  for (int j = own; j <= labels; j += threads) {
    const int id = columns[j].id;
    int before = j - 1;
    while (before >= 0 && columns[before].id != id) --before;
    int after = j + 1;
    while (after < labels && columns[after].id != id) ++after;
    columns[j].next_of_class = after < labels ? after : -1;
    columns[j].is_first_of_class = before < 0;
    columns[j].is_repeat = j > 0 && before == j - 1;
    if (before < 0) is_own[id] = true;
  }
}

__global__ void __launch_bounds__(kMostThreads)
    read_sequence(const __grid_constant__ Problem problem, const __grid_constant__ Faults faults) {
  const Reader reader = {problem, faults};
  const State state = reader.check();
  const int64_t first_column =
      problem.is_padded ? reader.n * problem.most_columns() : reader.earlier + reader.n;
  if (state == State::kReady) list_classes(reader, problem.column_table + first_column);
  if (threadIdx.x != 0) return;
  problem.sequences[reader.n] = {
      state == State::kInvalid ? problem.frames : static_cast<int>(reader.frames),
      state == State::kReady ? static_cast<int>(reader.labels) : 0,
      state,
      first_column,
      reader.upstream(),
      {}};
}

}  // namespace

void read_sequences(Call& call, const Problem& problem) {
  if (!problem.is_padded) {
    const int threads = threads_for(problem.batch, kMostThreads);
    call.launch(sum_earlier_labels, {1, threads, threads * static_cast<int>(sizeof(int64_t))},
                problem);
  }
  const int threads =
      threads_for(greater<int64_t>(problem.most_columns(), problem.classes / 16), kMostThreads);
  call.launch(read_sequence, {problem.batch, threads, block_scratch_bytes<int64_t>(threads)},
              problem, call.faults());
}

}  // namespace oar::cuda::ctc
