#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/map.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
// After foreach_target.h.
#include <hwy/cache_control.h>

#include <atomic>

#include "backends/cpu/map/broadcast_sum-inl.h"
#include "backends/cpu/map/domains-inl.h"
#include "backends/cpu/map/operands-inl.h"
#include "backends/cpu/simd/sum-inl.h"
#include "backends/cpu/tasks.h"
#include "platform/cpu_budget.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// The passes that have an output.
class Passes {
 public:
  Passes(const KernelCall& call, std::initializer_list<Pass> passes) {
    const auto is_wanted = [&](int output) {
      return output == Pass::kSum || is_present(call, output);
    };
    for (const Pass& pass : passes) {
      if (is_wanted(pass.output) || is_wanted(pass.second_output)) items_[count_++] = pass;
    }
  }

  std::span<const Pass> all() const { return {items_.data(), count_}; }

 private:
  std::array<Pass, kMaxPasses> items_ = {};
  size_t count_ = 0;
};

bool has_domain(const OpDecl& op) {
  return std::ranges::any_of(op.inputs,
                             [](const OperandDecl& input) { return input.domain != Domain::kAny; });
}

// Whether Input and Output will use each operand's lines where they lie.
template <class E>
bool needs_no_buffers(const KernelCall& call, const Sources& sources, const Pass& pass, int step) {
  const Loop& loop = *call.loop;
  const auto stride = [&](int operand) { return loop.operands[operand].strides[loop.rank - 1]; };
  const auto is_dense = [&](int operand) {
    return is_present(call, operand) && stride(operand) == 1 &&
           holds<E>(loop.operands[operand].dtype);
  };
  for (const int operand : sources.inputs) {
    if (is_present(call, operand) && stride(operand) != 0 && !is_dense(operand)) return false;
  }
  if (call.arguments.in_place && loop.sizes[loop.rank - 1] % step != 0) return false;
  return is_dense(pass.output) &&
         (pass.second_output == Pass::kNone || is_dense(pass.second_output));
}

template <class E>
Blocks::Limits limits_for(const KernelCall& call, const Sources& sources,
                          std::span<const Pass> passes) {
  Blocks::Limits limits = {kBlockCapacity<E>, Vec<ComputeType<E>>::kLanes, true};
  for (const Pass& pass : passes) {
    limits.step = std::max(limits.step, pass.formula->step_vectors * Vec<ComputeType<E>>::kLanes);
    limits.is_light &= pass.formula->is_light;
  }
  // A second pass or a check reads the inputs again, and should find them in the first-level cache.
  limits.needs_no_buffers = limits.is_light && passes.size() == 1 &&
                            !has_domain(call.arguments.op) &&
                            needs_no_buffers<E>(call, sources, passes[0], limits.step);
  return limits;
}

// Whether the 16-bit inner loops can run this call. Transposes and domain checks work on floats.
bool stays_in_16_bits(const KernelCall& call, const Sources& sources,
                      std::span<const Pass> passes) {
  const DType dtype = call.arguments.primary().dtype;
  if (size_of(dtype) != 2 || has_domain(call.arguments.op)) return false;
  const auto differs = [&](int operand) {
    return is_present(call, operand) && call.loop->operands[operand].dtype != dtype;
  };
  if (std::ranges::any_of(sources.inputs, differs)) return false;
  for (const Pass& pass : passes) {
    if (pass.formula->for_float16 == nullptr) return false;
    if (differs(pass.output) || differs(pass.second_output)) return false;
  }
  return !transposed_dimension(*call.loop, call.arguments.op.operand_count());
}

// Whether the operands are larger than the caches. If so, the output would be evicted before anyone
// reads it, and may as well bypass them.
template <class E>
bool outgrows_caches(const KernelCall& call) {
  constexpr int64_t kSurelySmall = 1 << 18;
  if (call.loop->count < kSurelySmall || call.arguments.in_place) return false;
  int64_t streams = 0;
  for (int i = 0; i < call.arguments.op.operand_count(); ++i) {
    if (call.arguments.has(i) && call.arguments[i].size() >= call.loop->count) ++streams;
  }
  return streams * call.loop->count >= cache_bytes() / int64_t{sizeof(E)};
}

// What the tasks of a call share.
template <class E>
struct Job {
  Job(const KernelCall& given, const Sources& all_sources, std::span<const Pass> all_passes)
      : sources(all_sources),
        passes(all_passes),
        limits(limits_for<E>(given, sources, passes)),
        blocks(*given.loop, given.arguments.op.operand_count(), limits),
        call{given.arguments, &blocks.loop(), given.executor, given.stream, given.workspace},
        is_large(outgrows_caches<E>(given)) {}

