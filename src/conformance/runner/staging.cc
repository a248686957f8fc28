#include "conformance/runner/staging.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <exception>

#include "base/error.h"
#include "layout/overlap.h"
#include "runtime/dispatch.h"

namespace oar::conformance {
namespace {

using Bytes = std::span<std::byte>;

// A copy of some host memory on a device.
class DeviceCopy {
 public:
  DeviceCopy(const Device& device, void* stream, Bytes host)
      : host_(host),
        lead_(reinterpret_cast<uintptr_t>(host.data()) % kWorkspaceAlignment),
        memory_(device, lead_ + host.size()) {
    device.upload(stream, host.data(), memory_.handle(), lead_, host.size());
  }

  bool holds(const std::byte* address) const {
    return address >= host_.data() && address < host_.data() + host_.size();
  }

  void redirect(Tensor& tensor) const {
    auto* handle = static_cast<std::byte*>(memory_.handle());
    tensor.data = handle + lead_ + (tensor.data - host_.data());
    if (!has_addresses(tensor.device)) tensor.handle = handle;
  }

  // Writes only what has changed, because inputs may be in read-only memory.
  void copy_changes_back(void* stream) const {
    std::vector<std::byte> now(host_.size());
    memory_.device().download(stream, memory_.handle(), lead_, now.size(), now.data());
    if (std::memcmp(now.data(), host_.data(), now.size()) == 0) return;
    std::ranges::copy(now, host_.begin());
  }

  void* handle() const { return memory_.handle(); }

 private:
  Bytes host_;
  size_t lead_;
  Allocation memory_;
};

std::vector<Bytes> merged(std::vector<Bytes> regions) {
  std::ranges::sort(regions, {}, &Bytes::data);
  std::vector<Bytes> result;
  for (const Bytes region : regions) {
    if (result.empty() || region.data() >= std::to_address(result.back().end())) {
      result.push_back(region);
    } else {
      result.back() = {result.back().data(), std::max(std::to_address(result.back().end()),
                                                      std::to_address(region.end()))};
    }
  }
  return result;
}

class Stream {
 public:
  explicit Stream(const Device& device) : device_(device), handle_(device.create_stream()) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    try {
      device_.destroy_stream(handle_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the call's own failure says more
    }
  }

  void* handle() const { return handle_; }

 private:
  Device device_;
  void* handle_;
};

// Scratch between guard zones, `lead` bytes past an aligned address. It starts as NaN in every
// float type, as a kernel must not count on what it holds.
class Workspace {
 public:
  Workspace(size_t bytes, size_t lead)
      : memory_(bytes + 2 * kGuardBytes + kWorkspaceAlignment, kFiller), size_(bytes) {
    const auto address = reinterpret_cast<intptr_t>(memory_.data());
    start_ = round_up(address + kGuardBytes, kWorkspaceAlignment) - address + lead;
  }

  // With the guard zone after it.
  Bytes bytes() { return Bytes(memory_).subspan(start_); }

  void check() {
    const auto written = [](std::byte value) { return value != kFiller; };
    if (std::ranges::any_of(Bytes(memory_).first(start_), written) ||
        std::ranges::any_of(bytes().subspan(size_), written)) {
      fail(OAR_INTERNAL_ERROR, "wrote outside the workspace");
    }
  }

 private:
  static constexpr int64_t kGuardBytes = 256;
  static constexpr std::byte kFiller{0xFF};

  std::vector<std::byte> memory_;
  size_t size_;
  size_t start_ = 0;
};

void run_on_host(const Target& target, const Arguments& arguments, const oar_executor* executor) {
  const Launch launch(target.registry, arguments, target.device, target.provider);
  const size_t bytes = launch.workspace_bytes();
  Workspace workspace(bytes, 1);
  launch.run(executor, nullptr, workspace.bytes().data(), bytes);
  workspace.check();
}

}  // namespace

void run_staged(const Target& target, const Arguments& arguments, std::vector<Bytes> surroundings,
                const oar_executor* executor) {
  const Device device = target.registry.device_named(target.device);
  if (device.is_host()) return run_on_host(target, arguments, executor);

  const int count = arguments.op.operand_count();
  for (int i = 0; i < count; ++i) {
    if (arguments.has(i) && arguments[i].size() > 0) {
      surroundings.push_back(bytes_touched(arguments[i]));
    }
  }
  const Stream stream(device);
  std::deque<DeviceCopy> copies;
  for (const Bytes region : merged(std::move(surroundings))) {
    copies.emplace_back(device, stream.handle(), region);
  }
  Arguments staged = arguments;
  for (int i = 0; i < count; ++i) {
    Tensor& tensor = staged.tensors[i];
    tensor.device = device.memory();
    if (!arguments.has(i) || tensor.size() == 0) continue;
    std::ranges::find_if(copies, [&](const DeviceCopy& copy) {
      return copy.holds(tensor.data);
    })->redirect(tensor);
  }

  const Launch launch(target.registry, staged, target.device, target.provider);
  const size_t bytes = launch.workspace_bytes();
  Workspace workspace(bytes, 0);
  const DeviceCopy& scratch = copies.emplace_back(device, stream.handle(), workspace.bytes());
  std::exception_ptr failure;
  try {
    launch.run(executor, stream.handle(), scratch.handle(), bytes);
    device.synchronize(stream.handle());
  } catch (const Error&) {
    failure = std::current_exception();
  }
  for (const DeviceCopy& copy : copies) copy.copy_changes_back(stream.handle());
  workspace.check();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace oar::conformance
