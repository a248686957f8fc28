// Sums a map's terms over the dimensions along which an output is broadcast.
#if defined(OAR_CPU_MAP_BROADCAST_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MAP_BROADCAST_SUM_INL_H_
#undef OAR_CPU_MAP_BROADCAST_SUM_INL_H_
#else
#define OAR_CPU_MAP_BROADCAST_SUM_INL_H_
#endif

#include <bit>

#include "backends/cpu/map/blocks.h"
#include "backends/cpu/simd/sum-inl.h"
#include "backends/cpu/simd/transfer-inl.h"
#include "runtime/backend.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// The loop is cut into parts that depend only on its shape, so the thread count cannot change the
// result. Each part has its own set of float64 sums in the workspace, one for each element of the
// output, and finish() adds the sets in order.
class BroadcastSum {
 public:
  static size_t workspace_bytes(const Arguments& arguments, int operand) {
    if (!arguments.has(operand) || arguments.primary().size() == 0) return 0;
    return count_parts(arguments, operand) * set_size(arguments, operand) * sizeof(double);
  }

  // The loop must not be empty.
  BroadcastSum(const KernelCall& call, int operand)
      : sums_(reinterpret_cast<double*>(call.workspace.data())),
        size_(call.arguments[operand].size()),
        set_size_(set_size(call.arguments, operand)),
        parts_(count_parts(call.arguments, operand)) {
    Loop all = *call.loop;
    Loop kept = *call.loop;
    Loop::Operand& set = all.operands[operand];
    set = {call.workspace.data(), DType::kF64, set.strides, set_size_};
    int64_t stride = 1;
    for (int d = all.rank - 1; d >= 0; --d) {
      if (set.strides[d] == 0) {
        kept.sizes[d] = 1;
      } else {
        set.strides[d] = stride;
        stride *= all.sizes[d];
      }
    }
    sets_ = BlockView(all, operand);
    output_ = View(kept, operand);
  }

  int64_t parts() const { return parts_; }
  void clear(int64_t part) const { std::fill_n(sums_ + part * set_size_, size_, 0.0); }

  template <class T>
  void add(int64_t part, Block block, const T* terms) const {
    sets_.for_each_grid(block, part, [&](const Grid& grid, int done, int lines, int length) {
      add_lines(terms + done, lines, length, grid);
    });
  }

  void finish() const {
    for (int64_t part = 1; part < parts_; ++part) {
      for (int64_t i = 0; i < size_; ++i) sums_[i] += sums_[part * set_size_ + i];
    }
    constexpr int64_t kStep = 1024;
    for (int64_t i = 0; i < size_; i += kStep) {
      write_points(sums_ + i, i, static_cast<int>(std::min(kStep, size_ - i)), output_);
    }
  }

 private:
  template <class T>
  static void add_lines(const T* terms, int lines, int length, const Grid& grid) {
    auto* sums = reinterpret_cast<double*>(grid.data);
    for (int i = 0; i < lines; ++i, terms += length) {
      double* line = sums + i * grid.line_stride;
      if (grid.stride == 0) {
        *line += sum_of(terms, length);
      } else {
        for (int j = 0; j < length; ++j) line[j] += terms[j];
      }
    }
  }

  // Rounded up to whole cache lines, to avoid false sharing between threads.
  static int64_t set_size(const Arguments& arguments, int operand) {
    return round_up(arguments[operand].size(), kCacheLine / sizeof(double));
  }

  // A part must be large enough to be worth a task, and much larger than its set of sums.
  static int64_t count_parts(const Arguments& arguments, int operand) {
    const int64_t smallest = std::max<int64_t>(16384, 8 * arguments[operand].size());
    const int64_t most = std::clamp<int64_t>(arguments.primary().size() / smallest, 1, 64);
    return static_cast<int64_t>(std::bit_floor<uint64_t>(most));
  }

  double* sums_;
  int64_t size_;
  int64_t set_size_;
  int64_t parts_;
  BlockView sets_;  // its axis index selects the part's set
  View output_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
