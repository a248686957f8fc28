#include "graph/lowering/primitives.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace oar::graph::lowering {
namespace {

Shape common_shape(const Shape& a, const Shape& b) {
  if (const std::optional<Shape> shape = graph::broadcast(a, b)) return *shape;
  fail(OAR_INTERNAL_ERROR, "a lowering rule broadcasts ", text_of(a), " with ", text_of(b));
}

Expr binary(Primitive primitive, const Expr& a, const Expr& b) {
  const Expr& model = a.is_number() ? b : a;
  Builder& builder = model.builder();
  const Expr left = builder.typed(a, model.dtype());
  const Expr right = builder.typed(b, model.dtype());
  const bool compares = primitive == Primitive::kLess || primitive == Primitive::kEqual;
  return builder.add(
      primitive, {left, right},
      {compares ? DType::kBool : model.dtype(), common_shape(left.shape(), right.shape())});
}

Expr unary(Primitive primitive, const Expr& x) { return x.builder().add(primitive, {x}, x.type()); }

bool are_numbers(const Expr& a, const Expr& b) { return a.is_number() && b.is_number(); }

}  // namespace

const char* name_of(Primitive primitive) {
  constexpr std::array kNames = {
      "parameter", "constant", "cast",    "add",       "subtract", "multiply",  "divide",
      "exp",       "log",      "tanh",    "erf",       "less",     "equal",     "select",
      "sum",       "max",      "matmul",  "transpose", "reshape",  "unsqueeze", "broadcast",
      "indices",   "gather",   "scatter", "half",      "concat"};
  static_assert(kNames.size() == static_cast<size_t>(Primitive::kConcat) + 1);
  return kNames[static_cast<size_t>(primitive)];
}

Type Expr::type() const { return builder_->type(step_); }

Expr Builder::parameter(const Type& type) {
  steps_.push_back({Primitive::kParameter, {}, type});
  return {*this, static_cast<int>(steps_.size()) - 1};
}

Expr Builder::constant(const Type& type, Bytes data) {
  steps_.push_back({Primitive::kConstant, {}, type, {}, std::move(data)});
  return {*this, static_cast<int>(steps_.size()) - 1};
}

Expr Builder::scalar(DType dtype, int64_t bits) {
  const auto [known, is_new] = known_.try_emplace({Primitive::kConstant, {}, dtype, {}, {bits}},
                                                  static_cast<int>(steps_.size()));
  if (!is_new) return {*this, known->second};
  auto data = std::make_shared<std::vector<std::byte>>(size_of(dtype));
  std::memcpy(data->data(), &bits, data->size());
  return constant({dtype, {}}, std::move(data));
}

Expr Builder::integer(int64_t value) { return scalar(DType::kI64, value); }

Expr Builder::typed(const Expr& value, DType dtype) {
  if (value.is_number()) {
    int64_t bits = 0;
    store_element(&bits, dtype, value.number());
    return scalar(dtype, bits);
  }
  if (value.dtype() == dtype) return value;
  fail(OAR_INTERNAL_ERROR, "a lowering rule mixes ", text_of(value.type()), " with ",
       oar::name_of(dtype));
}

Expr Builder::add(Primitive primitive, const std::vector<Expr>& inputs, Type type, Shape integers) {
  std::vector<int> steps;
  for (const Expr& input : inputs) steps.push_back(input.step());
  const auto [known, is_new] = known_.try_emplace(
      {primitive, steps, type.dtype, type.shape, integers}, static_cast<int>(steps_.size()));
  if (is_new) steps_.push_back({primitive, std::move(steps), std::move(type), std::move(integers)});
  return {*this, known->second};
}

Function Builder::finish(const std::vector<Expr>& results) const {
  std::vector<bool> needed(steps_.size());
  for (const Expr& result : results) needed[result.step()] = true;
  for (auto i = std::ssize(steps_) - 1; i >= 0; --i) {
    if (steps_[i].primitive == Primitive::kParameter) needed[i] = true;
    if (!needed[i]) continue;
    for (const int input : steps_[i].inputs) needed[input] = true;
  }
  Function function;
  std::vector<int> number(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!needed[i]) continue;
    number[i] = static_cast<int>(function.steps.size());
    for (int& input : function.steps.emplace_back(steps_[i]).inputs) input = number[input];
  }
  for (const Expr& result : results) function.results.push_back(number[result.step()]);
  return function;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (are_numbers(a, b)) return a.number() + b.number();
  return a.is(0) ? b : (b.is(0) ? a : binary(Primitive::kAdd, a, b));
}

Expr operator-(const Expr& a, const Expr& b) {
  if (are_numbers(a, b)) return a.number() - b.number();
  return b.is(0) ? a : binary(Primitive::kSubtract, a, b);
}

