#include "platform/process.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <tuple>

namespace oar {
namespace {

// A thread gets only 512 KiB by default on macOS, and 128 KiB with musl.
constexpr size_t kLeastStackBytes = size_t{2} << 20;

using Body = std::function<void()>;

void* run_body(void* body) {
  (*std::unique_ptr<Body>(static_cast<Body*>(body)))();
  return nullptr;
}

}  // namespace

int64_t process_id() { return getpid(); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

bool start_worker_thread(Body body) {
  auto owned = std::make_unique<Body>(std::move(body));
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  size_t stack_bytes = 0;
  pthread_attr_getstacksize(&attributes, &stack_bytes);
  if (stack_bytes < kLeastStackBytes) pthread_attr_setstacksize(&attributes, kLeastStackBytes);

  // The thread inherits this mask, so that the host's signals go to the host's threads.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread = {};
  const bool started = pthread_create(&thread, &attributes, run_body, owned.get()) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  pthread_attr_destroy(&attributes);
  if (started) std::ignore = owned.release();  // the thread has it now
  return started;
}

std::string& text_of_this_thread() {
  thread_local std::string text;
  return text;
}

}  // namespace oar
