// Declares the glue ops' operands, checks their options, and infers their result types.
#include <algorithm>

#include "base/error.h"
#include "graph/graph.h"

namespace oar::graph {
namespace {

const Option* find(const Options& options, std::string_view name) {
  const auto found = std::ranges::find(options, name, &Option::name);
  return found != options.end() ? &*found : nullptr;
}

const Option& only(const Options& options, std::string_view name) {
  check_option_names(options, {name});
  if (options.empty()) fail(OAR_INVALID_ARGUMENT, name, ": expected this option, got none");
  return options.back();
}

void check_float(std::string_view name, const Type& type) {
  if (is_float(type.dtype)) return;
  fail(OAR_INVALID_DTYPE, name, ": expected a float type, got ", text_of(type), "; cast it");
}

void check_same_float(const Type& a, const Type& b) {
  check_float("a", a);
  if (a.dtype == b.dtype) return;
  fail(OAR_INVALID_DTYPE, "b: expected ", name_of(a.dtype), ", as a is, got ", name_of(b.dtype),
       "; cast one");
}

Type check_matmul(const Type& a, const Type& b) {
  check_same_float(a, b);
  if (a.rank() == 0) fail(OAR_INVALID_ARGUMENT, "a: expected at least one dimension, got shape []");
  if (b.rank() != 2 || b.shape[0] != a.shape.back()) {
    fail(OAR_INVALID_ARGUMENT, "b: expected a matrix with a row for each column of a, of shape ",
         text_of(a.shape), ", got shape ", text_of(b.shape));
  }
  Type result = a;
  result.shape.back() = b.shape[1];
  return result;
}

Type check_transpose(const Type& x) {
  if (x.rank() == 2) return {x.dtype, {x.shape[1], x.shape[0]}};
  fail(OAR_INVALID_ARGUMENT, "x: expected a matrix, got shape ", text_of(x.shape));
}

Type check_arithmetic(const Type& a, const Type& b) {
  check_same_float(a, b);
  if (const std::optional<Shape> shape = broadcast(a.shape, b.shape)) return {a.dtype, *shape};
  fail(OAR_INVALID_ARGUMENT, "b: expected a shape that broadcasts with ", text_of(a.shape),
       ", got ", text_of(b.shape));
}

Type check_reduction(const Type& x, Node& node, const Options& options) {
  check_float("x", x);
  check_option_names(options, {"axis", "keepdims"});
  const Option* axis = find(options, "axis");
  const Option* keepdims = find(options, "keepdims");
  node.keepdims = keepdims != nullptr && flag_of(*keepdims);
  Shape& axes = node.integers = axis != nullptr ? integers_of(*axis) : axes_from(0, x.rank());
  for (int64_t& d : axes) {
    if (d < -x.rank() || d >= x.rank()) {
      fail(OAR_INVALID_ARGUMENT, "axis: expected a dimension of shape ", text_of(x.shape), ", got ",
           d);
    }
    if (d < 0) d += x.rank();
  }
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail(OAR_INVALID_ARGUMENT, "axis: expected each dimension once, got ", *twice, " twice");
  }
  return {x.dtype, reduced(x.shape, axes, node.keepdims)};
}

Type check_reshape(const Type& x, const Shape& sizes) {
  const auto open = std::ranges::count_if(x.shape, [](int64_t size) { return size < 0; });
  if (open > 1) {
    fail(OAR_INVALID_ARGUMENT, "x: expected at most one open size, got ", text_of(x.shape));
  }
  const auto inferred = std::ranges::count(sizes, -1);
  bool fits = std::ssize(sizes) <= kMaxRank && inferred <= 1 &&
              std::ranges::all_of(sizes, [](int64_t size) { return size >= -1; });
  Type result = {x.dtype, sizes};
  if (fits) {
    const int64_t elements = sizes_at(x, 1).product();
    const int64_t given = sizes_at(result, 1).product();
    if (inferred == 0) {
      fits = given == elements && (open == 0 || elements == 0);
    } else if (fits = given != 0 && elements % given == 0; fits) {
      *std::ranges::find(result.shape, -1) = (open == 0 ? elements : -elements) / given;
    }
  }
  if (fits) return result;
  fail(OAR_INVALID_ARGUMENT, "shape: expected the elements of ", text_of(x.shape),
       ", with at most one -1 for the size that follows from the others, got ",
       text_of(Option{"", sizes}));
}

}  // namespace

const std::vector<OpDecl>& glue_ops() {
  static const auto* const ops = [] {
    const std::vector<OperandDecl> y = {{"y"}};
    const std::vector<OperandDecl> x = {{"x"}};
    const std::vector<OperandDecl> pair = {{"a"}, {"b"}};
    const std::vector<OperandDecl> saved = {{"upstream"}, {"x"}};  // x gives only its shape
    const std::vector<OperandDecl> grad_x = {{"grad_x"}};
    return new std::vector<OpDecl>{{"matmul", pair, y},   {"transpose", x, y},
                                   {"add", pair, y},      {"subtract", pair, y},
                                   {"multiply", pair, y}, {"divide", pair, y},
                                   {"sum", x, y},         {"sum_grad", saved, grad_x},
                                   {"mean", x, y},        {"mean_grad", saved, grad_x},
                                   {"reshape", x, y},     {"cast", x, y}};
  }();
  return *ops;
}

Type check_glue(const Graph& graph, Node& node, const Options& options) {
  const Type& first = graph.type(node.inputs.front());
  const Type& last = graph.type(node.inputs.back());
  switch (node.kind) {
    case Kind::kSum:
    case Kind::kMean: return check_reduction(first, node, options);
    case Kind::kSumGrad:
    case Kind::kMeanGrad: {
      const Type expected = check_reduction(last, node, options);
      if (first == expected) return last;
      fail(OAR_INVALID_ARGUMENT, "upstream: expected ", text_of(expected), ", got ",
           text_of(first));
    }
    case Kind::kReshape:
      node.integers = integers_of(only(options, "shape"));
      return check_reshape(first, node.integers);
    case Kind::kCast: return {dtype_of(only(options, "dtype")), first.shape};
    default: check_option_names(options, {});
  }
  if (node.kind == Kind::kMatmul) return check_matmul(first, last);
  return node.kind == Kind::kTranspose ? check_transpose(first) : check_arithmetic(first, last);
}

}  // namespace oar::graph
