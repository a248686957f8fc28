// Brings a block of each operand to the inner loop: where it lies if its lines are dense and of the
// loop's element type E, and otherwise through a buffer.
#if defined(OAR_CPU_MAP_OPERANDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_OPERANDS_INL_H_
#undef OAR_CPU_MAP_OPERANDS_INL_H_
#else
#define OAR_CPU_MAP_OPERANDS_INL_H_
#endif

#include "backends/cpu/map/blocks.h"
#include "backends/cpu/map/map-inl.h"
#include "backends/cpu/simd/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// The most elements in a block. A few buffers of this size fit in the first-level cache.
template <class E>
inline constexpr int kBlockCapacity = 8192 / sizeof(E);

// No formula's step is longer.
template <class E>
inline constexpr int kLongestStep = 4 * Vec<ComputeType<E>>::kLanes;

inline bool is_present(const KernelCall& call, int operand) {
  return operand >= 0 && (operand >= kFirstAddedOperand || call.arguments.has(operand));
}

// Whether the operand holds elements of type E. 16-bit loops run only if all operands do.
template <class E>
bool holds(DType dtype) {
  return sizeof(E) == 2 || dtype == kDTypeOf<E>;
}

// The lines that the inner loop runs on. A block whose lines are shorter than a step is packed into
// one line, which is padded if it is still too short.
inline Block as_computed(Block block, int step) {
  return block.length >= step ? block : Block{block.first, 1, std::max(block.size(), step)};
}

template <class E>
class Input {
 public:
  void open(const KernelCall& call, int operand) {
    const bool present = is_present(call, operand);
    if (present) view_ = BlockView(*call.loop, operand);
    is_constant_ = !present || view_.view().is_constant();
    if (is_constant_) {
      E value = one(call);
      if (present) read_points(view_.view(), 0, 1, &value);
      std::fill_n(buffer_.data(), kLongestStep<E>, value);
    } else {
      period_ = view_.view().period();
    }
  }

  Stream<E> read(Block block, int step) {
    if (is_constant_) return {buffer_.data(), 0, 0};
    if (const std::optional<Grid> grid = view_.grid_of(block); grid && block.length >= step) {
      if (grid->stride == 1 && holds<E>(grid->dtype)) {
        return {reinterpret_cast<const E*>(grid->data), grid->line_stride, -1};
      }
      if (grid->stride == 0) {
        buffered_.lines = 0;
        read_grid(*grid, block.lines, step, buffer_.data(), step);
        return {buffer_.data(), step, 0};
      }
    }
    fill_buffer(block, step);
    return {buffer_.data(), block.length, -1};
  }

 private:
  static E one(const KernelCall& call) {
    if (sizeof(E) > 2) return 1;
    return call.arguments.primary().dtype == DType::kF16 ? 0x3C00 : 0x3F80;
  }

  void fill_buffer(Block block, int step) {
    // An input that is broadcast along the outermost dimension is often the same in every block.
    const Block wanted = {period_ == 0 ? block.first : block.first % period_, block.lines,
                          block.length};
    if (wanted == buffered_) return;
    buffered_ = wanted;
    if (block.size() < step) std::fill_n(buffer_.data(), kLongestStep<E>, 0);
    view_.for_each_grid(block, 0, [&](const Grid& grid, int done, int lines, int length) {
      read_grid(grid, lines, length, buffer_.data() + done, length);
    });
  }

  Buffer<E, kBlockCapacity<E>> buffer_;
  Block buffered_ = {};
  BlockView view_;
  int64_t period_ = 0;
  bool is_constant_ = true;
};

// An operand that a formula's results go to.
template <class E>
class Output {
 public:
  Output() = default;
  Output(const KernelCall& call, int operand)
      : is_present_(is_present(call, operand)), may_be_input_(call.arguments.in_place) {
    if (is_present_) view_ = BlockView(*call.loop, operand);
  }

  // The tensor's own memory, if the inner loop can write there, or else `buffer`.
  Sink<E> sink(Block block, int step, E* buffer) const {
    // An overlapping last step would read what the step before it has overwritten.
    if (is_present_ && block.length >= step && !(may_be_input_ && block.length % step != 0)) {
      const std::optional<Grid> grid = view_.grid_of(block);
      if (grid && grid->stride == 1 && holds<E>(grid->dtype)) {
        return {reinterpret_cast<E*>(grid->data), grid->line_stride};
      }
    }
    return {buffer, block.length};
  }

  void write(Block block, const E* buffer) const {
    if (!is_present_) return;
    view_.for_each_grid(block, 0, [&](const Grid& grid, int done, int lines, int length) {
      write_grid(buffer + done, length, lines, length, grid);
    });
  }

 private:
  BlockView view_;
  bool is_present_ = false;
  bool may_be_input_ = false;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
