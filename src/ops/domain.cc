#include "ops/domain.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "ops/ctc_batch.h"
#include "ops/shards.h"

namespace oar {
namespace {

// A float32 0.1 should read "0.1", not its 17 digits as a double.
std::string value_text(double value, DType dtype) {
  if (dtype == DType::kF64 || !is_float(dtype)) return number_text(value);
  std::array<char, 32> text{};
  char* end = std::to_chars(text.data(), text.data() + text.size(), static_cast<float>(value)).ptr;
  return {text.data(), end};
}

void check_labels(const Arguments& arguments, std::string_view name, const Tensor& labels) {
  const int64_t classes = shards::total_classes(arguments);
  const int64_t ignored =
      arguments.op.options.read(Shared::kIgnoreIndex, arguments.option_values, 0);
  for (int64_t i = 0; i < labels.size(); ++i) {
    const int64_t label = load_integer(labels.element(i), labels.dtype);
    if (label == ignored || (label >= 0 && label < classes)) continue;
    fail(OAR_OUT_OF_RANGE, name, ": expected a class in [0, ", classes, ") or ignore_index (",
         ignored, "), got ", label, " at position ", labels.position(i));
  }
}

bool keeps_row(const Arguments& arguments, int mask, int64_t row) {
  if (mask < 0 || !arguments.has(mask)) return true;
  const Tensor& tensor = arguments[mask];
  if (tensor.dtype == DType::kBool) return *tensor.element(row) != std::byte{0};
  return load_integer(tensor.element(row), tensor.dtype) !=
         arguments.op.options.read(Shared::kIgnoreIndex, arguments.option_values, 0);
}

void check_indices(const Arguments& arguments, const OperandDecl& input, const Tensor& indices) {
  const int64_t classes = arguments.classes();
  const int64_t lowest = input.domain == Domain::kClassOrPadding ? kPadding : 0;
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = load_integer(indices.element(i), indices.dtype);
    if (index >= lowest && index < classes) continue;
    const int64_t row = indices.rank() > 0 ? i / indices.shape[indices.rank() - 1] : 0;
    if (!keeps_row(arguments, input.mask, row)) continue;
    fail(OAR_OUT_OF_RANGE, domain_message(input, classes, index, 0), " at position ",
         indices.position(i));
  }
}

// The first element of each row along the axis.
Tensor row_starts(const Tensor& tensor, int axis) {
  Tensor rows = {tensor.data, tensor.device, tensor.dtype, {}, {}};
  for (int d = 0; d < tensor.rank(); ++d) {
    if (d == axis) continue;
    rows.shape.push_back(tensor.shape[d]);
    rows.strides.push_back(tensor.strides[d]);
  }
  return rows;
}

void check_class_lists(const Arguments& arguments, const OperandDecl& input, const Tensor& lists) {
  const int64_t classes = arguments.classes();
  const int axis = arguments.axis.value_or(0);
  const int64_t step = lists.rank() > 0 ? lists.strides[axis] * size_of(lists.dtype) : 0;
  const Tensor rows = row_starts(lists, axis);
  for (int64_t row = 0; classes > 0 && row < rows.size(); ++row) {
    for (int64_t k = 0; k < classes; ++k) {
      const int64_t label = load_integer(rows.element(row) + k * step, lists.dtype);
      if (label == kPadding) break;
      if (label >= 0 && label < classes) continue;
      fail(OAR_OUT_OF_RANGE, domain_message(input, classes, label, 0), " at place ", k,
           rows.rank() > 0 ? concat(" in row ", rows.position(row)) : "");
    }
  }
}

constexpr const char* kNoNan = ": expected no NaN, got one";
constexpr const char* kNoClass = ": expected a class that is not -inf in each row, got none";

void check_logits(const Arguments& arguments, std::string_view name, const Tensor& logits) {
  const int64_t classes = arguments.classes();
  const int axis = arguments.axis.value_or(0);
  const int64_t step = logits.rank() > 0 ? logits.strides[axis] * size_of(logits.dtype) : 0;
  const Tensor rows = row_starts(logits, axis);
  for (int64_t row = 0; row < rows.size(); ++row) {
    const std::byte* first = rows.element(row);
    const auto where = [&] {
      return rows.rank() > 0 ? concat(" in row ", rows.position(row)) : "";
    };
    bool has_class = false;
    for (int64_t j = 0; j < classes; ++j) {
      const double value = load_element(first + j * step, logits.dtype);
      if (std::isnan(value)) fail(OAR_OUT_OF_RANGE, name, kNoNan, " for class ", j, where());
      has_class = has_class || value >= std::numeric_limits<double>::lowest();
    }
    if (!has_class) fail(OAR_OUT_OF_RANGE, name, kNoClass, where());
  }
}

const char* domain_text(Domain domain) {
  if (domain == Domain::kNonNegative) return "values of 0 or more";
  return domain == Domain::kProbability ? "values in [0, 1]" : "0 or 1";
}

bool is_outside(Domain domain, double value) {
  if (domain == Domain::kNonNegative) return value < 0;
  return domain == Domain::kProbability ? value < 0 || value > 1 : value != 0 && value != 1;
}

std::string unexpected_value(const OperandDecl& input, double value, DType dtype) {
  return concat(input.label, ": expected ", domain_text(input.domain), ", got ",
                value_text(value, dtype));
}

void check_values(const OperandDecl& input, const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = load_element(tensor.element(i), tensor.dtype);
    if (is_outside(input.domain, value)) {
      fail(OAR_OUT_OF_RANGE, unexpected_value(input, value, tensor.dtype), " at position ",
           tensor.position(i));
    }
  }
}

}  // namespace

std::string domain_message(const OperandDecl& input, int64_t classes, int64_t label, double value) {
  if (input.domain == Domain::kFrameCount || input.domain == Domain::kLabelCount ||
      input.domain == Domain::kSequenceLabel) {
    return ctc::bad_value_message(input, classes, label, static_cast<int64_t>(value));
  }
  if (input.domain == Domain::kLogits) return input.label + (std::isnan(value) ? kNoNan : kNoClass);
  if (!holds_classes(input.domain)) {
    const bool narrow = rounded_to(DType::kF32, value) == value;
    return unexpected_value(input, value, narrow ? DType::kF32 : DType::kF64);
  }
  const bool is_padded =
      input.domain == Domain::kClassOrPadding || input.domain == Domain::kClassList;
  return concat(input.label, ": expected a class in [0, ", classes, ")",
                input.domain == Domain::kClassLabel ? " or ignore_index" : "",
                is_padded ? " or -1" : "", ", got ", label);
}

void check_domains(const Arguments& arguments) {
  if (ctc::is_ctc_op(arguments.op)) return ctc::check_sequences(arguments);
  for (int i = 0; i < arguments.op.input_count(); ++i) {
    const OperandDecl& input = arguments.op.inputs[i];
    if (!arguments.has(i) || input.domain == Domain::kAny) continue;
    if (input.domain == Domain::kClassIndex || input.domain == Domain::kClassOrPadding) {
      check_indices(arguments, input, arguments[i]);
    } else if (input.domain == Domain::kClassList) {
      check_class_lists(arguments, input, arguments[i]);
    } else if (input.domain == Domain::kLogits) {
      check_logits(arguments, input.label, arguments[i]);
    } else if (input.domain != Domain::kClassLabel) {
      check_values(input, arguments[i]);
    } else if (is_integer(arguments[i].dtype)) {
      check_labels(arguments, input.label, arguments[i]);
    }
  }
}

}  // namespace oar
