// The loop that all ops with an axis share. A team of work-items takes either one row, with
// consecutive classes in a vector's lanes ("along"), or several rows, one in each lane. A per-row
// value, such as a maximum, is a vector in both cases, so each op is written once.

typedef struct {
  Team team;
  long4 place;
  int count;   // the number of rows, which is 1 if the lanes run along a row
  long first;  // this member takes the classes first, first + jump, ... below end
  long jump;
  long end;
  long classes;
  bool leads;  // whether this member writes the per-row results
} Rows;

INLINE int teams_in_group(const Call* call) {
  return GROUP_SIZE > 1 ? group_size(call) >> call->plan->team_shift : 1;
}

// Returns the rows of this work-item's team. `step` is the step of the group's first team. A team
// past the last step gets no classes, but must still take part in reductions, which have barriers.
INLINE Rows rows_at(const Call* call, long step) {
  const Plan* plan = call->plan;
  const bool along = plan->along;
  const int shift = GROUP_SIZE > 1 ? plan->team_shift : 0;
  const int teams = teams_in_group(call);
  // Neighbouring work-items read neighbouring memory.
  const Team team = {1 << shift, along ? item() & ((1 << shift) - 1) : item() / teams,
                     along ? 1 : teams, along};
  step += along ? item() >> shift : item() & (teams - 1);
  const bool active = step < plan->steps;
  Rows rows;
  rows.team = team;
  rows.place = locate(plan, active ? step : plan->steps - 1);
  if (!along) rows.place.x *= LANES;
  rows.count = along ? 1 : (int)min(plan->sizes[0] - rows.place.x, (long)LANES);
  rows.first = team.member * (along ? LANES : 1);
  rows.jump = team.size * (along ? LANES : 1);
  rows.classes = plan->classes;
  rows.end = active ? plan->classes : 0;
  rows.leads = active && team.member == 0;
  return rows;
}

#define FOR_STEPS(step, call) \
  for (long step = first_step(call); step < end_step(call); step += teams_in_group(call))
#define FOR_CLASSES(j, rows) for (long j = (rows).first; j < (rows).end; j += (rows).jump)

// A kernel that runs body(call, rows) for all rows.
#define ROWS_KERNEL(body)                                   \
  INLINE void for_all_rows(const Call* call) {              \
    FOR_STEPS (step, call) body(call, rows_at(call, step)); \
  }                                                         \
  KERNEL(for_all_rows)

INLINE View view_of(const Call* call, Rows rows, int operand) {
  const Layout* layout = &call->plan->operands[operand];
  const long at = rows.place.x * layout->outer[0] + line_offset(layout, rows.place);
  return make_view(data_of(call, operand), at, layout->axis,
                   rows.team.along ? layout->axis : layout->outer[0], layout->type);
}

// How many lanes are in use at class j.
INLINE int lanes_at(Rows rows, long j) {
  return rows.team.along ? (int)min(rows.classes - j, (long)LANES) : rows.count;
}

// Each lane's class.
INLINE Mask classes_at(Rows rows, long j) {
  const int last = rows.team.along ? lanes_at(rows, j) - 1 : 0;
  return (MaskLane)j + min(kLaneNumbers, (Mask)last);
}

// Marks the lanes past the end of the row. They repeat its last element, so a sum must skip them.
INLINE Mask spare_at(Rows rows, long j) {
  return kLaneNumbers >= (rows.team.along ? lanes_at(rows, j) : LANES);
}

#define READ(view, rows, j) load(view, j, lanes_at(rows, j))
#define READ_OR(otherwise, view, rows, j) load_or(otherwise, view, j, lanes_at(rows, j))
#define WRITE(view, rows, j, value) store(view, j, lanes_at(rows, j), value)
#define ADD(sum, rows, j, term) add(&sum, zero_if(spare_at(rows, j), term))

INLINE V row_sum(const Call* call, Rows rows, Sum sum) {
  return fold(call, rows.team, sum.total, false);
}

// These read and write per-row values. The statistics have two for each row, and `which` picks one.
INLINE V read_per_row(const Call* call, Rows rows, int operand, int which) {
  const View view = view_of(call, rows, operand);
  return load_strided(view.data, view.type, view.at + which * view.step, view.lane_step,
                      rows.count);
}

INLINE void write_per_row(const Call* call, Rows rows, int operand, int which, V value) {
  if (!rows.leads) return;
  const View view = view_of(call, rows, operand);
  store_strided(view.data, view.type, view.at + which * view.step, view.lane_step, rows.count,
                value);
}

INLINE void add_per_row(Sum* sum, Rows rows, V value) {
  add(sum, zero_if(kLaneNumbers >= (rows.leads ? rows.count : 0), value));
}
