// On Windows, Python can report signals only to a socket or to a file of its own C runtime. So we
// take the GIL now and then to ask, seldom enough that waiting for a busy thread costs little.
#include <nanobind/nanobind.h>

#include <chrono>

#include "binding/signals.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

class SignalPoll final : public Interrupter {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod{100};

  void check() override {
    if (Clock::now() < next_look_) return;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next_look_ = Clock::now() + kPeriod;
  }

  Clock::time_point next_look_ = Clock::now() + kPeriod;
};

}  // namespace

std::unique_ptr<Interrupter> watch_signals() {
  const nb::object threading = nb::module_::import_("threading");
  const nb::object main = threading.attr("main_thread")().attr("ident");
  if (!main.equal(threading.attr("get_ident")())) return nullptr;
  return std::make_unique<SignalPoll>();
}

}  // namespace oar::python
