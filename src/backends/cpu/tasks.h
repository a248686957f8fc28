// Splits work among threads by its shape alone, so that results never depend on the thread count.
#pragma once

#include <oarlock/types.h>

#include <cstdint>

#include "backends/cpu/float_mode.h"

namespace oar::cpu {

struct Work {
  int64_t units;      // the number of indivisible pieces
  int64_t unit_cost;  // the time that each takes, in units of one exp() on one element
  Subnormals subnormals;
};

// For work that is started from within a task.
inline constexpr oar_executor kCallingThread = {sizeof(oar_executor), nullptr, nullptr};

using RangeFunction = double (*)(const void* body, int64_t begin, int64_t end);
double sum_over_tasks(const oar_executor& executor, const Work& work, RangeFunction function,
                      const void* body);

// Calls `body(begin, end)` on ranges that cover the units, and adds what it returns, in order.
template <class Body>
double sum_over_tasks(const oar_executor& executor, const Work& work, const Body& body) {
  const RangeFunction function = [](const void* erased, int64_t begin, int64_t end) -> double {
    return (*static_cast<const Body*>(erased))(begin, end);
  };
  return sum_over_tasks(executor, work, function, &body);
}

// Calls `body(unit)` for each unit of light work, such as a copy, on `elements` elements.
template <class Body>
void for_each_in_parallel(const oar_executor& executor, int64_t units, int64_t elements,
                          const Body& body) {
  constexpr int64_t kElementsPerCost = 4;
  const Work work = {units, elements / kElementsPerCost, Subnormals::kKeep};
  sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    for (int64_t unit = begin; unit < end; ++unit) body(unit);
    return 0.0;
  });
}

}  // namespace oar::cpu