  const Sources& sources;
  std::span<const Pass> passes;
  Blocks::Limits limits;
  Blocks blocks;
  KernelCall call;  // with the blocks' loop
  bool is_large;
};

// One task's buffers, and the steps that it takes for each block.
template <class E>
class Task {
 public:
  using T = ComputeType<E>;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the formulas fill the buffers
  explicit Task(const Job<E>& job) : job_(job) {
    const std::span<const int> sources = job.sources.inputs;
    for (size_t i = 0; i < sources.size(); ++i) inputs_[i].open(job.call, sources[i]);
    for (size_t i = 0; i < job.passes.size(); ++i) {
      outputs_[i] = {{{job.call, job.passes[i].output}, {job.call, job.passes[i].second_output}}};
    }
    batch_.constants = job.sources.constants.data();
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() {
    if (job_.is_large) hwy::FlushStream();
  }

  void read(Block block) {
    block_ = block;
    const Block computed = as_computed(block, job_.limits.step);
    batch_.lines = computed.lines;
    batch_.length = computed.length;
    for (size_t i = 0; i < job_.sources.inputs.size(); ++i) {
      batch_.inputs[i] = inputs_[i].read(block, job_.limits.step);
    }
  }

  // Returns the block's terms if the pass has an output of kSum, and otherwise null.
  const T* run_pass(size_t index) {
    const Pass& pass = job_.passes[index];
    const std::array<Output<E>, 2>& outputs = outputs_[index];
    const std::array<E*, 2> buffers = {reinterpret_cast<E*>(buffers_[0].data()),
                                       reinterpret_cast<E*>(buffers_[1].data())};
    T* terms = pass.output == Pass::kSum          ? buffers_[0].data()
               : pass.second_output == Pass::kSum ? buffers_[1].data()
                                                  : nullptr;
    batch_.first = outputs[0].sink(block_, job_.limits.step, buffers[0]);
    batch_.second = outputs[1].sink(block_, job_.limits.step, buffers[1]);
    batch_.bypasses_cache = job_.is_large && batch_.first.data != buffers[0] && is_aligned();
    if constexpr (sizeof(E) == 2) batch_.terms = terms;
    if (terms == nullptr && pass.second_output == Pass::kNone && has_constant_lines()) {
      run_once_for_each_line(inner_loop_for(pass));
    } else {
      inner_loop_for(pass)(batch_);
    }
    if (batch_.first.data == buffers[0]) outputs[0].write(block_, buffers[0]);
    if (batch_.second.data == buffers[1]) outputs[1].write(block_, buffers[1]);
    return terms;
  }

  bool inputs_are_valid() const {
    if constexpr (sizeof(E) > 2) {
      const OpDecl& op = job_.call.arguments.op;
      for (size_t i = 0; i < job_.sources.inputs.size(); ++i) {
        const int operand = job_.sources.inputs[i];
        if (operand >= kFirstAddedOperand || !is_present(job_.call, operand)) continue;
        const Domain domain = op.inputs[operand].domain;
        if (domain != Domain::kAny && !is_in(domain, batch_, i)) return false;
      }
    }
    return true;
  }

 private:
  Formula::InnerLoop<E> inner_loop_for(const Pass& pass) const {
    const Formula* formula = pass.formula;
    if constexpr (sizeof(E) == 2) {
      const bool is_float16 = job_.call.arguments.primary().dtype == DType::kF16;
      return is_float16 ? formula->for_float16 : formula->for_bfloat16;
    } else {
      if (pass.for_hard_labels != nullptr && is_in(Domain::kZeroOrOne, batch_, 1)) {
        formula = pass.for_hard_labels;
      }
      if constexpr (sizeof(E) == 8) {
        return formula->for_double;
      } else {
        return formula->for_float;
      }
    }
  }

  // Whether no input varies along the lines, and they are long enough for that to matter.
  bool has_constant_lines() const {
    const auto inputs = std::span(batch_.inputs).first(job_.sources.inputs.size());
    return std::ranges::all_of(inputs, [](const Stream<E>& input) { return input.mask == 0; }) &&
           batch_.length >= 4 * job_.limits.step;
  }

  void run_once_for_each_line(Formula::InnerLoop<E> inner_loop) const {
    Batch<E> heads = batch_;
    heads.length = job_.limits.step;
    heads.bypasses_cache = false;
    inner_loop(heads);
    for (int i = 0; i < batch_.lines; ++i) {
      E* line = batch_.first.data + i * batch_.first.line_stride;
      std::fill(line + heads.length, line + batch_.length, E{*line});
    }
  }

  // Whether every store to the first sink is of an aligned vector.
  bool is_aligned() const {
    const auto address = reinterpret_cast<uintptr_t>(batch_.first.data);
    const ptrdiff_t line_stride = batch_.lines > 1 ? batch_.first.line_stride : 0;
    return address % sizeof(Vec<T>) == 0 && (line_stride | batch_.length) % Vec<T>::kLanes == 0;
  }

  std::array<Input<E>, kMaxFormulaInputs> inputs_;
  // For a pass's two results. They have room for unrounded terms.
  std::array<Buffer<T, kBlockCapacity<E>>, 2> buffers_;
  std::array<std::array<Output<E>, 2>, kMaxPasses> outputs_;
  Batch<E> batch_ = {};
  Block block_ = {};
  const Job<E>& job_;
};

template <class E>
std::optional<double> run(const KernelCall& call, const Sources& sources,
                          std::span<const Pass> passes) {
  const Job<E> job(call, sources, passes);
  const int elements_per_cost = job.limits.needs_no_buffers ? 4 : job.limits.is_light ? 2 : 1;
  const Work work = {job.blocks.count(), job.blocks.usual_size() / elements_per_cost,
                     Subnormals::kKeep};
  std::atomic<bool> is_valid = true;
  const auto sweep = [&](size_t pass_count, bool checks) {
    return sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) {
      Task<E> task(job);
      double sum = 0;
      for (int64_t index = begin; index < end; ++index) {
        const Block block = job.blocks[index];
        task.read(block);
        for (size_t pass = 0; pass < pass_count; ++pass) {
          if (const auto* terms = task.run_pass(pass)) sum += sum_of(terms, block.size());
        }
        // The domains are checked after the formulas have run, when the inputs are in the cache.
        // Done first, the check would wait for memory with no arithmetic to overlap.
        if (checks && !task.inputs_are_valid()) is_valid = false;
      }
      return sum;
    });
  };
  // An in-place call checks its domains in a sweep of its own, so that a failure leaves the input
  // unchanged.
  const bool checks = has_domain(call.arguments.op);
  if (checks && call.arguments.in_place) sweep(0, true);
  if (!is_valid) return std::nullopt;
  const double sum = sweep(passes.size(), checks && !call.arguments.in_place);
  return is_valid ? std::optional(sum) : std::nullopt;
}

