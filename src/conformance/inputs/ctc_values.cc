#include "conformance/inputs/ctc_values.h"

#include <oarlock/ctc_options.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/bounds/bounds.h"
#include "conformance/inputs/values.h"
#include "ops/ctc.h"

namespace oar::conformance {
namespace {

using Integers = std::vector<int64_t>;

constexpr double kInf = std::numeric_limits<double>::infinity();
// The reference takes a microsecond for each cell, so long sequences get few labels.
constexpr int64_t kMostFramesTimesLabels = 6000;

Dims scores_shape(const Dims& given) {
  if (given.size() == 3) return given;
  const int64_t classes = given.size() == 0 ? 1 : std::max<int64_t>(given[given.size() - 1], 1);
  const int64_t rows = given.size() < 2 ? 12 : Dims(given.data(), given.size() - 1).product();
  const int64_t batch = rows < 6 ? 1 : 3;
  return {rows / batch, batch, classes};
}

class CtcGenerator {
 public:
  CtcGenerator(const OpDecl& op, DType dtype, const Case& spec)
      : op_(op), dtype_(dtype), spec_(spec), random_(spec.seed), shape_(scores_shape(spec.shape)) {}

  Problem draw() {
    draw_options();
    Problem problem = {op_, {}, Operands(op_.operand_count())};
    problem.options.set(0, options_);
    const auto inputs = std::span(problem.operands).subspan(op_.primary);
    inputs[ctc::Forward::kInputLengths] = new_integers({batch()}, draw_frames());
    frames_ = integers_of(*inputs[ctc::Forward::kInputLengths]);
    inputs[ctc::Forward::kTargetLengths] = new_integers({batch()}, draw_label_counts());
    label_counts_ = integers_of(*inputs[ctc::Forward::kTargetLengths]);
    inputs[ctc::Forward::kTargets] = new_targets();
    inputs[ctc::Forward::kLogProbs] = std::make_shared<Buffer>(dtype_, shape_, draw_layout());
    for (int64_t n = 0; n < batch(); ++n) fill_scores(n, *inputs[ctc::Forward::kLogProbs]);
    if (spec_.out_of_range) put_out_of_range(inputs);

    const Dims loss_shape = options_.reduction == OAR_REDUCTION_NONE ? Dims{batch()} : Dims{};
    const DType loss_type = random_.pick({dtype_, compute_type(dtype_)});
    const bool is_forward = op_.forward.empty();
    if (is_forward) {
      problem.operands[ctc::Forward::kLoss] = new_output(loss_type, loss_shape);
    } else {
      problem.operands[ctc::Backward::kUpstream] = new_upstream(loss_type, loss_shape);
    }
    if (!is_forward || random_.chance(0.65)) problem.operands.back() = new_output(dtype_, shape_);
    return problem;
  }

 private:
  int64_t frames() const { return shape_[0]; }
  int64_t batch() const { return shape_[1]; }
  int64_t classes() const { return shape_[2]; }
  bool edge(double chance) { return spec_.values == Values::kEdges && random_.chance(chance); }

  void draw_options() {
    if (spec_.choice || !spec_.plain)
      options_.reduction = spec_.choice.value_or(random_.below(3)) % 3;
    if (spec_.plain) return;
    options_.blank = random_.pick<int64_t>({0, classes() - 1, random_.below(classes())});
    options_.zero_infinity = random_.below(2);
  }

  Layout draw_layout() {
    return spec_.layout.value_or(static_cast<Layout>(random_.below(kLayoutCount)));
  }

  Layout draw_distinct_layout() {
    const Layout layout = draw_layout();
    return overlaps_itself(layout) ? Layout::kDense : layout;
  }

  std::shared_ptr<Buffer> new_output(DType dtype, const Dims& shape) {
    return std::make_shared<Buffer>(dtype, shape, draw_distinct_layout());
  }

  std::shared_ptr<Buffer> new_upstream(DType dtype, const Dims& shape) {
    auto buffer = std::make_shared<Buffer>(dtype, shape, draw_layout());
    for (int64_t i = 0; i < buffer->size(); ++i) {
      buffer->set(i, edge(0.2) ? 0 : random_.uniform(-kLargestFactor, kLargestFactor));
    }
    return buffer;
  }

  // In a layout that repeats elements, only the last value that is written to each one stays.
  std::shared_ptr<Buffer> new_integers(const Dims& shape, const Integers& values,
                                       bool may_repeat = true) {
    const bool fits_a_byte =
        std::ranges::all_of(values, [](int64_t x) { return x >= 0 && x < 256; });
    DType dtype = spec_.plain ? DType::kI64 : random_.pick({DType::kI64, DType::kI32, DType::kU8});
    if (dtype == DType::kU8 && (!fits_a_byte || spec_.out_of_range)) dtype = DType::kI32;
    auto buffer =
        std::make_shared<Buffer>(dtype, shape, may_repeat ? draw_layout() : draw_distinct_layout());
    for (int64_t i = 0; i < buffer->size(); ++i) buffer->set(i, static_cast<double>(values[i]));
    return buffer;
  }

  static Integers integers_of(const Buffer& buffer) {
    const std::vector<double> values = buffer.values();
    return {values.begin(), values.end()};
  }

  Integers draw_frames() {
    Integers lengths(batch());
    for (int64_t& length : lengths) {
      length = random_.chance(0.6) ? frames() : random_.below(frames() + 1);
    }
    return lengths;
  }

