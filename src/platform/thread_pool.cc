#include "platform/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>

#include "base/error.h"
#include "platform/cpu_budget.h"
#include "platform/process.h"

namespace oar {
namespace {

// How long an idle thread spins before it sleeps. Waking a thread costs as much as a small op, so
// this spans the gap between a program's consecutive calls. It is short enough not to take much
// time from the host's own threads.
constexpr std::chrono::microseconds kSpinTime{50};

std::atomic<int> thread_count = 0;  // 0 until it is first needed

template <class Condition>
bool spin_until(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#endif
  }
  return true;
}

class Pool {
 public:
  // Returns false, having done nothing, if the pool is working for another caller.
  bool try_run(int threads, int64_t count, oar_task_fn task, void* argument) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    task_ = task;
    argument_ = argument;
    participants_ = std::min(threads, workers_ + 1);
    for (int i = 0; i < participants_; ++i) {
      ranges_[i].next.store(count * i / participants_, std::memory_order_relaxed);
      ranges_[i].end = count * (i + 1) / participants_;
    }
    open_ = true;
    ++generation_;
    if (sleepers_ > 0) notify(job_posted_);

    work(0);

    // Close the job, and wait only for the workers that have joined it. One that is still waking up
    // then delays nobody.
    open_ = false;
    const auto all_left = [this] { return joined_ == 0; };
    if (!spin_until(all_left)) sleep_until(job_left_, caller_sleeps_, all_left);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // Each thread starts on a range of its own, which keeps its data in its own cache from one call
  // to the next, and then helps with the others'.
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void work(int participant) {
    for (int i = 0; i < participants_; ++i) {
      Range& range = ranges_[(participant + i) % participants_];
      for (int64_t item = range.next++; item < range.end; item = range.next++) {
        task_(item, item + 1, argument_);
      }
    }
  }

  [[noreturn]] void serve(int participant, uint64_t seen) {
    for (;;) {
      const auto posted = [&] { return generation_ != seen; };
      const bool retired = participant >= thread_count;
      if (retired || !spin_until(posted)) sleep_until(job_posted_, sleepers_, posted);
      seen = generation_;
      ++joined_;
      if (open_ && participant < participants_) work(participant);
      if (--joined_ == 0 && caller_sleeps_ > 0) notify(job_left_);
    }
  }

  template <class Condition>
  void sleep_until(std::condition_variable& event, std::atomic<int>& sleepers, Condition done) {
    std::unique_lock lock(mutex_);
    ++sleepers;
    event.wait(lock, done);
    --sleepers;
  }

  void notify(std::condition_variable& event) {
    { const std::lock_guard lock(mutex_); }
    event.notify_all();
  }

  // It may start fewer, which give the same results.
  void start_workers(int count) {
    try {
      for (; workers_ < count; ++workers_) {
        const auto body = [this, participant = workers_ + 1, seen = generation_.load()] {
          serve(participant, seen);
        };
        if (!start_worker_thread(body)) return;
      }
    } catch (const std::bad_alloc&) {
      return;
    }
  }

  std::array<Range, kMaxThreads> ranges_ = {};
  oar_task_fn task_ = nullptr;
  void* argument_ = nullptr;
  int participants_ = 0;
  int workers_ = 0;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> open_ = false;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int> joined_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> caller_sleeps_ = 0;
  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable job_left_;
};

// Never destroyed, since its threads outlive main. A forked child has none of those threads, and
// the pool's locks may have been held at the fork, so the child starts a new pool.
std::atomic<Pool*> current_pool = nullptr;

Pool* shared_pool() {
  [[maybe_unused]] static const bool registered = [] {
    on_fork(nullptr, nullptr, [] { current_pool = nullptr; });
    return true;
  }();
  Pool* pool = current_pool;
  if (pool != nullptr) return pool;
  auto* fresh = new (std::nothrow) Pool;
  if (current_pool.compare_exchange_strong(pool, fresh)) return fresh;
  delete fresh;
  return pool;
}

void parallel_for(void* /*self*/, int64_t count, oar_task_fn task, void* argument) {
  const int threads = static_cast<int>(std::min<int64_t>(thread_count, count));
  Pool* pool = threads > 1 ? shared_pool() : nullptr;
  if (pool == nullptr || !pool->try_run(threads, count, task, argument)) task(0, count, argument);
}

int default_threads() {
  const char* variable = std::getenv("OARLOCK_NUM_THREADS");
  if (variable == nullptr || *variable == '\0')
    return std::min(available_processors(), kMaxThreads);
  const std::string_view text = variable;
  int count = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (end != text.data() + text.size() || count < 1 || count > kMaxThreads) {
    fail(OAR_INVALID_ARGUMENT, "OARLOCK_NUM_THREADS: expected 1 to ", kMaxThreads, ", got \"", text,
         '"');
  }
  return count;
}

}  // namespace

int pool_threads() {
  int count = thread_count;
  if (count != 0) return count;
  const int fallback = default_threads();
  return thread_count.compare_exchange_strong(count, fallback) ? fallback : count;
}

void set_pool_threads(int count) {
  if (count < 0 || count > kMaxThreads) {
    fail(OAR_INVALID_ARGUMENT, "set_num_threads: count: expected 1 to ", kMaxThreads,
         ", or 0 for the default, got ", count);
  }
  thread_count = count == 0 ? default_threads() : count;
}

oar_executor pool_executor() {
  pool_threads();  // parallel_for reads the count, and cannot throw
  return {sizeof(oar_executor), nullptr, parallel_for};
}

}  // namespace oar
