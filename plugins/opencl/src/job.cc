#include "job.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "elements.h"

namespace oar::opencl {
namespace {

// With at most this many groups, the total number of work-items fits even a 32-bit device's size_t.
constexpr int64_t kMostGroupsWithoutSum = 1 << 22;

// A row of at least this length is vectorised along its classes. Shorter rows get one lane each.
constexpr int64_t kShortestRowAlong = 32;

// The indices of total.cl's operands, and of its one entry in Plan::numbers.
enum { kTotal, kTotalDivisor };
enum { kPartialSums };

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int log2_of(int64_t n) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(n) | 1)) - 1;
}

// Fills in the plan's steps, and returns the number of work-groups to launch. The order in which a
// row is summed depends only on its length and stride, so its result is bit for bit the same in any
// batch.
int64_t divide_work(Launch& launch, Walk walk, const Tuning& tuning, int group_size,
                    int64_t most_groups) {
  Plan& plan = launch.plan;
  if (std::ranges::count(plan.sizes, 0) > 0) return 0;
  const bool along =
      walk == Walk::kRows && launch.rows_are_dense && plan.classes >= kShortestRowAlong;
  int64_t vectors = 1;  // in a step
  if (walk == Walk::kRows) {
    vectors =
        std::max<int64_t>(divide_up(plan.classes, along ? tuning.lanes : 1) * launch.repeats, 1);
    // With one row in each lane, it is neighbouring teams that read neighbouring memory. Teams must
    // then be small, so that a group has enough of them for their loads to coalesce.
    const int largest_team = along ? group_size : group_size / 16;
    plan.team_shift = log2_of(std::min<int64_t>(largest_team, vectors / (along ? 4 : 16)));
  }
  plan.along = along ? 1 : 0;
  plan.steps_per_line = along ? plan.sizes[0] : divide_up(plan.sizes[0], tuning.lanes);
  plan.steps = plan.steps_per_line * plan.sizes[1] * plan.sizes[2] * plan.sizes[3];

  const int64_t teams = group_size >> plan.team_shift;
  const int64_t steps_per_team =
      std::max({int64_t{1}, tuning.vectors_per_item / (vectors >> plan.team_shift),
                divide_up(plan.steps, teams * most_groups)});
  plan.steps_per_group = teams * steps_per_team;
  return divide_up(plan.steps, plan.steps_per_group);
}

}  // namespace

Number Launch::real(double value) const {
  Number number = {};
  if (is_f64) {
    number.f64 = value;
  } else {
    number.f32 = static_cast<float>(value);
  }
  return number;
}

Job::Job(Device& device, const oar_plugin_call& given)
    : call(given),
      queue_(device, call.stream),
      kernels_(device.kernels_in(queue_.context)),
      is_f64_(type(call.primary) == kF64) {
  // Check every buffer before anything is queued.
  for (int i = 0; i < call.input_count + call.output_count; ++i) {
    try {
      if (has(i)) queue_.buffer(*call.operands[i]);
    } catch (const Error& error) {
      throw Error(error.status,
                  "tensor " + std::to_string(i + 1) + " of the call: " + error.what());
    }
  }
}

int32_t Job::type(int operand) const {
  return has(operand) ? type_of(call.operands[operand]->dtype) : kAbsent;
}

Launch Job::prepare(std::span<const int> operands, const oar_loop& loop) const {
  Launch launch;
  launch.is_f64 = is_f64_;
  launch.rows_are_dense = loop.shape == OAR_LOOP_ROWS;
  launch.set_divisor(1);
  Plan& plan = launch.plan;
  plan.rank = loop.rank;
  plan.classes = loop.axis_size;
  std::ranges::fill(plan.sizes, 1);
  std::reverse_copy(loop.sizes, loop.sizes + loop.rank, plan.sizes);
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const int operand = operands[slot];
    if (!has(operand)) continue;
    const oar_loop_strides& strides = loop.strides[operand];
    Layout& layout = plan.operands[slot];
    layout.byte_offset = static_cast<int64_t>(call.operands[operand]->byte_offset);
    std::reverse_copy(strides.outer, strides.outer + loop.rank, layout.outer);
    layout.axis = strides.axis;
    layout.type = type(operand);
    layout.index = operand;
    launch.buffers.at(slot) = static_cast<cl_mem>(call.operands[operand]->data);
  }
  return launch;
}

