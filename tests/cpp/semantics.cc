#include "semantics.h"

#include <cmath>
#include <regex>

#include "base/error.h"
#include "conformance/bounds/bounds.h"

namespace oar::test {
namespace {

OptionValues options_for(const OpDecl& op, const std::map<std::string, double>& given) {
  OptionValues values = op.options.defaults();
  for (const auto& [name, value] : given) {
    const auto field = std::ranges::find(op.options.fields(), name, &OptionDecl::name);
    if (field == op.options.fields().end()) throw std::invalid_argument("no option " + name);
    if (field->kind == OptionDecl::Kind::kReal || field->kind == OptionDecl::Kind::kOptionalReal) {
      values.set(field->offset, value);
    } else {
      values.set(field->offset, static_cast<int64_t>(value));
    }
  }
  return values;
}

// What an extra class holds, so that it changes nothing.
double masked_value(const OpDecl& op, std::string_view input) {
  if (input == "weight") return 1;
  const bool logit = input == "x" || input == "logits" || op.name == "log_softmax_grad";
  return logit && input != "upstream" ? -kInf : 0;
}

// Lengthens the last dimension: with `filler`, or else by repeating it.
Array lengthened(const Array& array, int64_t length, std::optional<double> filler) {
  const int last = array.shape.size() - 1;
  const int64_t width = array.shape[last];
  Array longer(array.shape, {}, array.dtype);
  longer.shape[last] = length;
  for (int64_t first = 0; first < std::ssize(array.values); first += width) {
    for (int64_t j = 0; j < length; ++j) {
      longer.values.push_back(j >= width && filler ? *filler : array.values[first + j % width]);
    }
  }
  return longer;
}

List shortened(const List& values, int64_t length, int64_t width, bool repeated) {
  List shorter;
  int64_t strays = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t j = i % length;
    if (j < width) shorter.push_back(values[i]);
    if (repeated && !same_bits(values[i], values[i - j + j % width])) ++strays;
  }
  EXPECT_EQ(strays, 0) << "equal inputs gave different results";
  return shorter;
}

void add_outputs(Problem& problem, Layout layout) {
  const OpDecl& op = problem.op;
  const Arguments arguments(op, views_of(problem.operands), &problem.options);
  for (int i = op.input_count(); i < op.operand_count(); ++i) {
    const bool of_target = op.operand(i).type == TypeRule::kOfTarget;
    if (of_target && !is_float(arguments[op.find_operand("target")].dtype)) continue;
    const bool of_bias = op.operand(i).name == "grad_linear_bias";
    if (of_bias && !arguments.has(op.find_operand("linear_bias"))) continue;
    problem.operands[i] =
        std::make_shared<Buffer>(arguments.expected_dtype(i), arguments.expected_shape(i), layout);
  }
}

// An asynchronous device reports a bad value later, and by its offset. This gives a host's words.
std::string in_hosts_words(const Arguments& arguments, const std::string& message) {
  static const std::regex pattern(
      R"(an earlier (\w+) on \S+ failed: ((\w+): .*) at offset (-?\d+))");
  std::smatch parts;
  if (!std::regex_match(message, parts, pattern) || parts[1] != arguments.op.name) return message;
  std::string text = parts[2];
  if (const size_t at = text.find(", got"); text.find("ignore_index") < at) {
    const OptionsDecl& options = arguments.op.options;
    text.insert(at,
                concat(" (", options.read(Shared::kIgnoreIndex, arguments.option_values, 0), ")"));
  }
  const Tensor& input = arguments[arguments.op.find_operand(parts[3].str())];
  const std::byte* address = input.data + std::stoll(parts[4]) * size_of(input.dtype);
  for (int64_t i = 0; i < input.size(); ++i) {
    if (input.element(i) == address) return concat(text, " at position ", input.position(i));
  }
  return message;
}

std::map<std::string, List> solve(const Variant& variant, int64_t extra, const OpDecl& op,
                                  const std::map<std::string, Array>& inputs,
                                  const OptionValues& options) {
  const Dims& full = inputs.at(std::string(op.inputs[op.primary].name)).shape;
  const int64_t width = extra > 0 ? full[full.size() - 1] : 1;
  const int64_t length = op.has_axis() ? width + extra : round_up(width + extra, width);

  Problem problem = {op, options, conformance::Operands(op.operand_count())};
  std::map<int, std::vector<std::byte>> before;
  for (auto [name, array] : inputs) {
    const int i = op.find_operand(name);
    const Extent extent = op.inputs.at(i).extent;
    const bool spans_axis = array.shape == full && extent != Extent::kRowStats;
    if (extra > 0 && (spans_axis || extent == Extent::kPerClass)) {
      array = lengthened(array, length,
                         op.has_axis() ? std::optional(masked_value(op, name)) : std::nullopt);
    }
    const DType own = extent == Extent::kRowStats ? compute_type(variant.dtype) : variant.dtype;
    problem.operands[i] =
        std::make_shared<Buffer>(array.dtype.value_or(own), array.shape, variant.form.layout);
    problem.operands[i]->assign(array.values);
    before[i] = problem.operands[i]->memory();
  }
  add_outputs(problem, variant.form.layout);
  const Arguments arguments = problem.bind();
  try {
    run(variant.device, arguments);
  } catch (const Error& error) {
    fail(error.status(), in_hosts_words(arguments, error.what()));
  }

  for (const auto& [i, memory] : before) EXPECT_TRUE(problem.operands[i]->memory() == memory);
  std::map<std::string, List> results;
  for (int i = op.input_count(); i < op.operand_count(); ++i) {
    if (problem.operands[i] == nullptr) continue;
    List& values = results[std::string(op.operand(i).name)] = problem.operands[i]->values();
    if (extra == 0 || arguments.extent(i) != Extent::kFull) continue;
    values = shortened(values, length, width, !op.has_axis());
  }
  return results;
}

}  // namespace

