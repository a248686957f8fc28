#pragma once

#include <limits>
#include <vector>

#include "conformance/inputs/cases.h"
#include "conformance/inputs/random.h"

namespace oar::conformance {

// No weight or upstream gradient is larger than this.
inline constexpr double kLargestFactor = 4;

// A little beyond where exp underflows.
inline double exp_range(DType dtype) { return dtype == DType::kF64 ? 760 : 110; }

// Whether the option is a threshold that an activation compares x with, or a value that it returns
// in place of x.
inline bool is_corner(const OptionDecl& field) {
  return field.name == "lambd" || field.name == "bias" || field.name == "threshold" ||
         field.name == "value" || field.name == "min_val" || field.name == "max_val";
}

// Whether the op is a loss of vectors that lie along its axis, which must not be empty.
inline bool compares_embeddings(const OpDecl& op) {
  return op.name.starts_with("cosine_embedding_loss") || op.name.starts_with("triplet_margin_loss");
}

// Draws the inputs of a forward op, and the upstream gradients of its gradient op. Every value is
// exact in the compute type, so a kernel loses nothing by reading a wider operand.
class ValueSource {
 public:
  // `dtype` is the primary operand's.
  ValueSource(const OpDecl& forward, const OptionValues& options, const Case& spec, DType dtype,
              Random& random);

  // Fill the primary operand first, since labels are often drawn at its largest values.
  void fill(const OperandDecl& operand, Buffer& buffer);
  // Fills every input of one of the head's forward ops. Ignored tokens may get any values.
  void fill_head(const Operands& operands, int64_t tokens);
  // Puts one value outside the operand's domain. Returns false if its dtype has no such value.
  bool put_out_of_range(const OperandDecl& operand, Buffer& buffer);

 private:
  static constexpr double kInf = std::numeric_limits<double>::infinity();
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  double draw(const OperandDecl& operand, DType dtype);
  std::optional<double> draw_for_loss(const OperandDecl& operand, DType dtype);
  double loss_target(DType dtype);
  double variance();
  double element();
  double near_a_corner();
  double probability(double largest_log);
  double mask(DType dtype);
  std::vector<double> row();
  void fill_rows(Buffer& buffer);
  int64_t first_of_row(int64_t r) const { return r / inner_ * inner_ * classes_ + r % inner_; }
  void leave_each_row_a_class(Buffer& buffer) const;
  void fill_labels(Buffer& buffer);
  void fill_embeddings(Buffer& buffer);
  void fill_class_lists(Buffer& buffer);
  void fill_layer(Buffer& input, Buffer& weight);
  void fill_logits(Buffer& buffer);
  void fill_near(const Buffer& model, double distance, Buffer& buffer);
  void fill_classes(Buffer& list, double padding, const Buffer* favourites);
  void store(Buffer& buffer, int64_t i, double value) const {
    buffer.set(i, rounded_to(compute_type(dtype_), value));
  }
  bool edge(double chance) { return spec_.values == Values::kEdges && random_.chance(chance); }

  const OpDecl& forward_;
  OptionValues options_;
  const Case& spec_;
  DType dtype_;
  Random& random_;
  int64_t classes_ = 1;
  int64_t inner_ = 1;  // the number of elements after the axis
  int64_t ignore_index_;
  std::optional<double> ignore_value_;
  std::vector<int64_t> top_classes_;
  std::vector<double> first_embeddings_;
  std::vector<double> magnitudes_;  // of each row's embeddings
  std::vector<double> corners_;     // where an activation may bend or jump, up to sign
};

}  // namespace oar::conformance
