#include "graph/options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace oar::graph {
namespace {

template <class T>
const T& expect(const Option& option, std::string_view expected) {
  if (const T* value = std::get_if<T>(&option.value)) return *value;
  fail(OAR_INVALID_DTYPE, option.name, ": expected ", expected, ", got ", text_of(option));
}

int64_t choice_of(const Option& option, const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, expect<std::string>(option, alternatives(choices)));
  if (found != choices.end()) return found - choices.begin();
  fail(OAR_INVALID_ARGUMENT, option.name, ": expected ", alternatives(choices), ", got ",
       text_of(option));
}

double real_of(const Option& option) {
  const int64_t* integer = std::get_if<int64_t>(&option.value);
  return integer != nullptr ? static_cast<double>(*integer) : expect<double>(option, "a number");
}

}  // namespace

void check_option_names(const Options& given, const std::vector<std::string_view>& known) {
  for (const Option& option : given) {
    if (std::ranges::find(known, option.name) != known.end()) continue;
    fail(OAR_INVALID_ARGUMENT, "options: expected ", known.empty() ? "none" : alternatives(known),
         ", got ", option.name);
  }
}

bool flag_of(const Option& option) {
  const int64_t flag = expect<int64_t>(option, "true or false");
  if (flag == 0 || flag == 1) return flag == 1;
  fail(OAR_INVALID_ARGUMENT, option.name, ": expected true or false, got ", flag);
}

Shape integers_of(const Option& option) {
  const int64_t* integer = std::get_if<int64_t>(&option.value);
  return integer != nullptr ? Shape{*integer} : expect<Shape>(option, "integers");
}

DType dtype_of(const Option& option) { return dtype_named(expect<std::string>(option, "a name")); }

DType dtype_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    names.push_back(name_of(static_cast<DType>(i)));
    if (names.back() == name) return static_cast<DType>(i);
  }
  fail(OAR_INVALID_DTYPE, "dtype: expected ", alternatives(names), ", got ", name);
}

OptionValues pack_options(const OptionsDecl& declared, const Options& given) {
  std::vector<std::string_view> names;
  for (const OptionDecl& field : declared.fields()) names.push_back(field.name);
  check_option_names(given, names);
  OptionValues values = declared.defaults();
  for (const Option& option : given) {
    const OptionDecl& field = *std::ranges::find(declared.fields(), option.name, &OptionDecl::name);
    if (field.name == "gradient_sampling") {
      fail(OAR_UNSUPPORTED, "gradient_sampling: expected none in a graph, whose fixed seed would ",
           "repeat its errors at every run, got ", real_of(option));
    }
    switch (field.kind) {
      case OptionDecl::Kind::kOptionalInteger:
        check_integer(field, expect<int64_t>(option, "an integer"));
        [[fallthrough]];
      case OptionDecl::Kind::kInteger:
        values.set(field.offset, expect<int64_t>(option, "an integer"));
        break;
      case OptionDecl::Kind::kFlag: values.set<int64_t>(field.offset, flag_of(option)); break;
      case OptionDecl::Kind::kChoice:
        values.set(field.offset, choice_of(option, field.choices));
        break;
      case OptionDecl::Kind::kReal:
      case OptionDecl::Kind::kOptionalReal:
        check_real(field, real_of(option));
        values.set(field.offset, real_of(option));
    }
  }
  return values;
}

Options unpack_options(const OptionsDecl& declared, const OptionValues& values) {
  Options options;
  for (const OptionDecl& field : declared.fields()) {
    const auto bits = values.get<int64_t>(field.offset);
    if (bits == declared.defaults().get<int64_t>(field.offset)) continue;
    options.push_back({std::string(field.name), bits});
    if (field.kind == OptionDecl::Kind::kChoice) {
      options.back().value = std::string(field.choices[bits]);
    } else if (field.kind >= OptionDecl::Kind::kReal) {
      options.back().value = values.get<double>(field.offset);
    }
  }
  return options;
}

std::string text_of(const Option& option) {
  if (const auto* integer = std::get_if<int64_t>(&option.value)) return concat(*integer);
  if (const auto* real = std::get_if<double>(&option.value)) return number_text(*real);
  if (const auto* text = std::get_if<std::string>(&option.value)) return concat('"', *text, '"');
  std::string list;
  for (const int64_t entry : std::get<Shape>(option.value)) {
    list += concat(list.empty() ? "" : ", ", entry);
  }
  return concat('[', list, ']');
}

}  // namespace oar::graph
