// The primitives that every op is lowered to. An emitter, such as those for ONNX and OpenVINO, has
// to translate only these.
#pragma once

#include <map>
#include <tuple>

#include "graph/graph.h"

namespace oar::graph::lowering {

// Pointwise ones broadcast as NumPy does, and follow IEEE 754 for NaN and infinities.
enum class Primitive : uint8_t {
  kParameter,
  kConstant,
  kCast,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kExp,
  kLog,
  kTanh,
  kErf,
  kLess,
  kEqual,
  kSelect,
  // Sums over the axes in `integers`. They are kept, with size 1, if the result has the input's
  // rank. There may be billions of terms, so an emitter must not add them one after another in
  // float32.
  kSum,
  // Takes its axes as kSum does. It may ignore a NaN, and may give the lowest finite number for
  // -inf.
  kMax,
  kMatmul,     // [..., m, k] by [k, n]
  kTranspose,  // of a matrix
  kReshape,    // to `integers`, in which a size of -1 is inferred
  kUnsqueeze,  // inserts the axes in `integers`
  kBroadcast,  // broadcasts the first input against the second's shape
  kIndices,    // 0, 1, ... along the input's axis `integers[0]`, as a vector of int64
  // Gathers along the axis `integers[0]`. The indices have the input's rank, or any rank if the
  // input is a vector.
  kGather,
  kScatter,  // adds the third input into the first, at the positions that kGather would read
  kHalf,     // splits the axis `integers[0]` in two; `integers[1]`, 0 or 1, picks the half
  kConcat,   // along the axis `integers[0]`
};

const char* name_of(Primitive primitive);

struct Step {
  Primitive primitive;
  std::vector<int> inputs;  // earlier steps
  Type type;
  Shape integers = {};
  Bytes data = {};  // a constant's
};

struct Function {
  std::vector<Step> steps;  // the parameters first, in order
  std::vector<int> results;
};

class Builder;

// Either the result of a step, or a plain number. A number takes the dtype of the other operand.
class Expr {
 public:
  Expr(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Expr(Builder& builder, int step) : builder_(&builder), step_(step) {}

  bool is_number() const { return builder_ == nullptr; }
  double number() const { return number_; }
  bool is(double number) const { return is_number() && number_ == number; }

  // These are valid only if is_number() is false.
  Builder& builder() const { return *builder_; }
  int step() const { return step_; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  Shape shape() const { return type().shape; }
  int rank() const { return type().rank(); }

 private:
  Builder* builder_ = nullptr;
  int step_ = 0;
  double number_ = 0;
};

class Builder {
 public:
  Expr parameter(const Type& type);
  Expr constant(const Type& type, Bytes data);
  Expr integer(int64_t value);
  Expr typed(const Expr& value, DType dtype);  // makes a number a constant

  // Adds a step, or returns an equal one that exists already. A gradient's rule therefore reuses
  // what the forward rule computed.
  Expr add(Primitive primitive, const std::vector<Expr>& inputs, Type type, Shape integers = {});

  const Type& type(int step) const { return steps_[step].type; }

  // Returns the finished function, without the steps that no result needs.
  Function finish(const std::vector<Expr>& results) const;

 private:
  Expr scalar(DType dtype, int64_t bits);

  std::vector<Step> steps_;
  std::map<std::tuple<Primitive, std::vector<int>, DType, Shape, Shape>, int> known_;
};

// Arithmetic on two numbers gives a number, and adding 0 or multiplying by 1 gives no step.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& x);
Expr operator<(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
// Where both branches are numbers, the result has the dtype `of_numbers`.
Expr select(const Expr& condition, const Expr& yes, const Expr& no, DType of_numbers = DType::kF32);
Expr cast(const Expr& x, DType dtype);
Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
Expr sum(const Expr& x, const Shape& axes, bool keepdims = true);
Expr max(const Expr& x, int axis);  // keeps the axis
Expr matmul(const Expr& a, const Expr& b);
Expr transpose(const Expr& x);
Expr reshape(const Expr& x, const Shape& shape);
Expr unsqueeze(const Expr& x, const Shape& axes);
Expr broadcast(const Expr& x, const Expr& like);
Expr indices(const Expr& x, int axis);
Expr gather(const Expr& x, const Expr& positions, int axis);
Expr scatter(const Expr& x, const Expr& positions, const Expr& terms, int axis);
Expr half(const Expr& x, int axis, int which);
Expr concatenate(const Expr& a, const Expr& b, int axis);

}  // namespace oar::graph::lowering
