#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/map.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

// After foreach_target.h.
#include <hwy/cache_control.h>

#include <atomic>

#include "backends/cpu/map/broadcast_sum-inl.h"
#include "backends/cpu/map/map-inl.h"
#include "backends/cpu/reduction.h"
#include "backends/cpu/simd/sum-inl.h"
#include "backends/cpu/simd/transfer-inl.h"
#include "backends/cpu/tasks.h"
#include "platform/cpu_budget.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// Small enough for every operand's chunk to stay in the first-level cache.
constexpr int kChunk = 1024;

// The chunk's address in the tensor, if it is dense, of type T, and a whole number of loop steps
// long; otherwise null. The caller then uses a padded buffer, so that a partial last chunk needs no
// scalar code.
template <class T>
T* in_place(const View& view, int64_t first, int count) {
  if (view.dtype() != kDTypeOf<T> || view.stride() != 1 || count % kLoopStep<T> != 0) {
    return nullptr;
  }
  const View::Run run = view.run_at(first);
  return run.length >= count ? reinterpret_cast<T*>(run.data) : nullptr;
}

template <class T>
HWY_INLINE bool all_lanes(Mask<T> mask) {
  return hn::AllTrue(typename Vec<T>::Tag(), mask.raw);
}

template <class T>
bool all_probabilities(Stream<T> stream, int count) {
  Vec<T> lowest = 0;
  Vec<T> highest = 1;
#pragma GCC unroll 4
  for (int i = 0; i < count; i += Vec<T>::kLanes, stream.data += stream.step) {
    // A NaN input leaves both as they were, so NaN counts as valid.
    lowest = at_most(lowest, Vec<T>::load(stream.data));
    highest = at_least(highest, Vec<T>::load(stream.data));
  }
  return all_lanes((lowest == 0) & (highest == 1));
}

template <class T>
bool none_negative(Stream<T> stream, int count) {
  Vec<T> lowest = 0;
#pragma GCC unroll 4
  for (int i = 0; i < count; i += Vec<T>::kLanes, stream.data += stream.step) {
    lowest = at_most(lowest, Vec<T>::load(stream.data));
  }
  return all_lanes(lowest == 0);
}

template <class T>
bool all_zero_or_one(Stream<T> stream, int count) {
  Vec<T> faults = 0;
#pragma GCC unroll 4
  for (int i = 0; i < count; i += Vec<T>::kLanes, stream.data += stream.step) {
    const Vec<T> x = Vec<T>::load(stream.data);
    faults = or_bits(faults, negated_mul_add(x, x, x));  // x - x^2 is 0 just at 0 and 1
  }
  return all_lanes(faults == 0);
}

bool is_present(const KernelCall& call, int operand) {
  return operand >= 0 && (operand >= kFirstAddedOperand || call.arguments.has(operand));
}

template <class T>
class Input {
 public:
  void open(const KernelCall& call, Source source) {
    const bool present = is_present(call, source.operand);
    auto value = static_cast<T>(source.constant);
    if (present) {
      view_ = View(*call.loop, source.operand);
      if (source.operand < kFirstAddedOperand)
        domain_ = call.arguments.op.inputs[source.operand].domain;
      if (view_.is_constant()) read_points(view_, 0, 1, &value);
    }
    constant_ = !present || view_.is_constant();
    Vec<T>(value).store(buffer_.data());
  }

  Stream<T> read(int64_t first, int count) {
    if (constant_) return {buffer_.data(), 0};
    if (const T* data = in_place<T>(view_, first, count)) return {data, Vec<T>::kLanes};
    std::fill_n(buffer_.data() + (count - 1) / kLoopStep<T> * kLoopStep<T>, kLoopStep<T>, 0);
    read_points(view_, first, count, buffer_.data());
    return {buffer_.data(), Vec<T>::kLanes};
  }

  bool in_domain(Stream<T> stream, int count) const {
    if (domain_ == Domain::kAny) return true;
    if (domain_ == Domain::kNonNegative) return none_negative(stream, count);
    return domain_ == Domain::kProbability ? all_probabilities(stream, count)
                                           : all_zero_or_one(stream, count);
  }

