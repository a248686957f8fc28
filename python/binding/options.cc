#include "binding/options.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

[[noreturn]] void wrong_type(const OptionDecl& field, std::string_view expected, nb::handle value) {
  fail(OAR_INVALID_DTYPE, field.label, ": expected ", expected, ", got ",
       nb::inst_name(value).c_str());
}

bool is_instance(nb::handle value, const char* module, const char* type) {
  return nb::isinstance(value, nb::module_::import_(module).attr(type));
}

int64_t read_integer(const OptionDecl& field, nb::handle value) {
  if (!PyLong_CheckExact(value.ptr()) &&
      (PyBool_Check(value.ptr()) || !is_instance(value, "numbers", "Integral"))) {
    wrong_type(field, "an integer", value);
  }
  int64_t integer = 0;
  if (nb::try_cast(value, integer)) return integer;
  // A seed is only bits, and PyTorch's and NumPy's are unsigned.
  uint64_t bits = 0;
  if (field.name == "seed" && nb::try_cast(value, bits)) return static_cast<int64_t>(bits);
  fail(OAR_INVALID_ARGUMENT, field.label, ": expected an integer of 64 bits, got a larger one");
}

int64_t read_flag(const OptionDecl& field, nb::handle value) {
  if (!PyBool_Check(value.ptr()) && !is_instance(value, "numpy", "bool_")) {
    wrong_type(field, "True or False", value);
  }
  return nb::bool_(value) ? 1 : 0;
}

int64_t read_choice(const OptionDecl& field, nb::handle value) {
  std::string_view text;
  const bool is_text = nb::try_cast(value, text);
  const auto found = std::find(field.choices.begin(), field.choices.end(), text);
  if (is_text && found != field.choices.end()) return found - field.choices.begin();
  std::vector<std::string> names;
  for (const std::string_view choice : field.choices) names.push_back(concat('\'', choice, '\''));
  if (!is_text) wrong_type(field, alternatives(names), value);
  fail(OAR_INVALID_ARGUMENT, field.label, ": expected ", alternatives(names), ", got ",
       nb::repr(value).c_str());
}

// NumPy's scalars will do, but not an array of one element, which might lose a gradient here.
double read_real(const OptionDecl& field, nb::handle value) {
  if (!PyFloat_CheckExact(value.ptr()) && !PyLong_CheckExact(value.ptr()) &&
      !is_instance(value, "numbers", "Real")) {
    wrong_type(field, "a number", value);
  }
  double real = 0;
  if (!nb::try_cast(value, real)) {
    fail(OAR_INVALID_ARGUMENT, field.label, ": expected a number of 64 bits, got a larger one");
  }
  check_real(field, real);
  return real;
}

// An option that is off by default looks like a switch, but True would count as the number 1.
void refuse_true_if_off(const OptionDecl& field, nb::handle value, const OptionValues& defaults) {
  const bool is_off =
      field.kind == OptionDecl::Kind::kOptionalReal || defaults.get<double>(field.offset) == 0;
  if (is_off && value.ptr() == Py_True) {
    fail(OAR_INVALID_DTYPE, field.label, ": expected a number, got True");
  }
}

void set_field(const OptionDecl& field, nb::handle value, OptionValues& values) {
  switch (field.kind) {
    case OptionDecl::Kind::kInteger: return values.set(field.offset, read_integer(field, value));
    case OptionDecl::Kind::kOptionalInteger: {
      if (value.is_none()) return;
      const int64_t integer = read_integer(field, value);
      check_integer(field, integer);
      return values.set(field.offset, integer);
    }
    case OptionDecl::Kind::kFlag: return values.set(field.offset, read_flag(field, value));
    case OptionDecl::Kind::kChoice: return values.set(field.offset, read_choice(field, value));
    case OptionDecl::Kind::kOptionalReal:
      if (value.is_none()) return;
      [[fallthrough]];
    case OptionDecl::Kind::kReal:
      refuse_true_if_off(field, value, values);
      return values.set(field.offset, read_real(field, value));
  }
}

}  // namespace

OptionValues read_options(const OptionsDecl& declared, const nb::dict& given) {
  OptionValues values = declared.defaults();
  const std::vector<OptionDecl>& fields = declared.fields();
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string_view>(key);
    const auto field = std::find_if(fields.begin(), fields.end(),
                                    [&](const OptionDecl& known) { return known.name == name; });
    if (field == fields.end()) fail(OAR_INTERNAL_ERROR, "there is no option named ", name);
    set_field(*field, value, values);
  }
  return values;
}

}  // namespace oar::python
