// Lets a front end stop a long call on the host, as Ctrl-C does in Python.
#pragma once

namespace oar {

// It serves the thread that made it, for as long as it lives.
class Interrupter {
 public:
  Interrupter(const Interrupter&) = delete;
  Interrupter& operator=(const Interrupter&) = delete;
  virtual ~Interrupter();

  // For kernels, between their steps: on the calling thread, outside any task, and having changed
  // no input. It may run any code, other ops included, and may throw anything.
  static void poll();

 protected:
  Interrupter();

 private:
  // Throws to stop the call. What it calls in turn does not poll it.
  virtual void check() = 0;

  Interrupter* outer_;
};

}  // namespace oar
