// What a lowering rule reads and writes.
#pragma once

#include <functional>
#include <map>

#include "graph/lowering/elementary.h"

namespace oar::graph::lowering {

// One node of a declared op. Operands and options go by their declared names.
class Call {
 public:
  // `operands` has an entry for each input that is present, and gets one for each output.
  Call(const Graph& graph, const Node& node, std::vector<std::optional<Expr>>& operands);

  DType dtype() const { return dtype_; }  // the dtype that arithmetic is done in
  bool has(std::string_view input) const;
  Expr raw(std::string_view input) const;
  // Returns the input cast to dtype(). An operand that is declared as a single number, such as the
  // upstream gradient of a reduced loss, is also reshaped to rank 0.
  Expr get(std::string_view input) const;
  Expr get_or(std::string_view input, double absent) const;
  Expr primary() const { return get(node_.op->inputs[node_.op->primary].name); }

  bool wants(std::string_view output) const;
  // Does nothing for an output that is not wanted, or that the op lacks.
  void set(std::string_view output, const Expr& value);

  bool has_option(std::string_view option) const;
  // An option that the op lacks gives `absent`.
  double real(std::string_view option, double absent = 0) const;
  int64_t integer(std::string_view option, int64_t absent = 0) const;
  int64_t reduction() const { return integer("reduction", OAR_REDUCTION_NONE); }

 private:
  const Graph& graph_;
  const Node& node_;
  std::vector<std::optional<Expr>>& operands_;
  DType dtype_;
};

// Views a call's tensors as rows along its axis. A per-row value keeps that axis, with size 1. A
// 0-d tensor counts as one row of one class.
class Rows {
 public:
  // `like` has an element for each class of each row.
  Rows(const Call& call, const Expr& like);

  int axis() const { return axis_; }
  static Expr full(const Expr& x) { return x.rank() == 0 ? unsqueeze(x, {0}) : x; }
  Expr per_row(const Expr& operand) const;
  Expr per_class(const Expr& vector) const;
  Expr squeezed(const Expr& x) const { return lowering::sum(x, {axis_}, false); }
  Expr sum(const Expr& x) const { return lowering::sum(broadcast(x, like_), {axis_}); }
  Expr classes() const { return count(like_, {axis_}); }
  Expr rows() const;
  Expr class_numbers() const { return per_class(indices(like_, axis_)); }

 private:
  Expr like_;
  int axis_;
};

// Class indices, such as labels. A lowered graph cannot raise an error, so an index that is out of
// range makes the result NaN.
struct Classes {
  Classes(const Rows& rows, const Expr& given, DType dtype);

  Expr safe;    // 0 in place of one out of range
  Expr poison;  // NaN for one out of range, else 0
};

using Rule = std::function<void(Call&)>;
using Rules = std::map<std::string, Rule, std::less<>>;

void add_activation_rules(Rules& rules);
void add_softmax_rules(Rules& rules);
void add_class_loss_rules(Rules& rules);
void add_elementwise_loss_rules(Rules& rules);
void add_ctc_rules(Rules& rules);
void add_ranking_loss_rules(Rules& rules);
void add_head_rules(Rules& rules);
void add_shard_rules(Rules& rules);

}  // namespace oar::graph::lowering