std::vector<Variant> all_variants() {
  const std::vector<Form> forms = {{"short", Layout::kDense, 0},
                                   {"medium", Layout::kMisaligned, 70},
                                   {"long", Layout::kDense, 4200},
                                   {"columns", Layout::kTransposed, 0},
                                   {"strided", Layout::kStrided, 70}};
  std::vector<Variant> variants;
  for (const Device& device : all_devices()) {
    for (const DType dtype : kFloatTypes) {
      for (const Form& form : forms) variants.push_back({device, dtype, form});
    }
  }
  return variants;
}

INSTANTIATE_TEST_SUITE_P(On, Semantics, testing::ValuesIn(all_variants()),
                         testing::PrintToStringParamName());

std::ostream& operator<<(std::ostream& out, const Variant& variant) {
  return out << variant.device << '_' << name_of(variant.dtype) << '_' << variant.form.name;
}

Array scalar(double value) { return {Dims(), List{value}}; }

Array rows(const std::vector<List>& values) {
  Array array(Dims{std::ssize(values), std::ssize(values.front())}, List());
  for (const List& row : values) array.values.insert(array.values.end(), row.begin(), row.end());
  return array;
}

Array labels(const List& values, DType dtype) { return {Dims{std::ssize(values)}, values, dtype}; }

Semantics::Results Semantics::run(std::string_view op, const Inputs& inputs,
                                  const Options& options) {
  const OpDecl& declared = find_op(op);
  return solve(GetParam(), GetParam().form.extra, declared, inputs, options_for(declared, options));
}

Semantics::Results Semantics::run_as_is(std::string_view op, const Inputs& inputs,
                                        const Options& options) {
  const OpDecl& declared = find_op(op);
  return solve(GetParam(), 0, declared, inputs, options_for(declared, options));
}

std::string Semantics::error_of(oar_status status, std::string_view op, const Inputs& inputs,
                                const Options& options) {
  try {
    run_as_is(op, inputs, options);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status);
    return error.what();
  }
  return "no error";
}

testing::AssertionResult Semantics::near(const List& got, const List& want) {
  const auto matches = [](double a, double b) {
    if (b == 0 || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= std::max(1e-5 * std::abs(b), conformance::format_of(dtype()).ulp(b));
  };
  if (std::ranges::equal(got, want, matches)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "expected " << testing::PrintToString(want) << ", got " << testing::PrintToString(got);
}

}  // namespace oar::test
