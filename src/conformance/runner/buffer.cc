#include "conformance/runner/buffer.h"

#include <cstring>

namespace oar::conformance {
namespace {

constexpr int64_t kGuardBytes = 256;  // four of the widest vectors
constexpr int64_t kLineBytes = 64;
constexpr uint64_t kFiller = 0x7FF57FF57FF57FF5;

std::vector<std::byte> filler(size_t bytes) {
  std::vector<std::byte> memory(round_up(static_cast<int64_t>(bytes), sizeof kFiller));
  for (size_t i = 0; i < memory.size(); i += sizeof kFiller) {
    std::memcpy(&memory[i], &kFiller, sizeof kFiller);
  }
  return memory;
}

Dims strides_for(const Dims& shape, Layout layout) {
  Dims strides = shape;
  int64_t stride = layout == Layout::kStrided ? 2 : 1;
  for (int i = 0; i < shape.size(); ++i) {
    const int d = layout == Layout::kTransposed ? i : shape.size() - 1 - i;
    const bool repeats = layout == Layout::kConstant || (layout == Layout::kRepeated && d == 0);
    strides[d] = repeats ? 0 : (layout == Layout::kReversed ? -stride : stride);
    stride *= std::max<int64_t>(shape[d], 1);
    if (layout == Layout::kSliced) stride += 3;
  }
  return strides;
}

std::vector<int64_t> byte_offsets(const Tensor& tensor) {
  std::vector<int64_t> offsets(tensor.size(), 0);
  if (offsets.empty()) return offsets;
  int64_t inner = 1;
  for (int d = tensor.rank() - 1; d >= 0; inner *= tensor.shape[d--]) {
    for (int64_t i = inner; i < inner * tensor.shape[d]; ++i) {
      offsets[i] = offsets[i - inner] + tensor.strides[d] * size_of(tensor.dtype);
    }
  }
  return offsets;
}

}  // namespace

std::string_view name_of(Layout layout) {
  constexpr std::array<std::string_view, kLayoutCount> kNames = {
      "dense", "misaligned", "sliced", "transposed", "strided", "reversed", "repeated", "constant"};
  return kNames[static_cast<size_t>(layout)];
}

Buffer::Buffer(DType dtype, const Dims& shape, Layout layout)
    : layout_(layout),
      tensor_{.dtype = dtype, .shape = shape, .strides = strides_for(shape, layout)},
      view_(oar_host_tensor(nullptr, to_dlpack(dtype), shape.size(), tensor_.shape.data())),
      offsets_(byte_offsets(tensor_)) {
  const int64_t last = offsets_.empty() ? 0 : offsets_.back();
  memory_ = filler(std::abs(last) + 2 * (kGuardBytes + kLineBytes));
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(memory_.data()));
  const int64_t start = round_up(address + kGuardBytes, kLineBytes) - address +
                        (layout == Layout::kMisaligned ? size_of(dtype) : 0) -
                        std::min<int64_t>(last, 0);
  tensor_.data = memory_.data() + start;
  view_.data = memory_.data();
  view_.byte_offset = start;
  view_.strides = tensor_.strides.data();
}

std::vector<double> Buffer::values() const {
  std::vector<double> values(size());
  for (int64_t i = 0; i < size(); ++i) values[i] = get(i);
  return values;
}

void Buffer::assign(std::span<const double> values) {
  for (int64_t i = 0; i < size(); ++i) set(i, values[i]);
}

bool Buffer::holds_filler(int64_t i) const {
  return std::memcmp(tensor_.data + offsets_[i], &kFiller, size_of(dtype())) == 0;
}

bool Buffer::surroundings_intact() const {
  std::vector<std::byte> expected = filler(memory_.size());
  std::byte* origin = expected.data() + view_.byte_offset;
  for (const int64_t offset : offsets_) {
    std::memcpy(origin + offset, tensor_.data + offset, size_of(dtype()));
  }
  return std::memcmp(expected.data(), memory_.data(), memory_.size()) == 0;
}

std::vector<const oar_tensor*> views_of(const Operands& operands) {
  std::vector<const oar_tensor*> views;
  for (const auto& operand : operands) views.push_back(operand ? operand->view() : nullptr);
  return views;
}

}  // namespace oar::conformance
