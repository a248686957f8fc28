#include "backends/cpu/tasks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace oar::cpu {
namespace {

constexpr int64_t kMaxTasks = 256;
// A few microseconds of work. Handing less than this to another thread costs more than it saves.
constexpr int64_t kMinTaskCost = 8192;
// Each task adds overhead. So once there are kFewTasks, tasks grow to kUsualTaskCost before any
// more are added.
constexpr int64_t kFewTasks = 16;
constexpr int64_t kUsualTaskCost = 32768;

int64_t task_count(const Work& work) {
  const auto tasks_of = [&](int64_t cost) {
    return work.units / std::max<int64_t>(cost / std::max<int64_t>(work.unit_cost, 1), 1);
  };
  const int64_t wanted =
      std::max(std::min(tasks_of(kMinTaskCost), kFewTasks), tasks_of(kUsualTaskCost));
  const int64_t most = std::clamp<int64_t>(wanted, 1, kMaxTasks);
  // A power of two divides evenly among the usual thread counts.
  return most == work.units ? most : static_cast<int64_t>(std::bit_floor<uint64_t>(most));
}

struct Job {
  const Work& work;
  RangeFunction function;
  const void* body;
  int64_t tasks;
  double* sums;

  int64_t first_unit(int64_t task) const {
    return work.units / tasks * task + work.units % tasks * task / tasks;
  }

  static void run(int64_t begin, int64_t end, void* self) {
    const Job& job = *static_cast<const Job*>(self);
    const FloatMode mode(job.work.subnormals);
    for (int64_t task = begin; task < end; ++task) {
      job.sums[task] = job.function(job.body, job.first_unit(task), job.first_unit(task + 1));
    }
  }
};

}  // namespace

double sum_over_tasks(const oar_executor& executor, const Work& work, RangeFunction function,
                      const void* body) {
  if (work.units == 0) return 0;
  std::array<double, kMaxTasks> sums;
  Job job = {work, function, body, task_count(work), sums.data()};
  if (job.tasks == 1 || executor.parallel_for == nullptr) {
    Job::run(0, job.tasks, &job);
  } else {
    executor.parallel_for(executor.self, job.tasks, Job::run, &job);
  }
  return std::accumulate(sums.begin(), sums.begin() + job.tasks, 0.0);
}

}  // namespace oar::cpu
