#include "binding/framework.h"

#include <nanobind/stl/string.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <unordered_map>

namespace nb = nanobind;

namespace oar::python {
namespace {

// The signature of torch_parallel_for, in PyTorch's stable C interface.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, oar_task_fn task,
                                void* argument);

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

// Its status reports an exception from the task, and ours throw none.
void borrowed_parallel_for(void* function, int64_t count, oar_task_fn task, void* argument) {
  const auto parallel_for = reinterpret_cast<ParallelFor>(function);
  if (count > SharedTasks::kMost) {
    parallel_for(0, count, 1, task, argument);
    return;
  }
  SharedTasks tasks = {task, argument, count};
  parallel_for(0, count, 1, SharedTasks::run_range, &tasks);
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
                         .allocate = field("allocate"),
                         .mark_written = field("mark_written"),
                         .current_stream = field("current_stream"),
                         .constant = field("constant"),
                         .prefers_buffer = nb::cast<bool>(source.attr("prefers_buffer")),
                         .exchange_table = dlpack::find_exchange_table(type),
                         .executor = std::nullopt};
  if (const nb::object address = field("parallel_for"); address.is_valid()) {
    framework.executor = {sizeof(oar_executor), PyLong_AsVoidPtr(address.ptr()),
                          borrowed_parallel_for};
  }
  return framework;
}

}  // namespace

const Framework& framework_of(nb::handle array) {
  // Guarded by the GIL, and never destroyed: it would outlive the interpreter.
  static auto& known = *new std::unordered_map<PyObject*, Framework>;
  const nb::handle type = array.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  Framework framework = describe(type);
  type.inc_ref();  // so that no other type gets its address
  return known.emplace(type.ptr(), std::move(framework)).first->second;
}

}  // namespace oar::python