Expr operator*(const Expr& a, const Expr& b) {
  if (are_numbers(a, b)) return a.number() * b.number();
  return a.is(1) ? b : (b.is(1) ? a : binary(Primitive::kMultiply, a, b));
}

Expr operator/(const Expr& a, const Expr& b) {
  if (are_numbers(a, b)) return a.number() / b.number();
  return b.is(1) ? a : binary(Primitive::kDivide, a, b);
}

Expr operator-(const Expr& x) { return x * -1.0; }
Expr operator<(const Expr& a, const Expr& b) { return binary(Primitive::kLess, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr equal(const Expr& a, const Expr& b) { return binary(Primitive::kEqual, a, b); }

Expr select(const Expr& condition, const Expr& yes, const Expr& no, DType of_numbers) {
  Builder& builder = condition.builder();
  const DType dtype = !yes.is_number() ? yes.dtype() : (!no.is_number() ? no.dtype() : of_numbers);
  const Expr first = builder.typed(yes, dtype);
  const Expr second = builder.typed(no, dtype);
  const Shape shape = common_shape(condition.shape(), common_shape(first.shape(), second.shape()));
  return builder.add(Primitive::kSelect, {condition, first, second}, {dtype, shape});
}

Expr cast(const Expr& x, DType dtype) {
  if (x.is_number() || x.dtype() == dtype) return x;
  return x.builder().add(Primitive::kCast, {x}, {dtype, x.shape()});
}

Expr exp(const Expr& x) { return unary(Primitive::kExp, x); }
Expr log(const Expr& x) { return unary(Primitive::kLog, x); }
Expr tanh(const Expr& x) { return unary(Primitive::kTanh, x); }
Expr erf(const Expr& x) { return unary(Primitive::kErf, x); }

Expr sum(const Expr& x, const Shape& axes, bool keepdims) {
  if (axes.empty()) return x;
  return x.builder().add(Primitive::kSum, {x}, {x.dtype(), reduced(x.shape(), axes, keepdims)},
                         axes);
}

Expr max(const Expr& x, int axis) {
  return x.builder().add(Primitive::kMax, {x}, {x.dtype(), reduced(x.shape(), {axis}, true)},
                         {axis});
}

Expr matmul(const Expr& a, const Expr& b) {
  if (a.rank() == 1) return reshape(matmul(unsqueeze(a, {0}), b), {b.shape()[1]});
  Type type = a.type();
  type.shape.back() = b.shape()[1];
  return a.builder().add(Primitive::kMatmul, {a, b}, type);
}

Expr transpose(const Expr& x) {
  return x.builder().add(Primitive::kTranspose, {x}, {x.dtype(), {x.shape()[1], x.shape()[0]}});
}

Expr reshape(const Expr& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Shape sizes = shape;
  for (int64_t& size : sizes) size = std::max<int64_t>(size, -1);
  if (const auto open = std::ranges::count(sizes, -1);
      open > 1 || (open == 1 && std::ranges::count(sizes, 0) > 0)) {
    fail(OAR_UNSUPPORTED, "shape: expected an open size that follows from the others, got ",
         text_of(shape));
  }
  return x.builder().add(Primitive::kReshape, {x}, {x.dtype(), shape}, sizes);
}

Expr unsqueeze(const Expr& x, const Shape& axes) {
  if (axes.empty()) return x;
  Type type = x.type();
  for (const int64_t axis : axes) type.shape.insert(type.shape.begin() + axis, 1);
  return x.builder().add(Primitive::kUnsqueeze, {x}, type, axes);
}

Expr broadcast(const Expr& x, const Expr& like) {
  const Expr value = x.is_number() ? like.builder().typed(x, like.dtype()) : x;
  const Shape shape = common_shape(value.shape(), like.shape());
  if (shape == value.shape()) return value;
  return like.builder().add(Primitive::kBroadcast, {value, like}, {value.dtype(), shape});
}

Expr indices(const Expr& x, int axis) {
  return x.builder().add(Primitive::kIndices, {x}, {DType::kI64, {x.shape()[axis]}}, {axis});
}

Expr gather(const Expr& x, const Expr& positions, int axis) {
  return x.builder().add(Primitive::kGather, {x, positions}, {x.dtype(), positions.shape()},
                         {axis});
}

Expr scatter(const Expr& x, const Expr& positions, const Expr& terms, int axis) {
  return x.builder().add(Primitive::kScatter, {x, positions, terms}, x.type(), {axis});
}

Expr half(const Expr& x, int axis, int which) {
  Type type = x.type();
  type.shape[axis] /= 2;
  return x.builder().add(Primitive::kHalf, {x}, type, {axis, which});
}

Expr concatenate(const Expr& a, const Expr& b, int axis) {
  Type type = a.type();
  type.shape[axis] += b.shape()[axis];
  return a.builder().add(Primitive::kConcat, {a, b}, type, {axis});
}

}  // namespace oar::graph::lowering
