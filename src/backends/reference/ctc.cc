// Connectionist temporal classification.
#include "backends/reference/ctc.h"

#include <algorithm>

#include "backends/reference/distribution.h"
#include "backends/reference/families.h"

namespace oar::reference {
namespace {

using ctc::Batch;
using States = std::vector<int64_t>;

Real log_add(Real a, Real b) {
  if (a < b) std::swap(a, b);
  return b == -kInfinity ? a : a + std::log1p(std::exp(b - a));
}

// Whether a path may come to state s from two states before.
bool may_skip_to(const States& states, size_t s) { return s >= 2 && states[s] != states[s - 2]; }

// For each frame and state, the log of the weight of the paths that arrive there. That leaves out
// the frame's own score. There is one more row, for after the last frame.
std::vector<Row> arrivals(const States& states, const std::vector<Row>& scores) {
  std::vector<Row> result;
  Row previous(states.size(), -kInfinity);
  previous[0] = 0;
  for (size_t t = 0;; ++t) {
    Row& row = result.emplace_back(previous);
    for (size_t s = 1; s < states.size(); ++s) {
      row[s] = log_add(row[s], previous[s - 1]);
      if (may_skip_to(states, s)) row[s] = log_add(row[s], previous[s - 2]);
    }
    if (t == scores.size()) return result;
    for (size_t s = 0; s < states.size(); ++s) previous[s] = row[s] + scores[t][states[s]];
  }
}

// The probability that the frames do not spell the labels. Where that is tiny, it has more digits
// than 1 minus the probability that they do.
Real probability_of_failing(const States& states, const std::vector<Row>& probabilities) {
  const size_t count = states.size();
  Row reached(count, 0);
  reached[0] = 1;
  Real failed = 0;
  for (const Row& frame : probabilities) {
    Row next(count, 0);
    for (size_t s = 0; s < count; ++s) {
      Row unused = frame;
      for (size_t to = s; to < std::min(s + 3, count); ++to) {
        if (to == s + 2 && !may_skip_to(states, to)) continue;
        next[to] += reached[s] * frame[states[to]];
        unused[states[to]] = 0;
      }
      for (const Real probability : unused) failed += reached[s] * probability;
    }
    reached = next;
  }
  for (size_t s = 0; s + 2 < count; ++s) failed += reached[s];
  return failed;
}

Row read_frame(const Batch& batch, int64_t frame, int64_t sequence) {
  Row row(batch.classes());
  const int64_t first = (frame * batch.size() + sequence) * batch.classes();
  for (int64_t k = 0; k < batch.classes(); ++k) {
    row[k] = load_element(batch.scores.element(first + k), batch.scores.dtype);
  }
  return row;
}

void ctc_loss(const Call& call) {
  const Batch batch(call.arguments());
  const bool is_float64 = batch.scores.dtype == DType::kF64;
  Row losses;
  Real total = batch.size() == 0 && batch.options.reduction == OAR_REDUCTION_MEAN ? kNaN : 0;
  Row gradient(batch.gradient != nullptr ? batch.scores.size() : 0, 0);
  for (const Batch::Sequence& sequence : sequences_of(batch)) {
    const CtcSequence solved(batch, sequence);
    const auto wide = static_cast<double>(solved.loss);
    const double rounded = is_float64 ? wide : rounded_to(DType::kF32, wide);
    const bool zeroed = batch.options.zero_infinity != 0 && std::isinf(rounded) && rounded > 0;
    losses.push_back(zeroed ? 0 : solved.loss);
    total += losses.back() * weight_in_reduction(batch, sequence);

    const Real upstream = upstream_of(batch, sequence);
    if (gradient.empty() || zeroed || (solved.loss == kInfinity && upstream == 0)) continue;
    for (int64_t t = 0; t < sequence.frames; ++t) {
      const Row slopes = solved.occupancies.empty() ? Row(batch.classes(), kNaN) : solved.slopes(t);
      const int64_t first = (t * batch.size() + sequence.number) * batch.classes();
      for (int64_t k = 0; k < batch.classes(); ++k) gradient[first + k] = upstream * slopes[k];
    }
  }
  const bool reduced = batch.options.reduction != OAR_REDUCTION_NONE;
  call.set_elements(call.find("loss"), reduced ? Row{total} : losses);
  call.set_elements(call.arguments().op.operand_count() - 1, gradient);
}

}  // namespace

CtcSequence::CtcSequence(const Batch& batch, const Batch::Sequence& sequence)
    : states{batch.options.blank} {
  int64_t frames_needed = sequence.labels;
  for (int64_t i = 0; i < sequence.labels; ++i) {
    const int64_t label = batch.label(sequence, i);
    if (i > 0 && label == batch.label(sequence, i - 1)) ++frames_needed;
    states.insert(states.end(), {label, batch.options.blank});
  }
  if (sequence.frames < frames_needed) return;

  // Each frame is measured from its highest state, so that a large constant in it costs no digits.
  std::vector<Row> scores;
  for (int64_t t = 0; t < sequence.frames; ++t) {
    Row& row = scores.emplace_back(read_frame(batch, t, sequence.number));
    Real highest = -kInfinity;
    for (const int64_t k : states) {
      if (!(row[k] < kInfinity)) loss = kNaN;
      highest = std::max(highest, row[k]);
    }
    if (highest == -kInfinity) highest = 0;
    offsets.push_back(-highest);
    if (batch.has_logits) {
      const Distribution softmax(row);
      if (std::isnan(softmax.log_sum)) loss = kNaN;
      offsets.back() = (softmax.max - highest) + softmax.log_sum;
      probabilities.push_back(softmax.p);
    }
    for (Real& score : row) score -= highest;
  }
  if (std::isnan(loss)) return;

  const std::vector<Row> alpha = arrivals(states, scores);
  log_total = alpha.back().back();
  if (log_total == -kInfinity) return;
  loss = 0 - log_total;
  for (const Real offset : offsets) loss += offset;
  if (batch.has_logits && loss < 0.5) {
    loss = -std::log1p(-probability_of_failing(states, probabilities));
  }

  // The paths that leave a cell are those that arrive at it when everything is reversed.
  const std::vector<Row> beta =
      arrivals({states.rbegin(), states.rend()}, {scores.rbegin(), scores.rend()});
  for (size_t t = 0; t < scores.size(); ++t) {
    Row through(states.size());
    for (size_t s = 0; s < states.size(); ++s) {
      through[s] =
          alpha[t][s] + scores[t][states[s]] + beta[scores.size() - 1 - t][states.size() - 1 - s];
    }
    const Distribution over_states(through);
    Row& occupancy = occupancies.emplace_back(batch.classes(), 0);
    for (size_t s = 0; s < states.size(); ++s) occupancy[states[s]] += over_states.p[s];
  }
}

Row CtcSequence::slopes(int64_t frame) const {
  const Row& occupancy = occupancies[frame];
  Row result = probabilities.empty() ? Row(occupancy.size(), 0) : probabilities[frame];
  const auto likeliest = std::ranges::max_element(result) - result.begin();
  for (size_t k = 0; k < result.size(); ++k) result[k] -= occupancy[k];
  if (probabilities.empty() || probabilities[frame][likeliest] < 0.5) return result;
  // The slopes of a softmax sum to 0, and this one's own difference would cancel.
  result[likeliest] = 0 - sums_of_others(result)[likeliest];
  return result;
}

std::vector<Batch::Sequence> sequences_of(const Batch& batch) {
  std::vector<Batch::Sequence> sequences;
  for (int64_t n = 0, earlier = 0; n < batch.size(); ++n) {
    earlier += sequences.emplace_back(batch.sequence(n, earlier)).labels;
  }
  return sequences;
}

Real weight_in_reduction(const Batch& batch, const Batch::Sequence& sequence) {
  if (batch.options.reduction != OAR_REDUCTION_MEAN) return 1;
  return 1 / (static_cast<Real>(std::max<int64_t>(sequence.labels, 1)) *
              static_cast<Real>(batch.size()));
}

Real upstream_of(const Batch& batch, const Batch::Sequence& sequence) {
  const Real weight = weight_in_reduction(batch, sequence);
  if (batch.upstream == nullptr) return weight;
  const int64_t i = batch.options.reduction == OAR_REDUCTION_NONE ? sequence.number : 0;
  return weight * load_element(batch.upstream->element(i), batch.upstream->dtype);
}

void define_ctc(Definitions& ops) {
  ops["ctc_loss"] = ops["ctc_loss_grad"] = ctc_loss;
  ops["ctc_loss_with_logits"] = ops["ctc_loss_with_logits_grad"] = ctc_loss;
}

}  // namespace oar::reference
