// libFuzzer's entry point. A broken promise ends the process, which makes it save the input.
#include "fuzz.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer's name
extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() {
  return "halt_on_error=1:print_stacktrace=1";
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  oar::fuzz::Choices choices({data, size});
  choices.below(4) == 3 ? oar::fuzz::build_and_run_a_graph(choices)
                        : oar::fuzz::call_an_op(choices);
  return 0;
}