  // One infinite loss hides the others in a reduction, so most targets leave room for repeats.
  Integers draw_label_counts() {
    Integers counts;
    for (const int64_t length : frames_) {
      const int64_t most = edge(0.3) ? length + 2 : (length + 1) / 2;
      const int64_t affordable = std::min(most, kMostFramesTimesLabels / (length + 1) + 1);
      counts.push_back(classes() == 1        ? 0
                       : random_.chance(0.5) ? affordable
                                             : random_.below(affordable + 1));
    }
    return counts;
  }

  Integers draw_labels(int64_t count) {
    Integers labels;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t other = random_.below(classes() - 1);
      const int64_t fresh = other < options_.blank ? other : other + 1;
      labels.push_back(i > 0 && random_.chance(0.15) ? labels.back() : fresh);
    }
    return labels;
  }

  std::shared_ptr<Buffer> new_targets() {
    const bool is_padded = random_.chance(0.5);
    int64_t width = random_.below(3);
    if (batch() > 0) width += std::ranges::max(label_counts_);
    Integers values;
    for (const int64_t count : label_counts_) {
      Integers row = labels_.emplace_back(draw_labels(count));
      if (is_padded) row.resize(width, random_.pick<int64_t>({options_.blank, -100, classes()}));
      values.insert(values.end(), row.begin(), row.end());
    }
    return new_integers(is_padded ? Dims{batch(), width} : Dims{std::ssize(values)}, values, false);
  }

  // A class for each frame. They spell the labels, if there are enough frames.
  Integers draw_alignment(int64_t n) {
    Integers path;
    for (const int64_t label : labels_[n]) {
      if (!path.empty() && path.back() == label) path.push_back(options_.blank);
      path.push_back(label);
    }
    if (path.empty()) path.push_back(options_.blank);
    Integers copies(path.size(), 1);
    for (int64_t t = std::ssize(path); t < frames_[n]; ++t)
      ++copies[random_.below(std::ssize(path))];
    Integers alignment;
    for (size_t i = 0; i < path.size(); ++i) {
      const int64_t held = 1 + random_.below(copies[i]);
      alignment.insert(alignment.end(), held, path[i]);
      alignment.insert(alignment.end(), copies[i] - held, options_.blank);
    }
    return alignment;
  }

  void fill_scores(int64_t n, Buffer& scores) {
    const bool is_wide = spec_.values != Values::kTypical;
    const Integers alignment = draw_alignment(n);
    // How far the model favours that alignment. Below 0 it is confidently wrong.
    const double range = exp_range(compute_type(dtype_));
    const double lead = is_wide ? random_.pick({0.0, 8.0, 20.0, 45.0, range, -40.0, -2000.0})
                                : random_.pick({0.0, 4.0});
    const double spread = is_wide && lead == 0 ? random_.pick({3.0, 30.0, 1000.0}) : 3;
    const double masked = is_wide ? random_.pick({0.0, 0.0, 0.3}) : 0;
    const int64_t spoiled = edge(0.5) ? random_.below(frames() + 1) : -1;
    for (int64_t t = 0; t < frames(); ++t) {
      const double offset = is_wide && random_.chance(0.1) ? random_.uniform(-1e4, 1e4) : 0;
      std::vector<double> row(classes());
      for (double& x : row) x = random_.chance(masked) ? -kInf : random_.uniform(-spread, spread);
      if (t < frames_[n]) row[alignment[t]] = lead + random_.uniform(-spread, spread);
      // A model is unsure where one label ends and the next begins.
      if (t > 0 && t < frames_[n] && random_.chance(0.2)) row[alignment[t - 1]] = lead;
      for (double& x : row) x += offset;
      if (t == spoiled || (t >= frames_[n] && edge(0.5))) spoil(row);
      for (int64_t k = 0; k < classes(); ++k) {
        scores.set((t * batch() + n) * classes() + k, row[k]);
      }
    }
  }

  void spoil(std::vector<double>& row) {
    // A sum of many such scores must still be a float64.
    const double huge = std::min(format_of(dtype_).largest, 1e300);
    const double value = random_.pick({std::nan(""), kInf, -kInf, huge, -huge, -huge});
    if (random_.chance(0.3)) std::ranges::fill(row, value);
    row[random_.below(classes())] = value;
  }

  void put_out_of_range(std::span<std::shared_ptr<Buffer>> inputs) {
    const int64_t n = random_.below(batch());
    Buffer& targets = *inputs[ctc::Forward::kTargets];
    const auto set = [&](Buffer& buffer, int64_t i, std::initializer_list<int64_t> values) {
      buffer.set(i, static_cast<double>(random_.pick(values)));
    };
    const int64_t kind = random_.below(label_counts_[n] > 0 ? 4 : 2);
    if (kind == 0) return set(*inputs[ctc::Forward::kInputLengths], n, {-1, frames() + 1});
    if (kind == 1) return set(*inputs[ctc::Forward::kTargetLengths], n, {-1, targets.size() + 1});
    int64_t first = n * targets.size() / batch();
    if (targets.tensor().rank() == 1) {
      first = std::accumulate(label_counts_.begin(), label_counts_.begin() + n, int64_t{0});
    }
    set(targets, first + random_.below(label_counts_[n]), {-1, classes(), options_.blank});
  }

  const OpDecl& op_;
  DType dtype_;
  const Case& spec_;
  Random random_;
  Dims shape_;
  oar_ctc_loss_options options_ = OAR_CTC_LOSS_OPTIONS_INIT;
  Integers frames_;
  Integers label_counts_;
  std::vector<Integers> labels_;
};

}  // namespace

Problem draw_ctc_problem(const OpDecl& op, DType dtype, const Case& spec) {
  return CtcGenerator(op, dtype, spec).draw();
}

}  // namespace oar::conformance
