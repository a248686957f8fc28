#include "binding/framework.h"

#include <nanobind/stl/string.h>

#include <cstdint>
#include <unordered_map>

namespace nb = nanobind;

namespace oar::python {
namespace {

// The signature of torch_parallel_for, in PyTorch's stable C interface.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, oar_task_fn task,
                                void* argument);

void borrowed_parallel_for(void* function, int64_t count, oar_task_fn task, void* argument) {
  // Its status reports an exception from the task, and ours throw none.
  reinterpret_cast<ParallelFor>(function)(0, count, 1, task, argument);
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
                         .adopt = field("adopt"),
                         .mark_written = field("mark_written"),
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
