// Runs a small case with a known answer on every device, in every float type and in every form that
// may take a path of its own through a kernel.
#pragma once

#include <map>
#include <optional>

#include "support.h"

namespace oar::test {

using List = std::vector<double>;

struct Array {
  Array(std::initializer_list<double> row) : shape{std::ssize(row)}, values(row) {}
  Array(const Dims& sizes, List elements, std::optional<DType> type = {})
      : shape(sizes), values(std::move(elements)), dtype(type) {}

  Dims shape;
  List values;
  std::optional<DType> dtype;  // none: the float type under test
};

Array scalar(double value);
Array rows(const std::vector<List>& values);
Array labels(const List& values, DType dtype = DType::kI64);

struct Form {
  std::string name;
  Layout layout;
  // Rows get this many more classes, all masked. Elementwise inputs are repeated to this length.
  int64_t extra;
};

struct Variant {
  Device device;
  DType dtype;
  Form form;
};

std::ostream& operator<<(std::ostream& out, const Variant& variant);
std::vector<Variant> all_variants();

class Semantics : public testing::TestWithParam<Variant> {
 protected:
  using Inputs = std::map<std::string, Array>;
  using Options = std::map<std::string, double>;
  using Results = std::map<std::string, List>;

  static DType dtype() { return GetParam().dtype; }
  static bool is_16_bit() { return size_of(dtype()) == 2; }

  // Every output that the inputs allow. Fails the test if an input changes.
  static Results run(std::string_view op, const Inputs& inputs, const Options& options = {});
  // The same without extra classes or repeats, for cases that those would change.
  static Results run_as_is(std::string_view op, const Inputs& inputs, const Options& options = {});
  // The message of a call that must fail with `status`.
  static std::string error_of(oar_status status, std::string_view op, const Inputs& inputs,
                              const Options& options = {});

  // To 1e-5 relative, or 1 ULP in 16 bits. 0, infinities and NaN must be exact.
  static testing::AssertionResult near(const List& got, const List& want);
};

}  // namespace oar::test