void Job::expect_faults() {
  expects_faults_ = true;
  need_scratch();
}

void Job::run(const Program& program, Launch launch, Walk walk) {
  enqueue(program, launch, walk, kMostGroupsWithoutSum);
}

Layout Job::sum_to_scratch(const Program& program, Launch launch, Walk walk, int64_t offset) {
  Launch total = prepare({});
  total.buffers[kTotal] = need_scratch();
  total.plan.operands[kTotal] = {offset, {}, 0, is_f64_ ? kF64 : kF32, kNone};
  add_up(total, enqueue(program, launch, walk, kMostGroups));
  return total.plan.operands[kTotal];
}

void Job::sum_to_divisor(const Program& program, Launch launch, Walk walk, Launch& user, int slot) {
  user.plan.operands[slot] = sum_to_scratch(program, launch, walk, offsetof(Scratch, divisor));
  user.buffers.at(slot) = need_scratch();
}

void Job::sum_to_output(const Program& program, Launch launch, Walk walk, int slot, int output) {
  need_scratch();
  const int64_t groups = enqueue(program, launch, walk, kMostGroups);
  if (output == kNone) return;
  Launch total = prepare({output});
  total.plan.divisor = launch.plan.divisor;
  total.plan.operands[kTotalDivisor] = launch.plan.operands[slot];
  total.buffers[kTotalDivisor] = launch.buffers.at(slot);
  add_up(total, groups);
}

void Job::finish() {
  if (expects_faults_ && scratch_) {
    // A read into pageable memory would block on some drivers; a mapping does not.
    queue_.keep_order();
    cl_event mapped = nullptr;
    scratch_->mapped = static_cast<Fault*>(
        OAR_CL_CREATE(clEnqueueMapBuffer, queue_.handle, scratch_->buffer.get(), CL_FALSE,
                      CL_MAP_READ, 0, sizeof(Fault), 0, nullptr, &mapped));
    last_.reset(mapped);
  }
  if (last_)
    queue_.submit({std::move(last_), std::move(scratch_), call.op_id, call.loop->axis_size});
}

cl_mem Job::need_scratch() {
  if (scratch_) return scratch_->buffer.get();
  ScratchBuffer& scratch = scratch_.emplace(queue_.device.backlog.take_scratch(queue_.context));
  if (scratch.mapped != nullptr) {
    OAR_CL(clEnqueueUnmapMemObject, queue_.handle, scratch.buffer.get(),
           std::exchange(scratch.mapped, nullptr), 0, nullptr, nullptr);
  }
  if (!std::exchange(scratch.is_clean, true)) {
    const cl_int zero = 0;
    queue_.keep_order();
    OAR_CL(clEnqueueFillBuffer, queue_.handle, scratch.buffer.get(), &zero, sizeof zero, 0,
           sizeof(Fault), 0, nullptr, nullptr);
  }
  return scratch.buffer.get();
}

int64_t Job::enqueue(const Program& program, Launch& launch, Walk walk, int64_t most_groups) {
  Kernel& kernel = kernels_.get(program, is_f64_);
  const int64_t groups =
      divide_work(launch, walk, queue_.device.hardware.tuning, kernel.group_size(), most_groups);
  if (groups > 0) enqueue(kernel, launch, groups);
  return groups;
}

void Job::add_up(Launch total, int64_t groups) {
  static const Program& source = program({"total.cl"});
  total.set_integer(kPartialSums, groups);
  enqueue(kernels_.get(source, is_f64_), total, 1);
}

void Job::enqueue(Kernel& kernel, Launch& launch, int64_t groups) {
  launch.plan.group_shift = log2_of(kernel.group_size());
  cl_mem scratch = scratch_ ? scratch_->buffer.get() : nullptr;
  std::array<Argument, kMostOperands + 2> arguments = {};
  for (int i = 0; i < kMostOperands; ++i) arguments[i] = by_value(launch.buffers[i]);
  arguments[kMostOperands] = by_value(scratch);
  arguments[kMostOperands + 1] = by_value(launch.plan);
  queue_.keep_order();
  last_ = kernel.enqueue(queue_.handle, arguments, groups);
}

}  // namespace oar::opencl
