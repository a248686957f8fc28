// An op's declaration, as the library reads it: table.cc is generated from src/ops/declarations.
// Checks, dispatch, the Python binding, autograd and the conformance run all work from it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "layout/loop.h"
#include "ops/options.h"
#include "ops/role.h"

namespace oar {

struct Arguments;
class Signature;
class SymbolicShape;

// An operand's shape, given the primary operand's.
enum class Extent : uint8_t {
  kFull,       // the same
  kBroadcast,  // anything that broadcasts to it; for a gradient, the shape of its input
  kPerRow,     // without the axis, or with size 1 there under `keepdims`
  kPerClass,   // the axis alone
  kRowStats,   // [2, rows...]
  kScalar,     // one element
  kLoss,       // one element if reduced; else kPerRow, or kFull for an op without an axis
  kTarget,     // kPerRow for class labels, kFull for probabilities
  // [classes, the axis]. An op with such an input multiplies the primary's last axis by it, and
  // takes the number of classes from it.
  kProjection,
  kRowVectors,    // [rows..., any size]
  kClassVectors,  // [classes, any size]
  // With half of the axis, whose length must be even. Such an op is a map over this shape, in which
  // a kFull operand's stride along the axis leads from its first half to its second.
  kHalved,
  kCustom,  // whatever the op's shape function says
};

// An operand's dtype, given the primary operand's.
enum class TypeRule : uint8_t {
  kFloat,        // any float type
  kSame,         // the primary's
  kSameOrF32,    // the primary's; the caller may choose f32 in place of a 16-bit type
  kLoss,         // as kSameOrF32, but f32 by default if the inputs' float types differ
  kCompute,      // f64 for f64, else f32
  kFloatOrBool,  // a mask
  kFloatOrInt,   // a count, or a target of labels or probabilities
  kAny,
  kOfTarget,  // for a gradient, that of its input, which must be a float type
  kOfInput,   // for a gradient, that of its input; the caller may choose f32 for a 16-bit one
  kInteger,   // any integer type
  kInt64,
  kBool,
};

// The values that an input may hold. Kernels check this as they read.
enum class Domain : uint8_t {
  kAny,
  kProbability,  // [0, 1], or NaN
  kZeroOrOne,
  kClassLabel,      // for an integer tensor: [0, classes), or `ignore_index`
  kClassIndex,      // [0, classes), in the rows that the operand's `mask` keeps
  kClassOrPadding,  // as kClassIndex, or kPadding
  kNonNegative,     // not below 0, or NaN
  kLogits,          // no NaN, and in each row a value above -inf
  kClassList,       // [0, classes), up to the first kPadding of each row
  kFrameCount,      // the length of a sequence: 0 to the number of frames
  kLabelCount,      // the length of a target: not below 0, and within the labels that are given
  kSequenceLabel,   // [0, classes) but not the blank, within each target's length
};

// Fills the unused places of a list of classes.
inline constexpr int64_t kPadding = -1;

constexpr bool holds_classes(Domain domain) {
  return domain == Domain::kClassLabel || domain == Domain::kClassIndex ||
         domain == Domain::kClassOrPadding || domain == Domain::kClassList;
}

struct OperandDecl {
  std::string_view name;
  Extent extent = Extent::kFull;
  TypeRule type = TypeRule::kSame;
  bool optional = false;
  // An output may be the same view as an input if both have this set.
  bool in_place = false;
  Domain domain = Domain::kAny;
  Role role = Role::kNone;
  bool constant = false;  // differentiation stops at this input, as it does at a teacher
  int mask = -1;          // a bool input or the labels; the domain applies to the rows it keeps
  int gradient_of = -1;   // the input of the same op whose gradient this output is, if any
  int appended_in = 0;    // the plug-in ABI's minor version that added it to a released op
  // Its name in messages. A front end sets its own in a copy of the declaration.
  std::string label = std::string(name);
};

// Ties an operand of a gradient op to one of its forward op.
struct GradientLink {
  enum class Kind : uint8_t {
    kUpstream,  // an input: the gradient of that output
    kSaved,     // an input: that operand itself
    kGradient,  // an output: the gradient of that input, in the shape that its own extent gives
  };
  Kind kind;
  int forward_operand;
};

// Appends the sizes that an operand must have to an empty `shape`. It sees ranks, dtypes and
// options but no sizes, so one function serves real calls, graphs and torch.compile's symbols.
using ShapeFunction = void (*)(const Signature& call, int operand, SymbolicShape& shape);

struct OpDecl {
  std::string name = {};
  std::vector<OperandDecl> inputs;
  std::vector<OperandDecl> outputs;
  int primary = 0;  // the input that sets the shape and dtype
  OptionsDecl options = {};
  // Rules that tie several arguments together. Throws Error.
  void (*check)(const Arguments&) = nullptr;
  ShapeFunction shape = nullptr;         // null: shape_from_extent()
  std::string gradient = {};             // the name of the op that differentiates this one, if any
  std::string forward = {};              // the name of the op that this one differentiates, if any
  std::vector<GradientLink> links = {};  // for such an op, one for each of its operands
  // The error bound per element, in units in the last place of the compute type, where the function
  // is well conditioned. src/conformance says how it grows elsewhere.
  double ulps = 0;

  int index = -1;            // in all_ops()
  int projection = -1;       // the kProjection input, if any; all_ops() finds it
  std::string label = name;  // as an operand's; a front end that names the op itself empties it

  // Operands are numbered inputs first, then outputs.
  int input_count() const { return static_cast<int>(inputs.size()); }
  int operand_count() const { return static_cast<int>(inputs.size() + outputs.size()); }
  const OperandDecl& operand(int i) const {
    return i < input_count() ? inputs[i] : outputs[i - input_count()];
  }
  // These return -1 if there is none. Names are for what a user or a test spells out.
  int find_operand(Role role) const;
  int find_operand(std::string_view operand_name) const;
  int find_gradient(int input) const;  // the output that holds this input's gradient
  bool has_axis() const { return options.has(Shared::kAxis); }
  // A forward op's result, or a gradient op's upstream, is kHalved.
  bool halves_axis() const {
    return inputs[0].extent == Extent::kHalved || outputs[0].extent == Extent::kHalved;
  }
};

const std::vector<OpDecl>& all_ops();
const OpDecl& find_op(std::string_view name);

}  // namespace oar
