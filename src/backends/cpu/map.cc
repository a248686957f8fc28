#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map.cc"
#include "backends/cpu/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include <atomic>

#include "backends/cpu/map-inl.h"
#include "backends/cpu/reduction.h"
#include "backends/cpu/tasks.h"
#include "backends/cpu/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// Small enough for every operand's chunk to stay in the first-level cache.
constexpr int kChunk = 1024;

// The chunk where it lies in the tensor, if it is there as whole vectors of T. A last, partial
// chunk goes through a padded buffer, and so through the same vector code.
template <class T>
T* in_place(const View& view, int64_t first, int count) {
  if (view.dtype() != kDTypeOf<T> || view.stride() != 1 || count % kStencilStep<T> != 0) {
    return nullptr;
  }
  const View::Run run = view.run_at(first);
  return run.length >= count ? reinterpret_cast<T*>(run.data) : nullptr;
}

template <class T>
class Input {
 public:
  void open(const KernelCall& call, Source source) {
    const bool present = source.operand >= 0 && call.arguments.has(source.operand);
    auto value = static_cast<T>(source.constant);
    if (present) {
      view_ = View(*call.loop, source.operand);
      domain_ = call.arguments.op.inputs[source.operand].domain;
      if (view_.is_constant()) read_points(view_, 0, 1, &value);
    }
    constant_ = !present || view_.is_constant();
    Vec<T>(value).store(buffer_.data());
  }

  Stream<T> read(int64_t first, int count) {
    if (constant_) return {buffer_.data(), 0};
    if (const T* data = in_place<T>(view_, first, count)) return {data, Vec<T>::kLanes};
    std::fill_n(buffer_.data() + (count - 1) / kStencilStep<T> * kStencilStep<T>, kStencilStep<T>,
                0);
    read_points(view_, first, count, buffer_.data());
    return {buffer_.data(), Vec<T>::kLanes};
  }

  bool in_domain(Stream<T> stream, int count) const {
    using V = Vec<T>;
    if (domain_ == Domain::kAny) return true;
    const int end = constant_ ? 1 : count;
    const auto all = [](Mask<T> mask)
                         OAR_LAMBDA { return hn::AllTrue(typename V::Tag(), mask.raw); };
    if (domain_ == Domain::kProbability) {
      V lowest = 0;
      V highest = 1;
#pragma GCC unroll 4
      for (int i = 0; i < end; i += V::kLanes) {
        // A NaN as the bound changes nothing.
        lowest = at_most(lowest, V::load(stream.data + i));
        highest = at_least(highest, V::load(stream.data + i));
      }
      return all((lowest == 0) & (highest == 1));
    }
    V faults = 0;
#pragma GCC unroll 4
    for (int i = 0; i < end; i += V::kLanes) {
      const V x = V::load(stream.data + i);
      faults = or_bits(faults, negated_mul_add(x, x, x));  // x - x^2 is 0 just at 0 and 1
    }
    return all(faults == 0);
  }

 private:
  Buffer<T, kChunk> buffer_;
  View view_;
  Domain domain_ = Domain::kAny;
  bool constant_ = true;
};

template <class T>
struct MapJob {
  const KernelCall& call;
  Stencil<T> stencil;  // null to check the domains alone
  std::span<const Source> sources;
  int output;
  std::atomic<bool>& in_domain;

  double operator()(int64_t first_chunk, int64_t end_chunk) const {
    std::array<Input<T>, kMaxFormulaInputs> inputs;
    std::array<Stream<T>, kMaxFormulaInputs> streams = {};
    for (size_t i = 0; i < sources.size(); ++i) inputs[i].open(call, sources[i]);
    const View target = output == kSumOnly ? View() : View(*call.loop, output);
    Buffer<T, kChunk> results;
    double sum = 0;
    for (int64_t first = first_chunk * kChunk; first < end_chunk * kChunk; first += kChunk) {
      const auto count = static_cast<int>(std::min<int64_t>(kChunk, call.loop->count - first));
      const auto padded = static_cast<int>(round_up(count, kStencilStep<T>));
      for (size_t i = 0; i < sources.size(); ++i) streams[i] = inputs[i].read(first, count);
      if (stencil != nullptr) {
        T* direct = output == kSumOnly ? nullptr : in_place<T>(target, first, count);
        stencil(streams.data(), direct != nullptr ? direct : results.data(), padded);
        if (output == kSumOnly) {
          sum += sum_of(results.data(), count);
        } else if (direct == nullptr) {
          write_points(results.data(), first, count, target);
        }
        if (call.arguments.in_place) continue;
      }
      // After the formula, whose arithmetic has hidden the wait for memory.
      for (size_t i = 0; i < sources.size(); ++i) {
        if (!inputs[i].in_domain(streams[i], padded)) in_domain = false;
      }
    }
    return sum;
  }
};

bool has_domain(const OpDecl& op) {
  return std::any_of(op.inputs.begin(), op.inputs.end(),
                     [](const OperandDecl& input) { return input.domain != Domain::kAny; });
}

template <class T>
std::optional<double> run(const KernelCall& call, Stencil<T> stencil,
                          std::span<const Source> sources, int output) {
  const Work work = {ceil_div(call.loop->count, kChunk), kChunk, Subnormals::kKeep};
  std::atomic<bool> in_domain = true;
  // A call that fails must not have overwritten an input.
  if (call.arguments.in_place && has_domain(call.arguments.op)) {
    sum_over_tasks(call.executor, work, MapJob<T>{call, nullptr, sources, kSumOnly, in_domain});
    if (!in_domain) return std::nullopt;
  }
  const double sum =
      sum_over_tasks(call.executor, work, MapJob<T>{call, stencil, sources, output, in_domain});
  return in_domain ? std::optional(sum) : std::nullopt;
}

}  // namespace

std::optional<double> run_map(const KernelCall& call, const Formula& formula,
                              std::span<const Source> sources, int output) {
  return call.arguments.primary().dtype == DType::kF64
             ? run(call, formula.for_double, sources, output)
             : run(call, formula.for_float, sources, output);
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
