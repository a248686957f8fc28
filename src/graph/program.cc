#include "graph/program.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/error.h"
#include "layout/overlap.h"
#include "platform/pages.h"
#include "runtime/dispatch.h"

namespace oar::graph {
namespace {

// Imports a tensor and checks it against the port's type. If `batch` is still unknown (negative),
// this sets it from the tensor's first open size.
void import_port(const Graph& graph, const Port& port, const oar_tensor* source, int64_t& batch,
                 Tensor& tensor) {
  const Type& type = graph.type(port.value);
  if (source == nullptr) {
    fail(OAR_INVALID_ARGUMENT, port.name, ": expected ", text_of(type), ", got no tensor");
  }
  import_tensor(*source, port.name, tensor);
  if (!is_host_memory(tensor.device)) {
    fail(OAR_UNSUPPORTED, port.name,
         ": expected host memory, which graphs run on, got a tensor on ",
         memory_name(tensor.device));
  }
  tensor.device = {OAR_DEVICE_CPU, 0};
  if (tensor.dtype != type.dtype) {
    fail(OAR_INVALID_DTYPE, port.name, ": expected ", name_of(type.dtype), ", got ",
         name_of(tensor.dtype));
  }
  const auto open = std::ranges::find_if(type.shape, [](int64_t size) { return size < 0; });
  const bool known = batch >= 0 && open != type.shape.end();
  if (tensor.rank() == type.rank() && batch < 0 && open != type.shape.end()) {
    batch = tensor.shape[static_cast<int>(open - type.shape.begin())];
  }
  if (tensor.rank() != type.rank() || tensor.shape != sizes_at(type, batch)) {
    fail(OAR_INVALID_ARGUMENT, port.name, ": expected shape ", text_of(type.shape),
         known ? concat(" with a batch of ", batch) : "", ", got ", tensor.shape);
  }
  if (reinterpret_cast<uintptr_t>(tensor.data) % size_of(type.dtype) != 0) {
    fail(OAR_INVALID_ARGUMENT, port.name, ": expected an address aligned to ", size_of(type.dtype),
         " bytes, got one that is not");
  }
}

[[noreturn]] void refuse_overlap(const Port& output, const Port& other) {
  fail(OAR_INVALID_ARGUMENT, output.name, ": expected memory of its own, got an overlap with ",
       other.name);
}

// Refuses a size beyond physical memory. With overcommit the allocation would succeed, and the
// process would be killed when it used the memory.
void check_fits(std::string_view what, size_t bytes) {
  static const size_t kMemory = physical_memory_bytes();
  if (bytes <= kMemory) return;
  fail(OAR_OUT_OF_MEMORY, what, ": expected to fit in this machine's ", kMemory >> 20,
       " MiB, got a need for ", bytes >> 20, " MiB");
}

template <size_t kAlignment>
std::unique_ptr<std::byte, void (*)(void*)> allocate_aligned(size_t bytes) {
  return {static_cast<std::byte*>(operator new(bytes, std::align_val_t(kAlignment))),
          [](void* data) { operator delete(data, std::align_val_t(kAlignment)); }};
}

}  // namespace

// Holds the program's lock during a run, so other threads wait. A signal handler that interrupts a
// run and calls the same program would deadlock if it waited, so it gets an error.
class Program::Turn {
 public:
  explicit Turn(Program& program) : lock_(program.turns_), running_(program.running_) {
    if (!std::exchange(running_, true)) return;
    fail(OAR_UNSUPPORTED, "run: expected a program that this thread is not already running, got ",
         "one that it is; compile the graph again for a signal handler");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { running_ = false; }

 private:
  std::lock_guard<std::recursive_mutex> lock_;
  bool& running_;
};

Program::Program(Graph graph)
    : graph_(std::move(graph)),
      inputs_(graph_.inputs().size()),
      outputs_(graph_.outputs().size()),
      ranges_(outputs_.size()) {}

int64_t Program::batch_of(std::span<const oar_tensor* const> inputs) const {
  try {
    int64_t batch = -1;
    Tensor tensor;
    for (size_t i = 0; i < inputs.size(); ++i) {
      import_port(graph_, graph_.inputs()[i], inputs[i], batch, tensor);
    }
    for (const Port& port : graph_.outputs()) {
      check_fits(port.name, bytes_at(graph_.type(port.value), batch));
    }
    return batch;
  } catch (const Error& error) {
    fail(error.status(), "run: ", error.what());
  }
}

void Program::run(std::span<const oar_tensor* const> inputs,
                  std::span<const oar_tensor* const> outputs, const oar_executor* executor) {
  const Turn turn(*this);
  try {
    int64_t batch = -1;
    for (size_t i = 0; i < inputs.size(); ++i) {
      import_port(graph_, graph_.inputs()[i], inputs[i], batch, inputs_[i]);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Port& port = graph_.outputs()[i];
      import_port(graph_, port, outputs[i], batch, outputs_[i]);
      if (may_overlap_itself(outputs_[i])) {
        fail(OAR_INVALID_ARGUMENT, port.name, ": expected elements that do not overlap, got shape ",
             outputs_[i].shape, " with strides ", outputs_[i].strides);
      }
    }
    check_outputs_apart();
    execute(inputs_, outputs_, batch, import_executor(executor));
  } catch (const Error& error) {
    fail(error.status(), "run: ", error.what());
  }
}

// With the outputs sorted by address, a tensor need only be compared with those near it.
void Program::check_outputs_apart() {
  const auto range_of = [](const Tensor& tensor, size_t port) {
    const std::span<std::byte> bytes = bytes_touched(tensor);
    const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
    return Range{begin, begin + bytes.size(), port};
  };
  for (size_t i = 0; i < outputs_.size(); ++i) ranges_[i] = range_of(outputs_[i], i);
  std::ranges::sort(ranges_, {}, &Range::begin);
  for (ptrdiff_t i = 1; i < std::ssize(ranges_); ++i) {
    for (ptrdiff_t j = i - 1; j >= 0 && ranges_[j].end > ranges_[i].begin; --j) {
      const auto [earlier, later] = std::minmax(ranges_[i].port, ranges_[j].port);
      if (!may_overlap(outputs_[later], outputs_[earlier])) continue;
      refuse_overlap(graph_.outputs()[later], graph_.outputs()[earlier]);
    }
    ranges_[i].end = std::max(ranges_[i].end, ranges_[i - 1].end);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Range input = range_of(inputs_[i], i);
    const auto beyond = std::ranges::lower_bound(ranges_, input.end, {}, &Range::begin);
    for (ptrdiff_t j = beyond - ranges_.begin() - 1; j >= 0 && ranges_[j].end > input.begin; --j) {
      if (!may_overlap(outputs_[ranges_[j].port], inputs_[i])) continue;
      refuse_overlap(graph_.outputs()[ranges_[j].port], graph_.inputs()[i]);
    }
  }
}

std::byte* Block::reserve(size_t bytes) {
  if (bytes <= bytes_) return data_.get();
  check_fits("the graph's buffers", bytes);
  data_.reset();
  bytes_ = 0;
  if (bytes < kLargeBlockBytes) {
    data_ = allocate_aligned<kWorkspaceAlignment>(bytes);
  } else {
    bytes = (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
    data_ = allocate_aligned<kHugePageBytes>(bytes);
    advise_huge_pages(data_.get(), bytes);
  }
  bytes_ = bytes;
  return data_.get();
}

Tensor tensor_at(const std::byte* data, const Type& type, int64_t batch) {
  Tensor tensor;
  tensor.dtype = type.dtype;
  tensor.shape = sizes_at(type, batch);
  tensor.strides = dense_strides(tensor.shape);
  tensor.data = tensor.size() > 0 ? const_cast<std::byte*>(data) : nullptr;
  return tensor;
}

bool is_dense(const Tensor& tensor) {
  return tensor.size() == 0 || tensor.strides == dense_strides(tensor.shape);
}

}  // namespace oar::graph
