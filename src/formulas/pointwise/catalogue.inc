// The purely pointwise ops, as types that a back end walks to make its kernels. Include this after
// activations.inc, with <oarlock/activations.h>, <array>, <cmath> and <cstring> in scope.
//
// for_each_pointwise_op(visit) calls visit(Entry{}) for each line of catalogue_list.inc, where:
//   kOp                  the op's name
//   kInputs, kOutputs    how many operands it has, all elementwise and in the op's order
//   applies(options)     whether this is the entry for a call; of an op's entries, exactly one is
//   constants(options)   kConstants numbers, to be rounded to the compute type
//   apply(inputs..., constants...)  the result, or a Pair if there are two outputs

#include "formulas/pointwise/exponentials.inc"
#include "formulas/pointwise/gates.inc"
#include "formulas/pointwise/rectifiers.inc"

namespace catalogue {

struct NoOptions {};

template <class Options>
Options read(const void* options) {
  Options copy = {};
  if constexpr (sizeof copy > sizeof(NoOptions)) std::memcpy(&copy, options, sizeof copy);
  return copy;
}

template <class... Numbers>
constexpr std::array<double, sizeof...(Numbers)> numbers(Numbers... values) {
  return {static_cast<double>(values)...};
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define OAR_ENTRY(op, formula, inputs, outputs, Options, condition, values) \
  struct formula##_entry {                                                  \
    static constexpr const char* kOp = #op;                                 \
    static constexpr int kInputs = inputs;                                  \
    static constexpr int kOutputs = outputs;                                \
    static bool applies(const void* options) {                              \
      [[maybe_unused]] const auto o = read<Options>(options);               \
      return condition;                                                     \
    }                                                                       \
    static auto constants_of(const Options& o) -> decltype(numbers values); \
    using Constants = decltype(constants_of({}));                           \
    static constexpr int kConstants = std::tuple_size_v<Constants>;         \
    static Constants constants(const void* options) {                       \
      [[maybe_unused]] const auto o = read<Options>(options);               \
      return numbers values;                                                \
    }                                                                       \
    template <class... V>                                                   \
    static OAR_FORMULA auto apply(V... arguments) {                         \
      return formula(arguments...);                                         \
    }                                                                       \
  };
// NOLINTEND(bugprone-macro-parentheses)
#include "formulas/pointwise/catalogue_list.inc"
#undef OAR_ENTRY

}  // namespace catalogue

template <class Visit>
constexpr void for_each_pointwise_op(Visit visit) {
#define OAR_ENTRY(op, formula, ...) visit(catalogue::formula##_entry{});
#include "formulas/pointwise/catalogue_list.inc"
#undef OAR_ENTRY
}
