// The kernels of one call: their operands, how their work is divided, and their scratch.
#pragma once

#include <array>
#include <initializer_list>

#include "device.h"

namespace oar::opencl {

// Marks an unused slot in a list of a call's operands.
inline constexpr int kNone = -1;

// The arguments of one kernel. Job::prepare fills in the loop and the operands.
struct Launch {
  Plan plan = {};
  std::array<cl_mem, kMostOperands> buffers = {};
  bool is_f64 = false;
  bool rows_are_dense = false;
  int64_t repeats = 1;  // how often a team goes through its row's classes

  void set_real(int i, double value) { plan.numbers[i] = real(value); }
  void set_integer(int i, int64_t value) { plan.numbers[i].integer = value; }
  void set_divisor(double value) { plan.divisor = real(value); }
  void remove(int slot) { plan.operands[slot].type = kAbsent; }

 private:
  Number real(double value) const;
};

// What a kernel's work-items step through.
enum class Walk : uint8_t {
  kElements,
  kRows,
  kLabels,  // the rows, but not their classes
};

class Job {
 public:
  Job(Device& device, const oar_plugin_call& given);

  const oar_plugin_call& call;

  bool has(int operand) const { return operand != kNone && call.operands[operand] != nullptr; }
  int32_t type(int operand) const;

  template <class Options>
  const Options& options() const {
    return *static_cast<const Options*>(call.options);
  }

  // Sets up a launch. `operands` gives, for each of the kernel's slots, the index of the call's
  // operand that goes there.
  Launch prepare(std::span<const int> operands, const oar_loop& loop) const;
  Launch prepare(std::span<const int> operands) const { return prepare(operands, *call.loop); }
  Launch prepare(std::initializer_list<int> operands) const { return prepare(std::span(operands)); }

  // The kernels that follow may report a value outside its domain.
  void expect_faults();

  void run(const Program& program, Launch launch, Walk walk);

  // Runs a kernel that leaves partial sums, and adds them up on the device, at this offset in the
  // scratch. Returns the total's layout as an operand.
  Layout sum_to_scratch(const Program& program, Launch launch, Walk walk, int64_t offset);
  // The same, but the total becomes the divisor of the later launch `user`, as its operand `slot`.
  void sum_to_divisor(const Program& program, Launch launch, Walk walk, Launch& user, int slot);
  // Also runs a kernel and adds up its partial sums. It divides the total by that launch's divisor,
  // which is its operand `slot` if present, and writes the result to `output`, unless that is
  // kNone.
  void sum_to_output(const Program& program, Launch launch, Walk walk, int slot, int output);

  void finish();

 private:
  cl_mem need_scratch();
  int64_t enqueue(const Program& program, Launch& launch, Walk walk, int64_t most_groups);
  void add_up(Launch total, int64_t groups);
  void enqueue(Kernel& kernel, Launch& launch, int64_t groups);

  Queue queue_;
  Kernels& kernels_;
  bool is_f64_;
  bool expects_faults_ = false;
  std::optional<ScratchBuffer> scratch_;
  Event last_;
};

}  // namespace oar::opencl
