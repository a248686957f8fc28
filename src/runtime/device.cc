#include "runtime/device.h"

#include "base/error.h"
#include "layout/copy.h"
#include "ops/domain.h"
#include "runtime/driver.h"
#include "runtime/memory_type.h"

namespace oar {
namespace {

Driver& host_driver() {
  static auto* const driver = [] {
    Driver::Tables tables = {};
    tables.device.name = "cpu";
    tables.memory = host_memory_table();
    return new Driver(std::move(tables));
  }();
  return *driver;
}

void check_pointers(const void* host, const void* handle, size_t bytes) {
  if (host != nullptr && handle != nullptr) return;
  fail(OAR_INVALID_ARGUMENT, host == nullptr ? "host" : "handle", ": expected memory for ", bytes,
       " bytes, got a null pointer");
}

}  // namespace

Device::Device(Driver* driver, oar_device memory)
    : driver_(driver != nullptr ? driver : &host_driver()), memory_(memory) {
  driver_->use(memory.id);
}

void* Device::allocate(size_t bytes) const {
  void* handle = nullptr;
  if (bytes == 0) return handle;
  driver_->check(driver_->tables().memory.allocate(driver_->self(), memory_.id, bytes, &handle));
  return handle;
}

void Device::free(void* handle) const {
  if (handle == nullptr) return;
  driver_->check(driver_->tables().memory.free(driver_->self(), memory_.id, handle));
}

void Device::upload(void* stream, const void* host, void* handle, uint64_t offset,
                    size_t bytes) const {
  if (bytes == 0) return;
  check_pointers(host, handle, bytes);
  driver_->check(driver_->tables().memory.upload(driver_->self(), memory_.id, stream, host, handle,
                                                 offset, bytes));
}

void Device::download(void* stream, void* handle, uint64_t offset, size_t bytes, void* host) const {
  if (bytes == 0) return;
  check_pointers(host, handle, bytes);
  driver_->check(driver_->tables().memory.download(driver_->self(), memory_.id, stream, handle,
                                                   offset, bytes, host));
  report_fault();
}

bool Device::copies_tensors() const {
  return is_host() || driver_->tables().memory.copy_tensor != nullptr;
}

void Device::copy(void* stream, const Tensor& source, const Tensor& target) const {
  if (target.size() == 0) return;
  const Tensor expanded = broadcast_to(source, target.shape);
  if (is_host()) return copy_on_host(expanded, target);
  const oar_tensor from = export_tensor(expanded);
  const oar_tensor to = export_tensor(target);
  driver_->check(
      driver_->tables().memory.copy_tensor(driver_->self(), memory_.id, stream, &from, &to));
}

void* Device::create_stream() const {
  void* stream = nullptr;
  if (const auto& streams = driver_->tables().streams) {
    driver_->check(streams->create(driver_->self(), memory_.id, &stream));
  }
  return stream;
}

void Device::destroy_stream(void* stream) const {
  if (const auto& streams = driver_->tables().streams; streams && stream != nullptr) {
    driver_->check(streams->destroy(driver_->self(), memory_.id, stream));
  }
}

void Device::wait_for_stream(void* stream, void* other) const {
  const auto& streams = driver_->tables().streams;
  if (!streams || stream == other) return;
  void* event = nullptr;
  driver_->check(streams->record_event(driver_->self(), memory_.id, other, &event));
  const oar_status waited = streams->wait_event(driver_->self(), memory_.id, stream, event);
  const oar_status destroyed = streams->destroy_event(driver_->self(), memory_.id, event);
  driver_->check(waited != OAR_OK ? waited : destroyed);
}

void Device::synchronize() const {
  if (const auto& streams = driver_->tables().streams) {
    driver_->check(streams->synchronize_all(driver_->self(), memory_.id));
  }
  report_fault();
}

void Device::synchronize(void* stream) const {
  if (const auto& streams = driver_->tables().streams) {
    driver_->check(streams->synchronize(driver_->self(), memory_.id, stream));
  }
  report_fault();
}

void Device::report_fault() const {
  const auto take_fault = driver_->tables().device.take_fault;
  oar_plugin_fault fault = {sizeof fault, -1, -1, 0, 0, 0, 0};
  if (take_fault == nullptr || take_fault(driver_->self(), memory_.id, &fault) == 0) return;
  const std::vector<OpDecl>& ops = all_ops();
  if (fault.op_id < 0 || fault.op_id >= std::ssize(ops) || fault.operand < 0 ||
      fault.operand >= ops[fault.op_id].input_count()) {
    fail(OAR_DEVICE_ERROR, memory_name(memory_), " reported a bad value in operand ", fault.operand,
         " of op ", fault.op_id, ", and there is no such input");
  }
  const OpDecl& op = ops[fault.op_id];
  fail(OAR_OUT_OF_RANGE, "an earlier ", op.name, " on ", memory_name(memory_), " failed: ",
       domain_message(op.inputs[fault.operand], fault.classes, fault.integer, fault.real),
       " at offset ", fault.offset);
}

Allocation::~Allocation() {
  try {
    device_.free(handle_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a device that is lost says so at its next call
  }
}

}  // namespace oar
