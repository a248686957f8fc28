#include "binding/outputs.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "binding/naming.h"
#include "binding/options.h"
#include "binding/tuples.h"
#include "ops/arguments.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

DType dtype_of(const OperandDecl& input, std::string_view name) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    names.push_back(name_of(static_cast<DType>(i)));
    if (names.back() == name) return static_cast<DType>(i);
  }
  fail(OAR_INVALID_DTYPE, input.label, ": expected ", alternatives(names), ", got ", name);
}

// Each input is None, or a dtype's name and a list of sizes.
nb::object sizes_of(const nb::list& inputs, int input) { return inputs[input][1]; }

void describe_inputs(const nb::list& inputs, Signature& call) {
  const OpDecl& op = call.op;
  for (int i = 0; i < op.input_count(); ++i) {
    const OperandDecl& declared = op.inputs[i];
    if (inputs[i].is_none()) {
      if (declared.optional) continue;
      fail(OAR_INVALID_DTYPE, declared.label, ": expected a tensor, got None");
    }
    const size_t rank = nb::len(sizes_of(inputs, i));
    if (rank > kMaxRank) {
      fail(OAR_INVALID_ARGUMENT, declared.label, ": expected 0 to ", kMaxRank, " dimensions, got ",
           rank);
    }
    const nb::object dtype = inputs[i][0];
    call.describe(i, dtype_of(declared, nb::cast<std::string_view>(dtype)), static_cast<int>(rank));
  }
  call.resolve_axis(nb::repr(sizes_of(inputs, op.primary)).c_str());
}

nb::object evaluate(const SymbolicSize& size, const nb::list& inputs, const Signature& call) {
  if (size.is_fixed()) return nb::int_(size.number);
  if (size.dim >= call.rank(size.input)) {
    fail(OAR_INVALID_ARGUMENT, call.op.inputs[size.input].label, ": expected more than ", size.dim,
         " dimensions, got ", call.rank(size.input));
  }
  const nb::object whole = sizes_of(inputs, size.input)[size.dim];
  return size.number == 1 ? whole : whole.floor_div(nb::int_(size.number));
}

}  // namespace

DType new_output_dtype(const Signature& call, int output, bool wide) {
  const DType dtype = call.expected_dtype(output);
  return wide && output == call.op.input_count() ? compute_type(dtype) : dtype;
}

std::optional<int> new_output_model(const Signature& call, int output, bool contiguous) {
  const bool is_gradient = !call.op.forward.empty() || call.op.operand(output).gradient_of >= 0;
  return contiguous && !is_gradient ? std::nullopt : call.layout_model(output);
}

void check_call(const OpDecl& op, const nb::list& inputs, const nb::dict& options) {
  naming_op(op, [&] {
    const OptionValues values = read_options(op.options, options);
    Signature call(op, values.bytes.data());
    describe_inputs(inputs, call);
    static const double kNeverRead = 0;
    std::array<Dims, kMaxOperands> shapes;
    std::array<oar_tensor, kMaxOperands> tensors = {};
    std::array<const oar_tensor*, kMaxOperands> given = {};
    for (int i = 0; i < op.input_count(); ++i) {
      if (!call.has(i)) continue;
      for (const nb::handle size : sizes_of(inputs, i))
        shapes[i].push_back(nb::cast<int64_t>(size));
      const nb::object name = inputs[i][0];
      const DType dtype = dtype_of(op.inputs[i], nb::cast<std::string_view>(name));
      tensors[i] = oar_host_tensor(&kNeverRead, to_dlpack(dtype), call.rank(i), shapes[i].data());
      given[i] = &tensors[i];
    }
    const Arguments checked(op, std::span(given).first(op.inputs.size()), values.bytes.data());
  });
}

nb::object describe_outputs(const OpDecl& op, const nb::list& inputs, const nb::dict& options,
                            const nb::tuple& wanted, bool wide, bool contiguous) {
  return naming_op(op, [&] {
    if (inputs.size() != op.inputs.size() || wanted.size() != op.outputs.size()) {
      fail(OAR_INTERNAL_ERROR, "expected ", op.inputs.size(), " inputs and ", op.outputs.size(),
           " outputs, got ", inputs.size(), " and ", wanted.size());
    }
    Signature call(op, read_options(op.options, options).bytes.data());
    describe_inputs(inputs, call);
    return tuple_of(static_cast<int>(wanted.size()), [&](int i) -> nb::object {
      if (!nb::bool_(nb::handle(wanted[i]))) return nb::none();
      const int output = op.input_count() + i;
      const SymbolicShape shape = call.symbolic_shape(output);
      return nb::make_tuple(
          name_of(new_output_dtype(call, output, wide)),
          tuple_of(shape.size(), [&](int d) { return evaluate(shape[d], inputs, call); }),
          new_output_model(call, output, contiguous));
    });
  });
}

}  // namespace oar::python