 private:
  Buffer<T, kChunk> buffer_;
  View view_;
  Domain domain_ = Domain::kAny;
  bool constant_ = true;
};

// Where a chunk of a formula's results goes: an operand, the sum, or nowhere.
template <class T>
class Output {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the formula fills buffer_
  Output(const KernelCall& call, int operand, int64_t first, int count)
      : first_(first), count_(count), is_summed_(operand == Pass::kSum) {
    if (!is_present(call, operand)) return;
    view_.emplace(*call.loop, operand);
    direct_ = in_place<T>(*view_, first, count);
  }

  bool is_wanted() const { return view_ || is_summed_; }
  bool lies_in_aligned_vectors() const {
    return direct_ != nullptr && reinterpret_cast<uintptr_t>(direct_) % sizeof(Vec<T>) == 0;
  }
  T* data() { return direct_ != nullptr ? direct_ : buffer_.data(); }

  // Returns the chunk's part of the sum.
  double finish() {
    if (view_ && direct_ == nullptr) write_points(buffer_.data(), first_, count_, *view_);
    return is_summed_ ? sum_of(buffer_.data(), count_) : 0;
  }

 private:
  Buffer<T, kChunk> buffer_;
  std::optional<View> view_;
  T* direct_ = nullptr;
  int64_t first_;
  int count_;
  bool is_summed_;
};

template <class T>
struct MapJob {
  const KernelCall& call;
  std::span<const Source> sources;
  std::span<const Pass> passes;  // none, to check the domains alone
  std::atomic<bool>& in_domain;
  bool is_large = false;

  double operator()(int64_t first_chunk, int64_t end_chunk) const {
    std::array<Input<T>, kMaxFormulaInputs> inputs;
    std::array<Stream<T>, kMaxFormulaInputs> streams = {};
    for (size_t i = 0; i < sources.size(); ++i) inputs[i].open(call, sources[i]);
    double sum = 0;
    for (int64_t first = first_chunk * kChunk; first < end_chunk * kChunk; first += kChunk) {
      const auto count = static_cast<int>(std::min<int64_t>(kChunk, call.loop->count - first));
      for (size_t i = 0; i < sources.size(); ++i) streams[i] = inputs[i].read(first, count);
      for (const Pass& pass : passes) sum += run_pass(pass, streams.data(), first, count);
      if (call.arguments.in_place && !passes.empty()) continue;
      // The domains are checked after the formulas have run, when the inputs are in the cache. Done
      // first, the check would wait for memory with no arithmetic to overlap.
      for (size_t i = 0; i < sources.size(); ++i) {
        if (!inputs[i].in_domain(streams[i], count)) in_domain = false;
      }
    }
    if (is_large) hwy::FlushStream();
    return sum;
  }

  double run_pass(const Pass& pass, const Stream<T>* streams, int64_t first, int count) const {
    Output<T> output(call, pass.output, first, count);
    Output<T> second(call, pass.second_output, first, count);
    if (!output.is_wanted() && !second.is_wanted()) return 0;
    const bool hard = pass.for_hard_labels != nullptr && all_zero_or_one(streams[1], count);
    const Formula* formula = hard ? pass.for_hard_labels : pass.formula;
    if (is_large && pass.for_large_outputs != nullptr && output.lies_in_aligned_vectors()) {
      formula = pass.for_large_outputs;
    }
    const InnerLoop<T> inner_loop = formula->for_type<T>();
    inner_loop(streams, output.data(), second.data(),
               static_cast<int>(round_up(count, kLoopStep<T>)));
    return output.finish() + second.finish();
  }
};

// Whether the operands are larger than the caches. If so, the output would be evicted before anyone
// reads it, and may as well bypass them.
template <class T>
bool outgrows_caches(const KernelCall& call) {
  constexpr int64_t kSurelySmall = 1 << 18;
  if (call.loop->count < kSurelySmall || call.arguments.in_place) return false;
  int64_t streams = 0;
  for (int i = 0; i < call.arguments.op.operand_count(); ++i) {
    if (call.arguments.has(i) && call.arguments[i].size() >= call.loop->count) ++streams;
  }
  return streams * call.loop->count >= cache_bytes() / int64_t{sizeof(T)};
}

