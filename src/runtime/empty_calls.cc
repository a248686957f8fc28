#include "runtime/empty_calls.h"

#include <bitset>

#include "ops/ctc_batch.h"

namespace oar {
namespace {

// A call's dimensions are numbered as the primary operand's. The head has these two as well.
constexpr int kHeadClasses = kMaxRank;
constexpr int kTeacherWidth = kMaxRank + 1;  // or the k of its top k
// One that is the operand's own, such as the one that counts a row's statistics.
constexpr int kUnshared = kMaxRank + 2;

// Which of the call's dimensions the operand's dimension `d` is.
int call_dimension(const Arguments& arguments, int operand, int d) {
  const int rank = arguments.primary().rank();
  const int own_rank = arguments[operand].rank();
  const int axis = arguments.axis.value_or(0);
  const auto skipping_axis = [&](int row_dim) { return row_dim < axis ? row_dim : row_dim + 1; };
  switch (arguments.extent(operand)) {
    case Extent::kScalar: return kUnshared;
    case Extent::kPerRow: return own_rank == rank ? d : skipping_axis(d);
    case Extent::kRowStats: return d == 0 ? kUnshared : skipping_axis(d - 1);
    case Extent::kPerClass: return arguments.op.projection >= 0 ? kHeadClasses : axis;
    case Extent::kProjection: return d == 0 ? kHeadClasses : axis;
    case Extent::kClassVectors: return d == 0 ? kHeadClasses : kTeacherWidth;
    case Extent::kRowVectors: return d == axis ? kTeacherWidth : d;
    default: return d + rank - own_rank;
  }
}

}  // namespace

bool has_no_effect(const Arguments& arguments) {
  const OpDecl& op = arguments.op;
  for (int i = 0; i < op.operand_count(); ++i) {
    const bool matters = i >= op.input_count() || op.operand(i).domain != Domain::kAny;
    if (matters && arguments.has(i) && arguments[i].size() > 0) return false;
  }
  return true;
}

bool is_empty(const Arguments& arguments) {
  const Tensor& primary = arguments.primary();
  // A sequence without frames still has a loss, and lengths to check.
  if (ctc::is_ctc_op(arguments.op)) return false;
  if (arguments.op.projection < 0) return primary.size() == 0;
  const int64_t tokens = Dims(primary.shape.data(), primary.rank() - 1).product();
  if (tokens == 0 || arguments.classes() == 0) return true;
  // A width of 0 still makes logits. But where the teacher has no elements either, both
  // distributions are uniform, and the divergence is 0 for any number of tokens and classes. The
  // entropy does depend on the classes.
  if (arguments.output(Role::kEntropy) != nullptr) return false;
  for (int i = 0; i < arguments.op.input_count(); ++i) {
    if (arguments.has(i) && arguments[i].size() > 0) return false;
  }
  return true;
}

void collapse_repeats(Arguments& arguments) {
  std::bitset<kUnshared + 1> varies;
  varies.set(kUnshared);
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (!arguments.has(i) || arguments[i].size() == 0) continue;
    for (int d = 0; d < arguments[i].rank(); ++d) {
      if (arguments[i].strides[d] != 0) varies.set(call_dimension(arguments, i, d));
    }
  }
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (!arguments.has(i)) continue;
    Tensor& tensor = arguments.tensors[i];
    for (int d = 0; d < tensor.rank(); ++d) {
      if (tensor.shape[d] > 1 && !varies[call_dimension(arguments, i, d)]) tensor.shape[d] = 1;
    }
    if (tensor.size() == 0) tensor.strides = dense_strides(tensor.shape);
  }
}

}  // namespace oar
