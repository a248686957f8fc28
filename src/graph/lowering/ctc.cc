// CTC, with its recursions over the frames unrolled. A value of the lattice is [frames, batch,
// states], and one for each sequence is [1, batch, 1]. The states are a blank before each label and
// one after the last. They are padded to the longest sequence that the targets have room for.
#include <algorithm>
#include <span>

#include "base/error.h"
#include "graph/lowering/distribution.h"

namespace oar::graph::lowering {
namespace {

constexpr int kFrames = 0;
constexpr int kStates = 2;

// 0, 1, ... up to `size`, which is positive. Equal steps are shared, so this adds only a few.
Expr range(Builder& builder, int64_t size) {
  if (size == 1) return unsqueeze(builder.integer(0), {0});
  const Expr first = range(builder, size / 2);
  const Expr both = concatenate(first, first + builder.integer(size / 2), 0);
  return size % 2 == 0 ? both : concatenate(both, unsqueeze(builder.integer(size - 1), {0}), 0);
}

// These conditions are 1 or 0, so that adding them is "or" and multiplying them is "and".
Expr is_below(const Expr& x, const Expr& limit) { return select(x < limit, 1, 0, DType::kI64); }
Expr is_equal(const Expr& a, const Expr& b) { return select(equal(a, b), 1, 0, DType::kI64); }
Expr clamped(const Expr& x, const Expr& highest) { return at_least(at_most(x, highest), 0); }
Expr is_outside(const Expr& x, const Expr& highest) { return 1 - is_equal(x, clamped(x, highest)); }

// Appends each frame of x. Halving keeps a derivative from making a whole lattice for each frame.
void split_frames(const Expr& x, std::vector<Expr>& frames) {
  const int64_t count = x.shape()[kFrames];
  if (count == 1) return frames.push_back(x);
  if (count % 2 == 0) {
    split_frames(half(x, kFrames, 0), frames);
    return split_frames(half(x, kFrames, 1), frames);
  }
  const Expr any_frame = sum(x, {kFrames});
  const auto take = [&](const Expr& numbers) {
    return gather(x, broadcast(unsqueeze(numbers, {1, 2}), any_frame), kFrames);
  };
  split_frames(take(range(x.builder(), count - 1)), frames);
  frames.push_back(take(unsqueeze(x.builder().integer(count - 1), {0})));
}

Expr join_frames(std::span<const Expr> frames) {
  if (frames.size() == 1) return frames[0];
  const size_t middle = frames.size() / 2;
  return concatenate(join_frames(frames.first(middle)), join_frames(frames.subspan(middle)),
                     kFrames);
}

// The maximum, but finite, so that subtracting it leaves -inf as it is.
Expr shift_of(const Expr& x, int axis) {
  const bool is_double = x.dtype() == DType::kF64;
  return at_least(max(x, axis), is_double ? std::numeric_limits<double>::lowest()
                                          : std::numeric_limits<float>::lowest());
}

// What the integer inputs say.
struct Sequences {
  explicit Sequences(const Call& call);

