// A node's options by name: how front ends give them, and how they are printed and stored.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/type.h"
#include "ops/options.h"

namespace oar::graph {

struct Option {
  std::string name;
  std::variant<int64_t, double, std::string, Shape> value;  // a flag is 0 or 1
};
using Options = std::vector<Option>;

// These throw Error.
OptionValues pack_options(const OptionsDecl& declared, const Options& given);
void check_option_names(const Options& given, const std::vector<std::string_view>& known);
bool flag_of(const Option& option);
Shape integers_of(const Option& option);  // a list, or one integer
DType dtype_of(const Option& option);
DType dtype_named(std::string_view name);

// Returns the options that differ from their defaults.
Options unpack_options(const OptionsDecl& declared, const OptionValues& values);

std::string text_of(const Option& option);  // its value

}  // namespace oar::graph
