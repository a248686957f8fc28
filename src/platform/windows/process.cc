#include "platform/process.h"

#include <memory>
#include <new>
#include <tuple>

#include "platform/windows/api.h"

namespace oar {
namespace {

// The default is whatever the host program was linked with.
constexpr size_t kStackBytes = size_t{2} << 20;

using Body = std::function<void()>;

DWORD WINAPI run_body(void* body) {
  (*std::unique_ptr<Body>(static_cast<Body*>(body)))();
  return 0;
}

// Keeps FreeLibrary from unloading code that a thread may still run.
void pin_this_library() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&pin_this_library), &self);
}

void WINAPI delete_text(void* text) { delete static_cast<std::string*>(text); }

}  // namespace

int64_t process_id() { return GetCurrentProcessId(); }

void on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

bool start_worker_thread(Body body) {
  pin_this_library();
  auto owned = std::make_unique<Body>(std::move(body));
  HANDLE thread = CreateThread(nullptr, kStackBytes, run_body, owned.get(),
                               STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == nullptr) return false;
  std::ignore = owned.release();  // the thread has it now
  CloseHandle(thread);
  return true;
}

// Not a thread_local: MinGW's GCC may free such a variable's memory before it runs its destructor.
std::string& text_of_this_thread() {
  static const DWORD slot = [] {
    pin_this_library();
    return FlsAlloc(delete_text);
  }();
  if (void* text = FlsGetValue(slot)) return *static_cast<std::string*>(text);
  auto text = std::make_unique<std::string>();
  if (FlsSetValue(slot, text.get()) == 0) throw std::bad_alloc();
  return *text.release();
}

}  // namespace oar
