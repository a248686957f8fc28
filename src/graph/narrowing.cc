#include "graph/narrowing.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "ops/shards.h"

namespace oar::graph {
namespace {

template <class... Parts>
[[noreturn]] void refuse(std::string_view name, std::string_view what, const Parts&... got) {
  fail(OAR_UNSUPPORTED, "openvino: ", name, ": expected ", what,
       " that fit in 32 bits, to which it narrows int64, got ", got...);
}

}  // namespace

void check_sizes_fit(const Type& type, int64_t batch) {
  const Dims sizes = sizes_at(type, batch);
  for (const int64_t size : sizes) {
    if (!std::in_range<int32_t>(size)) refuse("shape", "sizes", sizes);
  }
}

void check_values_fit(std::string_view name, const Tensor& tensor) {
  if (tensor.dtype != DType::kI64) return;
  const std::span values(reinterpret_cast<const int64_t*>(tensor.data), tensor.size());
  for (const int64_t& value : values) {
    if (std::in_range<int32_t>(value)) continue;
    refuse(name, "values", value, " at position ", tensor.position(&value - values.data()));
  }
}

void check_classes_fit(const Arguments& arguments) {
  const int64_t classes = shards::total_classes(arguments);
  if (!std::in_range<int32_t>(classes)) refuse("labels", "class numbers", classes, " classes");
}

// Each added result is the largest square of a cast's input, so that one maximum covers both signs.
void add_cast_checks(lowering::Function& function) {
  using lowering::Primitive;
  std::vector<lowering::Step>& steps = function.steps;
  const auto add = [&](lowering::Step step) {
    steps.push_back(std::move(step));
    return static_cast<int>(steps.size()) - 1;
  };
  for (size_t i = 0, count = steps.size(); i < count; ++i) {
    if (steps[i].primitive != Primitive::kCast || steps[i].type.dtype != DType::kI64) continue;
    const int input = steps[i].inputs[0];
    if (!is_float(steps[input].type.dtype)) continue;
    const Type type = {DType::kF32, steps[i].type.shape};
    const int wide = add({Primitive::kCast, {input}, type});
    const int squares = add({Primitive::kMultiply, {wide, wide}, type});
    function.results.push_back(
        add({Primitive::kMax, {squares}, {DType::kF32, {}}, axes_from(0, type.rank())}));
  }
}

void check_cast_fits(float result) {
  if (result >= 0x1p62F) refuse("cast: x", "values", "one of magnitude ", std::sqrt(result));
}

}  // namespace oar::graph
