#include "conformance/inputs/values.h"

#include <cmath>

#include "conformance/bounds/bounds.h"

namespace oar::conformance {
namespace {

// A large value that does not overflow when it is weighted and summed.
double huge(DType dtype) {
  return dtype == DType::kF16 ? 6e4 : (dtype == DType::kF64 ? 1e300 : 1e30);
}

bool can_hold(DType dtype, int64_t label) {
  return dtype == DType::kU8 ? label >= 0 && label <= UINT8_MAX
                             : dtype == DType::kI64 || label == static_cast<int32_t>(label);
}

}  // namespace

ValueSource::ValueSource(const OpDecl& forward, const OptionValues& options, const Case& spec,
                         DType dtype, Random& random)
    : forward_(forward),
      options_(options),
      spec_(spec),
      dtype_(dtype),
      random_(random),
      ignore_index_(forward.options.read(Shared::kIgnoreIndex, options, -1)) {
  for (const OptionDecl& field : forward.options.fields()) {
    const auto value = options.get<double>(field.offset);
    if (field.name == "ignore_value" && !std::isnan(value)) ignore_value_ = value;
    if (is_corner(field) && std::isfinite(value)) corners_.push_back(value);
  }
  const bool is_activation = forward.outputs[0].role == Role::kY;
  if (is_activation) corners_.insert(corners_.end(), {0.0, 1.0, 3.0, 6.0});
  const int rank = spec.shape.size();
  if (forward.projection >= 0) classes_ = spec.shape[rank - 1];
  if (!forward.has_axis() || rank == 0) return;
  const int axis = (spec.axis + rank) % rank;
  classes_ = spec.shape[axis];
  for (int d = axis + 1; d < rank; ++d) inner_ *= spec.shape[d];
}

void ValueSource::fill(const OperandDecl& operand, Buffer& buffer) {
  if (operand.domain == Domain::kClassList) return fill_class_lists(buffer);
  if (compares_embeddings(forward_) && operand.extent == Extent::kFull) {
    return fill_embeddings(buffer);
  }
  const bool primary = operand.role == forward_.inputs[forward_.primary].role;
  if (primary && forward_.has_axis() && !forward_.halves_axis()) {
    fill_rows(buffer);
    if (operand.domain == Domain::kLogits) leave_each_row_a_class(buffer);
    return;
  }
  if (holds_classes(operand.domain) && is_integer(buffer.dtype())) {
    return fill_labels(buffer);
  }
  for (int64_t i = 0; i < buffer.size(); ++i) {
    const auto bits = static_cast<uint16_t>(i);
    const double value = primary && spec_.values == Values::kEvery ? load_element(&bits, dtype_)
                                                                   : draw(operand, buffer.dtype());
    store(buffer, i, value);
  }
}

double ValueSource::draw(const OperandDecl& operand, DType dtype) {
  if (operand.domain == Domain::kZeroOrOne) return static_cast<double>(random_.below(2));
  if (operand.domain == Domain::kProbability) return probability(exp_range(dtype_));
  if (const std::optional<double> value = draw_for_loss(operand, dtype)) return *value;
  if (operand.type == TypeRule::kFloatOrBool || operand.type == TypeRule::kBool) return mask(dtype);
  if (operand.extent == Extent::kScalar) {
    return edge(0.2) ? 0 : static_cast<double>(1 + random_.below(9));
  }
  if (operand.name.ends_with("upstream")) {
    if (edge(0.02)) return kNan;
    return random_.chance(0.05) ? 0 : random_.uniform(-kLargestFactor, kLargestFactor);
  }
  if (operand.role == Role::kWeight || operand.role == Role::kPosWeight) {
    const double sign = forward_.name == "prelu" ? random_.sign() : 1;
    return random_.chance(0.15) ? 0 : sign * random_.uniform(0.25, kLargestFactor);
  }
  if (operand.extent == Extent::kTarget) {
    return random_.chance(0.4) ? 0 : random_.uniform(0, 2) / static_cast<double>(classes_);
  }
  if (operand.role != Role::kTarget) return element();
  // Not too tiny: its product with a weight could be flushed to 0, and a huge x would then magnify
  // that error.
  return ignore_value_ && random_.chance(0.2) ? *ignore_value_ : probability(70);
}

double ValueSource::near_a_corner() {
  const double corner = random_.sign() * random_.pick(corners_);
  return corner + random_.pick({0.0, 0.0, -1.0, -0.5, 0.5, 1.0}) * format_of(dtype_).ulp(corner);
}

double ValueSource::element() {
  if (!corners_.empty() && spec_.values != Values::kTypical && random_.chance(0.15)) {
    return near_a_corner();
  }
  if (edge(0.4)) {
    const Format format = format_of(dtype_);
    const bool alone = forward_.input_count() == 1 && !forward_.halves_axis();
    const double largest = alone ? format.largest : huge(dtype_);
    return random_.sign() * random_.pick({0.0, 1.0, kNan, kInf, largest, std::sqrt(largest) * 2,
                                          format.smallest_normal, format.smallest_normal / 4});
  }
  const double sign = random_.sign();
  switch (spec_.values == Values::kTypical ? 0 : random_.below(4)) {
    case 0: return sign * random_.uniform(0, 5);
    case 1: return sign * random_.uniform(0, exp_range(dtype_));
    case 2: return sign * random_.uniform(0, std::sqrt(2 * exp_range(dtype_)));
    default: return sign * std::exp2(random_.uniform(-40, 12));
  }
}

double ValueSource::probability(double largest_log) {
  if (edge(0.03)) return kNan;
  switch (spec_.values == Values::kTypical ? 0 : random_.below(5)) {
    case 1: return random_.pick({0.0, 0.5, 1.0});
    case 2: return std::exp(-random_.uniform(0, largest_log));
    case 3: return 1 - std::exp2(-random_.uniform(1, format_of(dtype_).digits + 1));
    default: return random_.uniform(0, 1);
  }
}

double ValueSource::mask(DType dtype) {
  if (dtype == DType::kBool) return random_.chance(0.75) ? 1 : 0;
  if (edge(0.1)) return -std::min(format_of(dtype).largest, format_of(DType::kF32).largest / 2);
  return random_.chance(0.5) ? random_.uniform(-3, 3) : random_.pick({0.0, 0.0, -1e4, -kInf});
}

std::vector<double> ValueSource::row() {
  std::vector<double> x(classes_);
  for (double& value : x) value = random_.uniform(-4, 4);
  double& one = x[random_.chance(0.25) ? classes_ - 1 : random_.below(classes_)];
  if (edge(0.5)) {
    if (random_.chance(0.25)) std::ranges::fill(x, -kInf);
    one = random_.pick({kNan, kInf, -kInf, huge(dtype_), -huge(dtype_)});
    return x;
  }
  const double range = exp_range(dtype_);
  switch (spec_.values == Values::kTypical ? 0 : random_.below(8)) {
    case 1: one += random_.uniform(10, 40); break;
    case 2: one += random_.uniform(40, range); break;
    case 3:
      for (double& value : x) value *= range / 6;
      break;
    case 4: {
      const double offset = random_.sign() * std::min(3e7, huge(dtype_));
      for (double& value : x) value += offset;
      break;
    }
    case 5: std::ranges::sort(x); break;  // the maximum rises from each panel to the next
    case 6: std::fill_n(x.begin(), random_.below(classes_), -kInf); break;
    case 7: std::ranges::fill(x, double{one}); break;
    default: break;
  }
  return x;
}

void ValueSource::fill_rows(Buffer& buffer) {
  const double sign = forward_.name == "softmin" ? -1 : 1;
  for (int64_t r = 0; r * classes_ < buffer.size(); ++r) {
    const std::vector<double> x = row();
    const int64_t first = first_of_row(r);
    for (int64_t j = 0; j < classes_; ++j) buffer.set(first + j * inner_, sign * x[j]);
    top_classes_.push_back(std::ranges::max_element(x) - x.begin());
  }
}

// It reads the buffer back, because rows share their memory in some layouts.
void ValueSource::leave_each_row_a_class(Buffer& buffer) const {
  for (int64_t r = 0; r * classes_ < buffer.size(); ++r) {
    bool has_class = false;
    for (int64_t j = 0; j < classes_; ++j) {
      const int64_t i = first_of_row(r) + j * inner_;
      if (std::isnan(buffer.get(i))) buffer.set(i, kInf);
      has_class = has_class || buffer.get(i) > -kInf;
    }
    if (!has_class) buffer.set(first_of_row(r) + r % classes_ * inner_, -huge(dtype_));
  }
}

void ValueSource::fill_labels(Buffer& buffer) {
  const bool may_ignore =
      forward_.options.has(Shared::kIgnoreIndex) && can_hold(buffer.dtype(), ignore_index_);
  const double ignored_fraction = may_ignore ? (edge(0.1) ? 1 : 0.15) : 0;
  for (int64_t r = 0; r < buffer.size(); ++r) {
    int64_t label = ignore_index_;
    if (classes_ > 0 && !random_.chance(ignored_fraction)) {
      label = random_.chance(0.5) ? top_classes_[r] : random_.below(classes_);
    }
    buffer.set(r, static_cast<double>(buffer.dtype() == DType::kU8 ? label & 0xFF : label));
  }
}

bool ValueSource::put_out_of_range(const OperandDecl& operand, Buffer& buffer) {
  if (buffer.size() == 0) return false;
  const DType dtype = buffer.dtype();
  double value = 2;
  if (holds_classes(operand.domain)) {
    const auto label = random_.pick<int64_t>({classes_, -4, (int64_t{1} << 32) + 1});
    if (is_float(dtype) || !can_hold(dtype, label) || label == ignore_index_) return false;
    value = static_cast<double>(label);
    if (operand.domain == Domain::kClassList) {  // only its first place is sure to be read
      buffer.set(first_of_row(random_.below(buffer.size() / classes_)), value);
      return true;
    }
  } else if (dtype == DType::kBool) {
    return false;
  } else if (operand.domain == Domain::kLogits) {
    value = kNan;
    if (random_.chance(0.5)) {
      const int64_t first = first_of_row(random_.below(buffer.size() / classes_));
      for (int64_t j = 0; j < classes_; ++j) buffer.set(first + j * inner_, -kInf);
      return true;
    }
  } else if (operand.domain == Domain::kNonNegative) {
    value = random_.pick({-0.001, -kInf});
  } else if (is_float(dtype)) {
    value = operand.domain == Domain::kProbability ? random_.pick({-0.001, 1.01, kInf})
                                                   : random_.pick({-1.0, 0.5, kNan});
  }
  buffer.set(random_.chance(0.5) ? buffer.size() - 1 : random_.below(buffer.size()), value);
  return true;
}

}  // namespace oar::conformance
