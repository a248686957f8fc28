// What the objectives are built from. See objective.h.
#pragma once

#include "backends/cpu/float_mode.h"
#include "backends/cpu/head/algorithm.h"
#include "backends/cpu/head/scratch.h"

namespace oar::cpu::head {

inline double load_or_zero(const Tensor* tensor, int64_t index) {
  return tensor != nullptr ? load(*tensor, index) : 0;
}

// Puts picks in order, with each class once.
inline std::span<Pick> merged(std::span<Pick> entries) {
  std::ranges::sort(entries, {}, &Pick::index);
  size_t count = 0;
  for (const Pick& entry : entries) {
    if (count > 0 && entries[count - 1].index == entry.index) {
      entries[count - 1].target_weight += entry.target_weight;
      entries[count - 1].in_support |= entry.in_support;
    } else {
      entries[count++] = entry;
    }
  }
  return entries.first(count);
}

class Labels {
 public:
  Labels(const Arguments& arguments, int64_t ignore_index)
      : target_(*arguments.input(Role::kTarget)), ignore_index_(ignore_index) {}

  int64_t count() const { return target_.size(); }
  int64_t at(int64_t position) const {
    return load_integer(target_.element(position), target_.dtype);
  }
  bool keeps(int64_t position) const { return at(position) != ignore_index_; }

 private:
  const Tensor& target_;
  int64_t ignore_index_;
};

// An objective that has a loss and a reduction.
template <class Formula>
class Loss : public Objective {
 public:
  void skip(int64_t position) const override {
    if (!is_reduced()) store(loss_, position, 0);
  }
  void score(Token& token) const override {
    if (loss_ == nullptr) return;
    token.loss = loss_of(token);
    if (!is_reduced()) store(loss_, token.position, token.loss);
  }
  void finish(double sum) const override {
    if (is_reduced()) store(loss_, 0, sum / formula_.denominator.value);
  }

 protected:
  explicit Loss(const Arguments& arguments)
      : loss_(arguments.output(Role::kLoss)),
        upstream_(arguments.input(Role::kUpstream)),
        reduction_(arguments.reduction()) {}

  virtual double loss_of(const Token& token) const = 0;

  double upstream_of(const Token& token) const {
    return upstream_ != nullptr ? load(*upstream_, is_reduced() ? 0 : token.position) : 1;
  }

  Formula formula_;

 private:
  bool is_reduced() const { return reduction_ != OAR_REDUCTION_NONE; }

  const Tensor* loss_;
  const Tensor* upstream_;
  int64_t reduction_;
};

// The objective lives on the stack, so that a graph's run allocates nothing. Making it already
// rounds, so the float mode is set first.
template <class Kind>
constexpr Op op_with() noexcept {
  return {[](const KernelCall& call, const Engine& engine) {
            const FloatMode mode(Subnormals::kKeep);
            Kind objective(call.arguments);
            run(call, objective, engine);
          },
          [](const Arguments& arguments, const Engine& engine) {
            const FloatMode mode(Subnormals::kKeep);
            return plan_scratch(Operands(arguments), Kind(arguments), engine, nullptr).bytes;
          }};
}

}  // namespace oar::cpu::head