// `pass` has a second output of kSum, which stands for the operand `summed`.
template <class E>
void run_summing(const KernelCall& call, const Sources& sources, const Pass& pass, int summed) {
  const Job<E> job(call, sources, {&pass, 1});
  const BroadcastSum sum(job.call, summed);
  const Work work = {sum.parts(), call.loop->count / sum.parts(), Subnormals::kKeep};
  const auto first_block = [&](int64_t part) { return job.blocks.count() * part / sum.parts(); };
  sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) {
    Task<E> task(job);
    for (int64_t part = begin; part < end; ++part) {
      sum.clear(part);
      for (int64_t index = first_block(part); index < first_block(part + 1); ++index) {
        const Block block = job.blocks[index];
        task.read(block);
        sum.add(part, block, task.run_pass(0));
      }
    }
    return 0.0;
  });
  sum.finish();
}

// Calls body(E{}) with the element type of the inner loops that will run.
template <class Body>
auto with_element_type(const KernelCall& call, const Sources& sources, std::span<const Pass> passes,
                       Body body) {
  if (call.arguments.primary().dtype == DType::kF64) return body(double{});
  if constexpr (kFusesMulAdd) {
    if (stays_in_16_bits(call, sources, passes)) return body(uint16_t{});
  }
  return body(float{});
}

}  // namespace

size_t summing_map_bytes(const Arguments& arguments, int summed) {
  return BroadcastSum::workspace_bytes(arguments, summed);
}

void run_summing_map(const KernelCall& call, const Sources& sources, const Pass& pass) {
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
  const Pass summing = {pass.formula, pass.output, Pass::kSum};
  with_element_type(call, sources, {&summing, 1}, [&]<class E>(E /*element*/) {
    run_summing<E>(call, sources, summing, pass.second_output);
  });
}

std::optional<double> run_map(const KernelCall& call, const Sources& sources,
                              std::initializer_list<Pass> passes) {
  const Passes wanted(call, passes);
  return with_element_type(call, sources, wanted.all(), [&]<class E>(E /*element*/) {
    return run<E>(call, sources, wanted.all());
  });
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
