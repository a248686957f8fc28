// What every kernel shares: its arguments, its part of the loop, work-group reductions, and the
// reporting of faults (input values outside their domain).

typedef struct {
  const Plan* plan;
  global Scratch* scratch;
  local V* shared;  // one for each work-item
  global uchar* buffers[kMostOperands];
} Call;

// Defines the program's only kernel, which runs `body`. Everything is inlined into it and indexes
// the operands by constants, so the compiler can read the plan from the kernel's arguments without
// copying it.
#define KERNEL(body)                                                                        \
  kernel void run(global uchar* b0, global uchar* b1, global uchar* b2, global uchar* b3,   \
                  global uchar* b4, global uchar* b5, global uchar* b6, global uchar* b7,   \
                  global uchar* b8, global uchar* b9, global Scratch* scratch, Plan plan) { \
    local V shared[GROUP_SIZE];                                                             \
    const Call call = {&plan, scratch, shared, {b0, b1, b2, b3, b4, b5, b6, b7, b8, b9}};   \
    body(&call);                                                                            \
  }

INLINE int item(void) { return GROUP_SIZE > 1 ? (int)get_local_id(0) : 0; }
INLINE int group_size(const Call* call) {
  return GROUP_SIZE > 1 ? 1 << call->plan->group_shift : 1;
}

INLINE bool has(const Call* call, int operand) {
  return call->plan->operands[operand].type != kAbsent;
}

INLINE V number(const Call* call, int i) { return (V)REAL_OF(call->plan->numbers[i]); }
INLINE long integer(const Call* call, int i) { return call->plan->numbers[i].integer; }

INLINE global uchar* data_of(const Call* call, int operand) {
  return call->buffers[operand] + call->plan->operands[operand].byte_offset;
}

INLINE V scalar(const Call* call, int operand) {
  return load_strided(data_of(call, operand), call->plan->operands[operand].type, 0, 0, 1);
}

INLINE V divisor_of(const Call* call, int operand) {
  return has(call, operand) ? scalar(call, operand) : (V)REAL_OF(call->plan->divisor);
}

// Divides the upstream gradient by a mean's divisor. A mean over no elements has gradient 0.
INLINE V divide_upstream(V upstream, V divisor) {
  return divisor == 0 ? upstream * 0 : upstream / divisor;
}

// ---- The loop ----

// Each work-group takes one contiguous range of steps. plan.h says what a step is.
INLINE long first_step(const Call* call) { return get_group_id(0) * call->plan->steps_per_group; }

INLINE long end_step(const Call* call) {
  return min(first_step(call) + call->plan->steps_per_group, call->plan->steps);
}

// Returns *n % size, and leaves *n / size. GPUs emulate a 64-bit division slowly.
INLINE long split_off(long* n, long size) {
  const long whole = *n;
  *n = (whole | size) >> 32 == 0 ? (long)((uint)whole / (uint)size) : whole / size;
  return whole - *n * size;
}

// Splits a step's number into its position within its line (x), and that line's coordinates in the
// three outer dimensions (y, z, w).
INLINE long4 locate(const Plan* plan, long step) {
  if (plan->rank == 1) return (long4)(step, 0, 0, 0);
  const long x = split_off(&step, plan->steps_per_line);
  if (plan->rank == 2) return (long4)(x, step, 0, 0);
  const long y = split_off(&step, plan->sizes[1]);
  const long z = split_off(&step, plan->sizes[2]);
  return (long4)(x, y, z, step);
}

INLINE long line_offset(const Layout* layout, long4 place) {
  return place.y * layout->outer[1] + place.z * layout->outer[2] + place.w * layout->outer[3];
}

// ---- Reductions, always in the same order ----

// The work-items that take part in one reduction. A reduction has barriers, so all the teams of a
// work-group must reduce at the same time.
typedef struct {
  int size;
  int member;
  int spacing;  // between the members' local ids
  bool along;   // whether the lanes of a vector are also reduced into one value
} Team;

#define COMBINE(a, b) (is_max ? ((a) < (b) ? (b) : (a)) : (a) + (b))

// One level of a tree reduction: each of the first `survivors` members combines its value with
// those of up to three others.
INLINE void fold_level(Team team, local V* mine, int survivors, bool is_max) {
  if (survivors >= GROUP_SIZE) return;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (team.member < survivors && survivors < team.size) {
    const int apart = survivors * team.spacing;
    V value = COMBINE(mine[0], mine[apart]);
    if (2 * survivors < team.size) {
      const V others = COMBINE(mine[2 * apart], mine[3 * apart]);
      value = COMBINE(value, others);
    }
    *mine = value;
  }
}

// Reduces `value` over the team, by sum or maximum, and returns the result to every member. A team
// has at most 256 members.
INLINE V fold(const Call* call, Team team, V value, bool is_max) {
#if GROUP_SIZE > 1
  local V* mine = call->shared + item();
  *mine = value;
  // Unrolled by hand, because PoCL's compile time grows steeply with the number of barriers in a
  // loop.
  fold_level(team, mine, 64, is_max);
  fold_level(team, mine, 16, is_max);
  fold_level(team, mine, 4, is_max);
  fold_level(team, mine, 1, is_max);
  barrier(CLK_LOCAL_MEM_FENCE);
  value = mine[-team.member * team.spacing];
  // The global fence is for in-place calls, where members go on to overwrite inputs that other
  // members have just read.
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
  if (!team.along) return value;
#if LANES == 8
  value.lo = COMBINE(value.lo, value.hi);
#endif
  value.s01 = COMBINE(value.s01, value.s23);
  return (V)COMBINE(value.s0, value.s1);
}

// Sums over the work-group. The barriers run even if the sum is not wanted, because PoCL duplicates
// the code that follows a conditional barrier.
INLINE V group_sum(const Call* call, Sum sum, bool wanted) {
  const Team group = {wanted ? group_size(call) : 1, wanted ? item() : 0, 1, true};
  return fold(call, group, sum.total, false);
}

// Stores this work-group's sum in the scratch buffer. The kernel in total.cl adds up these sums.
INLINE void leave_partial_sum(const Call* call, Sum sum, bool wanted) {
  const V total = group_sum(call, sum, wanted);
  if (wanted && item() == 0) REAL_OF(call->scratch->partial_sums[get_group_id(0)]) = total.s0;
}

// ---- Values outside their domain ----

OUT_OF_LINE void record_fault(global Fault* fault, int operand, const global uchar* data, int type,
                              Longs offsets, Mask bad) {
  if (atomic_cmpxchg(&fault->found, 0, 1) != 0) return;
  long offset = 0;
#define TAKE_IF_BAD(i) offset = bad.s##i ? offsets.s##i : offset
  EACH_LANE(TAKE_IF_BAD);
  fault->bits = type == kF64 || type == kI64   ? ((const global long*)data)[offset]
                : type == kF32 || type == kI32 ? ((const global int*)data)[offset]
                : type >= kU8                  ? data[offset]
                                               : ((const global ushort*)data)[offset];
  fault->offset = offset;
  fault->operand = operand;
  fault->type = type;
}

INLINE void report(const Call* call, int operand, View view, long position, int lanes, Mask bad) {
  if (!any_lane(bad)) return;
  record_fault(&call->scratch->fault, call->plan->operands[operand].index, view.data, view.type,
               lane_offsets(view.at + position * view.step, view.lane_step, lanes), bad);
}
