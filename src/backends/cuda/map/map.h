// Plans a pointwise launch. If the operands are dense, aligned and of 16 or 32 bits, a kernel that
// is compiled for the one formula reads them in packets. Any other operands, and the last few
// elements, go to a general kernel that a whole family of formulas shares.
#pragma once

#include <tuple>

#include "backends/cuda/primitives/sum.h"

namespace oar::cuda {

inline constexpr int kMapThreads = 256;
// A thread takes two groups of elements: a packet each of floats, or one packet of a 16-bit type.
inline constexpr int kGroupSize = 4;
inline constexpr int kPerThread = 2 * kGroupSize;

struct MapOperand {
  View view = {};       // an absent input holds 1
  bool scaled = false;  // the input is one number, to be multiplied by the divisor's factor
  bool in_packets = false;
  int64_t line_skip = 0;  // with packets: from the end of a line to the start of the next
};

struct Map {
  static constexpr int kMostInputs = 5;
  static constexpr int kMostOutputs = 4;
  static constexpr int kMostConstants = 4;

  struct Kernel {
    void (*in_packets)(Map);
    void (*any_floats)(Map);
    void (*any_doubles)(Map);
    int formula;  // its number in the family
  };

  Loop loop = {};
  MapOperand inputs[kMostInputs] = {};
  MapOperand outputs[kMostOutputs] = {};
  Number constants[kMostConstants] = {};
  Divisor divisor = {};
  Faults faults = {};
  int first_input = 0;  // the operand number of inputs[0], for faults

  // The rest is set for each launch.
  int formula = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int per_thread = 1;
  int lane_step = 1;             // from a thread's first element to its neighbour's
  int group_gap = 0;             // from its first group to its second
  unsigned line_groups = 0;      // in a line, if any operand has a `line_skip`
  double* block_sums = nullptr;  // of the first output, which is then not stored

  template <class Numbers>
  void set_constants(const Numbers& numbers) {
    static_assert(std::tuple_size_v<Numbers> <= kMostConstants);
    int i = 0;
    for (const double number : numbers) constants[i++] = number;
  }

  void run(Call& call, const Kernel& kernel) const;
  // Returns the terms that are left to add.
  Terms run_and_sum(Call& call, const Kernel& kernel) const;
};

}  // namespace oar::cuda
