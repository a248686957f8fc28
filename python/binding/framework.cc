#include "binding/framework.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <unordered_map>

#include "platform/process.h"
#include "platform/thread_pool.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// torch_parallel_for and torch_get_num_threads, of PyTorch's stable C interface. The status of the
// first reports an exception from the task, and ours throw none.
struct Lender {
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, oar_task_fn task,
                          void* argument);
  int32_t (*get_num_threads)(uint32_t* count);
};

// Once OpenMP has started its threads, a forked child that asks for them waits for ever.
std::atomic<bool> has_borrowed = false;
bool lost_to_a_fork = false;

// PyTorch gives each thread a fixed range, and so waits for the slowest core. Here a thread that
// has finished its range takes tasks from the end of the one before.
struct SharedTasks {
  static constexpr int64_t kMost = 256;

  oar_task_fn task;
  void* argument;
  int64_t count;
  std::array<std::atomic<bool>, kMost> taken = {};

  bool try_run(int64_t index) {
    if (taken[index].exchange(true, std::memory_order_relaxed)) return false;
    task(index, index + 1, argument);
    return true;
  }

  static void run_range(int64_t begin, int64_t end, void* self) {
    auto& tasks = *static_cast<SharedTasks*>(self);
    for (int64_t index = begin; index < end && tasks.try_run(index);) ++index;
    for (int64_t back = 1; tasks.try_run((begin + tasks.count - back) % tasks.count);) ++back;
  }
};

// On no more threads than the lender would use: a data loader's worker has set that to 1.
void run_on_own_pool(const Lender& lender, int64_t count, oar_task_fn task, void* argument) {
  uint32_t threads = 1;
  lender.get_num_threads(&threads);
  const int64_t parts = std::min<int64_t>(threads, count);
  auto run_parts = [=](int64_t begin, int64_t end) {
    task(count * begin / parts, count * end / parts, argument);
  };
  const oar_task_fn forward = [](int64_t begin, int64_t end, void* function) {
    (*static_cast<decltype(run_parts)*>(function))(begin, end);
  };
  const oar_executor pool = pool_executor();
  if (parts > 0) pool.parallel_for(pool.self, parts, forward, &run_parts);
}

void borrowed_parallel_for(void* self, int64_t count, oar_task_fn task, void* argument) {
  const Lender& lender = *static_cast<const Lender*>(self);
  if (lost_to_a_fork) return run_on_own_pool(lender, count, task, argument);
  has_borrowed.store(true, std::memory_order_relaxed);
  if (count > SharedTasks::kMost) {
    lender.parallel_for(0, count, 1, task, argument);
    return;
  }
  SharedTasks tasks = {task, argument, count};
  lender.parallel_for(0, count, 1, SharedTasks::run_range, &tasks);
}

// A process has one PyTorch, however many kinds of tensor.
oar_executor borrow_threads(nb::handle addresses) {
  static Lender lender = [&] {
    on_fork(nullptr, nullptr, [] { lost_to_a_fork = has_borrowed; });
    const auto address = [&](int i) { return PyLong_AsVoidPtr(addresses[i].ptr()); };
    return Lender{reinterpret_cast<decltype(Lender::parallel_for)>(address(0)),
                  reinterpret_cast<decltype(Lender::get_num_threads)>(address(1))};
  }();
  return {sizeof(oar_executor), &lender, borrowed_parallel_for};
}

Framework describe(nb::handle type) {
  const nb::object source = nb::module_::import_("oarlock._frameworks").attr("framework_of")(type);
  const auto field = [&](const char* name) {
    nb::object value = source.attr(name);
    return value.is_none() ? nb::object() : value;
  };
  Framework framework = {.library = nb::cast<std::string>(source.attr("library")),
                         .check_input = field("check_input"),
                         .check_output = field("check_output"),
                         .check_dense = field("check_dense"),
                         .to_capsule = field("to_capsule"),
                         .after_exchange = field("after_exchange"),
                         .allocate = field("allocate"),
                         .empty_strided = field("empty_strided"),
                         .empty_row_major = field("empty_row_major"),
                         .dtypes = field("dtypes"),
                         .cpu = field("cpu"),
                         .storage_address = field("storage_address"),
                         .remake_with_numpy = field("remake_with_numpy"),
                         .mark_written = field("mark_written"),
                         .current_stream = field("current_stream"),
                         .allows_tf32 = field("allows_tf32"),
                         .constant = field("constant"),
                         .on_default_stream = nb::cast<bool>(source.attr("on_default_stream")),
                         .prefers_buffer = nb::cast<bool>(source.attr("prefers_buffer")),
                         .exchange_table = dlpack::find_exchange_table(type),
                         .executor = std::nullopt};
  if (const nb::object addresses = field("threads"); addresses.is_valid()) {
    framework.executor = borrow_threads(addresses);
  }
  return framework;
}

}  // namespace

const Framework& framework_of(nb::handle array) {
  // Guarded by the GIL, and never destroyed: it would outlive the interpreter.
  static auto& known = *new std::unordered_map<PyObject*, Framework>;
  static const std::pair<PyObject* const, Framework>* latest = nullptr;
  const nb::handle type = array.type();
  if (latest != nullptr && latest->first == type.ptr()) return latest->second;
  if (const auto found = known.find(type.ptr()); found != known.end()) {
    latest = &*found;
    return found->second;
  }
  Framework framework = describe(type);
  type.inc_ref();  // so that no other type gets its address
  return known.emplace(type.ptr(), std::move(framework)).first->second;
}

}  // namespace oar::python