  Expr frames = 0;    // how many each has
  Expr labels = 0;    // likewise
  Expr classes = 0;   // of each state; the blank for padding, and in place of a bad label
  Expr states = 0;    // their numbers, [1, 1, states]
  Expr is_short = 0;  // it has too few frames for its labels
  Expr poison = 0;    // NaN for a bad length or label, else 0
};

Sequences::Sequences(const Call& call) {
  const Expr x = call.primary();
  Builder& builder = x.builder();
  const auto integers = [&](std::string_view name) { return cast(call.raw(name), DType::kI64); };
  const Expr targets = integers("targets");
  const int64_t frame_room = x.shape()[kFrames];
  const int64_t label_room = targets.shape().back();
  if (frame_room < 0 || label_room < 0) {
    fail(OAR_UNSUPPORTED, "expected a known number of frames and a known length of the targets, ",
         "since the frames are unrolled, got shapes ", text_of(x.shape()), " and ",
         text_of(targets.shape()));
  }
  const Expr blank = builder.integer(call.integer("blank"));
  const Expr last_class = cast(count(x, {2}), DType::kI64) - 1;

  // Each of these is [batch, 1], or [batch, some number of labels].
  const Expr frame_counts = unsqueeze(integers("input_lengths"), {1});
  const Expr counts = unsqueeze(integers("target_lengths"), {1});
  const Expr room = builder.integer(label_room);
  Expr faults = is_outside(frame_counts, builder.integer(frame_room)) + is_outside(counts, room);
  Expr starts = 0;
  if (targets.rank() == 1) {
    const Expr numbers = indices(counts, 0);
    starts = sum(is_below(numbers, unsqueeze(numbers, {1})) * transpose(counts), {1});
    faults = faults + (1 - is_equal(sum(counts, {0}), room));
  }
  const Expr every = targets.rank() == 1 ? unsqueeze(targets, {0}) : targets;
  const auto is_bad = [&](const Expr& label) {
    return is_outside(label, last_class) + is_equal(label, blank);
  };
  const Expr own_places = indices(every, 1) - starts;
  const Expr is_own = is_below(own_places, counts) * is_below(builder.integer(-1), own_places);
  faults = faults + sum(is_own * is_bad(every), {1});

  // No sequence with more labels than frames has an alignment. The one further place is padding.
  const int64_t size = std::min(label_room, frame_room) + 1;
  const Expr places = range(builder, size);
  const auto label_at = [&](const Expr& place) {
    const Expr in_range = is_below(place, counts) * is_below(builder.integer(-1), place);
    if (label_room == 0) return broadcast(blank, in_range);
    const Expr position = broadcast(clamped(starts + place, room - 1), in_range);
    const Expr label = gather(targets, position, targets.rank() - 1);
    return select(in_range > is_bad(label), label, blank);
  };
  const Expr padded = label_at(places);
  const Expr repeats = sum(is_equal(padded, label_at(places - 1)) * is_below(places, counts), {1});

  const Expr of_labels = unsqueeze(padded, {2});
  const Expr pairs = concatenate(broadcast(blank, of_labels), of_labels, 2);
  classes = reshape(pairs, {1, x.shape()[1], 2 * size});
  states = unsqueeze(range(builder, 2 * size), {0, 1});
  frames = unsqueeze(frame_counts, {0});
  labels = unsqueeze(counts, {0});
  is_short = frames < labels + repeats;
  poison = select(equal(unsqueeze(faults, {0}), 0), 0, kNaN, call.dtype());
}

// One of the two recursions. `direction` is 1 for the forward one, and -1 for the backward one.
class Recursion {
 public:
  // `start` is the number of the state where every path begins. `keeps_digits` takes more steps,
  // so that a path with nearly all the probability does not round the others away.
  Recursion(const Sequences& sequences, int direction, const Expr& start, DType dtype,
            bool keeps_digits = false)
      : keeps_digits_(keeps_digits),
        paths_(broadcast(select(equal(sequences.states, start), 0, -kInfinity, dtype),
                         sequences.classes)) {
    // A path stays, moves by one state, or skips the blank between two different labels.
    const Expr moves = unsqueeze(range(start.builder(), 3), {1, 2});
    const Expr from = sequences.states - moves * direction;
    const auto last = static_cast<double>(sequences.states.shape()[kStates] - 1);
    sources_ = broadcast(clamped(from, last), sequences.classes);
    const Expr source_classes = gather(broadcast(sequences.classes, sources_), sources_, kStates);
    const Expr is_bad_skip = is_equal(moves, 2) * is_equal(source_classes, sequences.classes);
    penalties_ = select(is_equal(sources_, from) > is_bad_skip, 0, -kInfinity, dtype);
  }

  // Returns the log-probability of reaching each state at the next frame, less scale().
  Expr arrive() const {
    const Expr terms = gather(broadcast(paths_, sources_), sources_, kStates) + penalties_;
    const Expr shift = shift_of(terms, 0);
    const Expr weights = exp(terms - shift);
    const Expr total = sum(weights, {0});
    if (!keeps_digits_) return log(total) + shift;
    const Expr others = sum(select(terms < shift, weights, 0), {0});
    return select(abs(total - 1) < 0.25, log1p(others), log(total)) + shift;
  }

  // Takes in a frame, and returns what arrive() gave for it. Moving the largest value to 0 keeps
  // the rounding errors from growing with the loss.
  Expr advance(const Expr& emissions) {
    const Expr arrivals = arrive();
    const Expr paths = arrivals + emissions;
    shifts_.push_back(shift_of(paths, kStates));
    paths_ = paths - shifts_.back();
    return arrivals;
  }