bool has_domain(const OpDecl& op) {
  return std::any_of(op.inputs.begin(), op.inputs.end(),
                     [](const OperandDecl& input) { return input.domain != Domain::kAny; });
}

template <class T>
std::optional<double> run(const KernelCall& call, std::span<const Source> sources,
                          std::span<const Pass> passes) {
  const Work work = {ceil_div(call.loop->count, kChunk), kChunk, Subnormals::kKeep};
  std::atomic<bool> in_domain = true;
  // An in-place call checks its domains in a pass of its own, so that a failure leaves the input
  // unchanged.
  if (call.arguments.in_place && has_domain(call.arguments.op)) {
    sum_over_tasks(call.executor, work, MapJob<T>{call, sources, {}, in_domain});
    if (!in_domain) return std::nullopt;
  }
  const double sum = sum_over_tasks(
      call.executor, work, MapJob<T>{call, sources, passes, in_domain, outgrows_caches<T>(call)});
  return in_domain ? std::optional(sum) : std::nullopt;
}

template <class T>
struct SummingJob {
  const KernelCall& call;
  std::span<const Source> sources;
  const Pass& pass;
  const BroadcastSum& sum;

  double operator()(int64_t first_part, int64_t end_part) const {
    std::array<Input<T>, kMaxFormulaInputs> inputs;
    std::array<Stream<T>, kMaxFormulaInputs> streams = {};
    for (size_t i = 0; i < sources.size(); ++i) inputs[i].open(call, sources[i]);
    const int64_t part_size = round_up(ceil_div(call.loop->count, sum.parts()), kChunk);
    Buffer<T, kChunk> terms;
    for (int64_t part = first_part; part < end_part; ++part) {
      sum.clear(part);
      const int64_t end = std::min((part + 1) * part_size, call.loop->count);
      for (int64_t first = part * part_size; first < end; first += kChunk) {
        const auto count = static_cast<int>(std::min<int64_t>(kChunk, end - first));
        for (size_t i = 0; i < sources.size(); ++i) streams[i] = inputs[i].read(first, count);
        Output<T> output(call, pass.output, first, count);
        pass.formula->for_type<T>()(streams.data(), output.data(), terms.data(),
                                    static_cast<int>(round_up(count, kLoopStep<T>)));
        output.finish();
        sum.add(part, first, count, terms.data());
      }
    }
    return 0;
  }
};

}  // namespace

size_t summing_map_bytes(const Arguments& arguments, int summed) {
  return BroadcastSum::workspace_bytes(arguments, summed);
}

void run_summing_map(const KernelCall& call, std::span<const Source> sources, const Pass& pass) {
  const Arguments& arguments = call.arguments;
  if (!arguments.has(pass.second_output)) {
    run_map(call, sources, {pass});
    return;
  }
  if (call.loop->count == 0) {
    const Tensor& sums = arguments[pass.second_output];
    for (int64_t i = 0; i < sums.size(); ++i) store_element(sums.element(i), sums.dtype, 0);
    return;
  }
  const FloatMode mode(Subnormals::kKeep);
  const BroadcastSum sum(call, pass.second_output);
  const Work work = {sum.parts(), call.loop->count / sum.parts(), Subnormals::kKeep};
  if (arguments.primary().dtype == DType::kF64) {
    sum_over_tasks(call.executor, work, SummingJob<double>{call, sources, pass, sum});
  } else {
    sum_over_tasks(call.executor, work, SummingJob<float>{call, sources, pass, sum});
  }
  sum.finish();
}

std::optional<double> run_map(const KernelCall& call, std::span<const Source> sources,
                              std::initializer_list<Pass> passes) {
  return call.arguments.primary().dtype == DType::kF64 ? run<double>(call, sources, passes)
                                                       : run<float>(call, sources, passes);
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
