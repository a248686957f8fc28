// Asking Python whether a signal has come needs the GIL, which another thread may hold for long. So
// Python is told to report signals to a pipe, and the GIL is taken only once one is there.
#include "binding/signals.h"

#include <nanobind/nanobind.h>

#include <chrono>
#include <optional>

#include "platform/posix/pipe.h"
#include "platform/process.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

class SignalWatch final : public Interrupter {
 public:
  SignalWatch() : set_wakeup_fd_(nb::module_::import_("signal").attr("set_wakeup_fd")) {}
  ~SignalWatch() override { stop(); }

  bool has_pipe() const { return pipe_.is_open(); }

  // Returns false if this thread runs no handlers.
  bool start() {
    replaced_ = set_wakeup_file(pipe_.inlet());
    run_handlers();  // of signals that came just too early for the pipe
    return replaced_.has_value();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static void run_handlers() {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  // Returns the previous one, or nothing if Python refuses: on another thread than its main one, or
  // for a file that has been closed. It runs no bytecode, and so no handler.
  std::optional<int> set_wakeup_file(int file) const {
    const nb::object previous = nb::steal(PyObject_CallFunction(set_wakeup_fd_.ptr(), "i", file));
    if (previous.is_valid()) return static_cast<int>(PyLong_AsLong(previous.ptr()));
    PyErr_Clear();
    return std::nullopt;
  }

  // An event loop learns of signals through the file that ours replaced, so it gets them too.
  void stop() {
    if (!replaced_) return;
    const int file = *replaced_;
    replaced_.reset();
    if (set_wakeup_file(file)) return pipe_.empty_into(file);
    set_wakeup_file(kNoFile);
    pipe_.empty_into(kNoFile);
  }

  void check() override {
    const Clock::time_point now = Clock::now();
    if (now < next_look_) return;
    next_look_ = now + std::chrono::milliseconds(1);
    if (!pipe_.has_data()) return;
    const nb::gil_scoped_acquire acquired;
    stop();  // a handler may set a file of its own
    run_handlers();
    start();
  }

  nb::object set_wakeup_fd_;
  Pipe pipe_;  // one for each call, so that a forked child's calls do not share it
  std::optional<int> replaced_;
  Clock::time_point next_look_;
};

}  // namespace

std::unique_ptr<Interrupter> watch_signals() {
  // Not a flag: the thread that forks is the child's main one.
  thread_local int64_t refused_in = 0;
  if (refused_in == process_id()) return nullptr;
  auto watch = std::make_unique<SignalWatch>();
  if (!watch->has_pipe()) return nullptr;  // out of files; the signal waits for the call's end
  if (watch->start()) return watch;
  refused_in = process_id();
  return nullptr;
}

}  // namespace oar::python
