#pragma once

#include <vector>

#include "conformance/cases.h"
#include "conformance/random.h"

namespace oar::conformance {

// No weight or upstream gradient is larger than this.
inline constexpr double kLargestFactor = 4;

// Draws the inputs of a forward op, and the upstream gradients of its gradient op. Every value is
// exact in the compute type, so a kernel loses nothing by reading a wider operand.
class ValueSource {
 public:
  // `dtype` is the primary operand's.
  ValueSource(const OpDecl& forward, const OptionValues& options, const Case& spec, DType dtype,
              Random& random);

  // The primary operand comes first: labels follow its largest values.
  void fill(const OperandDecl& operand, Buffer& buffer);
  // Puts one value outside the operand's domain. False if its dtype has none.
  bool spoil(const OperandDecl& operand, Buffer& buffer);

 private:
  double draw(const OperandDecl& operand, DType dtype);
  double element();
  double probability(double largest_log);
  double mask(DType dtype);
  std::vector<double> row();
  void fill_rows(Buffer& buffer);
  void fill_labels(Buffer& buffer);
  bool edge(double chance) { return spec_.values == Values::kEdges && random_.chance(chance); }

  const OpDecl& forward_;
  const Case& spec_;
  DType dtype_;
  Random& random_;
  int64_t classes_ = 1;
  int64_t inner_ = 1;  // the number of elements after the axis
  int64_t ignore_index_;
  std::optional<double> ignore_value_;
  std::vector<int64_t> top_classes_;
};

}  // namespace oar::conformance
