// What an op's declaration holds. Checks, dispatch, the Python wrappers, autograd and the
// conformance run all work from it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "layout/loop.h"
#include "ops/options.h"

namespace oar {

struct Arguments;

// An operand's shape, given the primary operand's.
enum class Extent : uint8_t {
  kFull,       // the same
  kBroadcast,  // anything that broadcasts to it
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
  kOfTarget,  // that of the input named "target", which must be a float type
  kOfInput,   // for "grad_NAME", that of NAME; the caller may choose f32 in place of a 16-bit type
  kInteger,   // any integer type
  kInt64,
  kBool,
};

// The values that an input may hold. Kernels check this as they read.
enum class Domain : uint8_t {
  kAny,
  kProbability,  // [0, 1], or NaN
  kZeroOrOne,
  kClassLabel,   // for an integer tensor: [0, classes), or `ignore_index`
  kClassIndex,   // [0, classes), in the rows that the input named "mask" keeps
  kNonNegative,  // not below 0, or NaN
};

struct OperandDecl {
  std::string_view name;
  Extent extent = Extent::kFull;
  TypeRule type = TypeRule::kSame;
  bool optional = false;
  // An output may be the same view as an input if both have this set.
  bool in_place = false;
  Domain domain = Domain::kAny;
};

inline constexpr std::string_view kGradientPrefix = "grad_";

// A gradient op is tied to its forward op by operand names:
//   input "upstream"      the gradient of the forward op's first output
//   input "NAME_upstream" the gradient of its output NAME
//   any other input       the forward operand of that name, saved
//   output "grad_NAME"    the gradient of its input NAME, in the primary's shape if that broadcast;
//                         but an output that is kBroadcast itself is summed to NAME's shape
struct GradientLink {
  enum class Kind : uint8_t { kUpstream, kSaved, kGradient };
  Kind kind;
  int forward_operand;
};

struct OpDecl {
  std::string name = {};
  std::vector<OperandDecl> inputs;
  std::vector<OperandDecl> outputs;
  int primary = 0;  // the input that sets the shape and dtype
  OptionsDecl options = {};
  // Rules that tie several arguments together. Throws Error.
  void (*check)(const Arguments&) = nullptr;
  std::string gradient = {};  // the name of the op that differentiates this one, if any
  // The error bound per element, in units in the last place of the compute type, where the function
  // is well conditioned. src/conformance says how it grows elsewhere.
  double ulps = 0;

  int index = -1;       // in all_ops()
  int projection = -1;  // the kProjection input, if any; all_ops() finds it

  // Operands are numbered inputs first, then outputs.
  int input_count() const { return static_cast<int>(inputs.size()); }
  int operand_count() const { return static_cast<int>(inputs.size() + outputs.size()); }
  const OperandDecl& operand(int i) const {
    return i < input_count() ? inputs[i] : outputs[i - input_count()];
  }
  int find_operand(std::string_view operand_name) const;  // -1 if there is none
  bool has_axis() const { return options.has(Shared::kAxis); }
  // A forward op's result, or a gradient op's upstream, is kHalved.
  bool halves_axis() const {
    return inputs[0].extent == Extent::kHalved || outputs[0].extent == Extent::kHalved;
  }
};

const std::vector<OpDecl>& all_ops();
const OpDecl& find_op(std::string_view name);

// One link for each operand of `gradient`.
std::vector<GradientLink> link_gradient(const OpDecl& forward, const OpDecl& gradient);

}  // namespace oar
