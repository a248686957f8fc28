#include "runtime/interrupter.h"

#include <utility>

namespace oar {
namespace {

thread_local Interrupter* current = nullptr;

}  // namespace

Interrupter::Interrupter() : outer_(std::exchange(current, this)) {}

Interrupter::~Interrupter() { current = outer_; }

void Interrupter::poll() {
  Interrupter* const own = std::exchange(current, nullptr);
  if (own != nullptr) own->check();
  current = own;
}

}  // namespace oar