  Expr scale() const { return shifts_.empty() ? 0 : sum(join_frames(shifts_), {kFrames}); }

 private:
  bool keeps_digits_;
  Expr paths_;
  Expr sources_ = 0;    // [3, batch, states]
  Expr penalties_ = 0;  // -inf for a move that is not allowed, else 0
  std::vector<Expr> shifts_;
};

void lower_ctc(Call& call, bool has_logits) {
  const Sequences sequences(call);
  Builder& builder = sequences.states.builder();
  const DType dtype = call.dtype();
  const Expr is_read = unsqueeze(indices(call.primary(), kFrames), {1, 2}) < sequences.frames;
  const Expr x = select(is_read, call.primary(), 0);
  const Rows rows(call, x);
  const Distribution softmax(rows, x);

  // Past its last frame, a sequence waits in its last state. So every path ends there, and the
  // recursions need not know the lengths.
  const Expr last = sequences.labels * 2;
  const Expr waiting = select(equal(sequences.states, last), 0, -kInfinity, dtype);
  const Expr classes = broadcast(sequences.classes, is_read);
  const Expr picked = gather(has_logits ? softmax.log_p() : x, classes, kStates);
  const Expr emissions =
      select(is_read, select(sequences.states > last, -kInfinity, picked), waiting);
  std::vector<Expr> frames;
  if (x.shape()[kFrames] > 0) split_frames(emissions, frames);

  Recursion forward(sequences, 1, builder.integer(0), dtype, has_logits && !call.has("upstream"));
  std::vector<Expr> before;
  for (const Expr& frame : frames) before.push_back(forward.advance(frame));
  const Expr ending = sum(select(equal(sequences.states, last), forward.arrive(), 0), {kStates});
  const Expr invalid = sum(select(emissions < kInfinity, 0, kNaN, dtype), {kFrames, kStates});
  Expr losses = select(sequences.is_short, kInfinity, invalid - (forward.scale() + ending));
  const Expr is_infinite = equal(losses, kInfinity);
  const bool zeroes = call.integer("zero_infinity") != 0;
  losses = (zeroes ? select(is_infinite, 0, losses) : losses) + sequences.poison;

  Expr divisors = 1;
  if (call.reduction() == OAR_REDUCTION_MEAN) {
    divisors = cast(at_least(sequences.labels, 1), dtype) * count(x, {1});
  }
  const bool is_reduced = call.reduction() != OAR_REDUCTION_NONE;
  Expr loss = is_reduced ? sum_all(losses / divisors) : sum(losses, {kFrames, kStates}, false);
  if (call.reduction() == OAR_REDUCTION_MEAN && x.shape()[1] == 0) loss = kNaN;
  call.set("loss", loss);

  const char* const name = has_logits ? "grad_logits" : "grad_log_probs";
  if (frames.empty() || !call.wants(name)) return call.set(name, 0);
  Recursion backward(sequences, -1, last, dtype);
  std::vector<Expr> after;
  after.reserve(frames.size());
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile std::views::reverse
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    after.push_back(backward.advance(*frame));
  }
  std::ranges::reverse(after);
  // Every path is in one state at each frame, so the occupancy is a softmax over the states.
  const Expr through = join_frames(before) + emissions + join_frames(after);
  const Expr weights = exp(through - shift_of(through, kStates));
  const Expr occupancy =
      scatter(broadcast(0, x), classes, weights / sum(weights, {kStates}), kStates);
  const Expr slopes = has_logits ? residual(rows, occupancy, softmax.p) : -occupancy;

  Expr upstream = call.has("upstream") ? call.get("upstream") : builder.typed(1, dtype);
  if (upstream.rank() == 1) upstream = unsqueeze(upstream, {0, 2});
  const Expr if_infinite = zeroes ? 0 : select(equal(upstream, 0), 0, kNaN, dtype);
  const Expr gradient =
      select(is_infinite, if_infinite, (slopes + invalid) * (upstream / divisors));
  call.set(name, select(is_read, gradient, 0) + sequences.poison);
}

}  // namespace

void add_ctc_rules(Rules& rules) {
  rules["ctc_loss"] = rules["ctc_loss_grad"] = [](Call& call) { lower_ctc(call, false); };
  rules["ctc_loss_with_logits"] =
      rules["ctc_loss_with_logits_grad"] = [](Call& call) { lower_ctc(call, true); };
}

}  // namespace oar::graph::lowering
