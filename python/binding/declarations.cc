#include "binding/declarations.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/call.h"
#include "binding/outputs.h"
#include "ops/op.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

void bind_operand(nb::module_& module) {
  nb::enum_<Extent>(module, "Extent")
      .value("FULL", Extent::kFull)
      .value("BROADCAST", Extent::kBroadcast)
      .value("PER_ROW", Extent::kPerRow)
      .value("PER_CLASS", Extent::kPerClass)
      .value("ROW_STATS", Extent::kRowStats)
      .value("SCALAR", Extent::kScalar)
      .value("LOSS", Extent::kLoss)
      .value("TARGET", Extent::kTarget)
      .value("PROJECTION", Extent::kProjection)
      .value("ROW_VECTORS", Extent::kRowVectors)
      .value("CLASS_VECTORS", Extent::kClassVectors)
      .value("HALVED", Extent::kHalved)
      .value("CUSTOM", Extent::kCustom);
  nb::enum_<TypeRule>(module, "TypeRule")
      .value("FLOAT", TypeRule::kFloat)
      .value("SAME", TypeRule::kSame)
      .value("SAME_OR_F32", TypeRule::kSameOrF32)
      .value("LOSS", TypeRule::kLoss)
      .value("COMPUTE", TypeRule::kCompute)
      .value("FLOAT_OR_BOOL", TypeRule::kFloatOrBool)
      .value("FLOAT_OR_INT", TypeRule::kFloatOrInt)
      .value("ANY", TypeRule::kAny)
      .value("OF_TARGET", TypeRule::kOfTarget)
      .value("OF_INPUT", TypeRule::kOfInput)
      .value("INTEGER", TypeRule::kInteger)
      .value("INT64", TypeRule::kInt64)
      .value("BOOL", TypeRule::kBool);
  nb::class_<OperandDecl>(module, "Operand")
      .def_ro("name", &OperandDecl::name)
      .def_ro("extent", &OperandDecl::extent)
      .def_ro("type", &OperandDecl::type)
      .def_ro("optional", &OperandDecl::optional)
      .def_ro("gradient_of", &OperandDecl::gradient_of)
      .def_ro("label", &OperandDecl::label);
}

void bind_option(nb::module_& module) {
  nb::enum_<OptionDecl::Kind>(module, "OptionKind")
      .value("INTEGER", OptionDecl::Kind::kInteger)
      .value("OPTIONAL_INTEGER", OptionDecl::Kind::kOptionalInteger)
      .value("FLAG", OptionDecl::Kind::kFlag)
      .value("CHOICE", OptionDecl::Kind::kChoice)
      .value("REAL", OptionDecl::Kind::kReal)
      .value("OPTIONAL_REAL", OptionDecl::Kind::kOptionalReal);
  nb::class_<OptionDecl>(module, "Option")
      .def_ro("name", &OptionDecl::name)
      .def_ro("kind", &OptionDecl::kind);
}

void bind_link(nb::module_& module) {
  nb::enum_<GradientLink::Kind>(module, "LinkKind")
      .value("UPSTREAM", GradientLink::Kind::kUpstream)
      .value("SAVED", GradientLink::Kind::kSaved)
      .value("GRADIENT", GradientLink::Kind::kGradient);
  nb::class_<GradientLink>(module, "Link")
      .def_ro("kind", &GradientLink::kind)
      .def_ro("forward_operand", &GradientLink::forward_operand);
}

nb::object default_of(const OptionDecl& field, const OptionValues& defaults) {
  const auto integer = defaults.get<int64_t>(field.offset);
  switch (field.kind) {
    case OptionDecl::Kind::kInteger: return nb::int_(integer);
    case OptionDecl::Kind::kFlag: return nb::bool_(integer != 0);
    case OptionDecl::Kind::kChoice: return nb::cast(field.choices[integer]);
    case OptionDecl::Kind::kReal: return nb::float_(defaults.get<double>(field.offset));
    case OptionDecl::Kind::kOptionalInteger:
    case OptionDecl::Kind::kOptionalReal: break;
  }
  return nb::none();
}

nb::dict defaults_of(const OpDecl& op) {
  nb::dict defaults;
  for (const OptionDecl& field : op.options.fields()) {
    defaults[nb::cast(field.name)] = default_of(field, op.options.defaults());
  }
  return defaults;
}

std::vector<GradientLink> links_of(const OpDecl& op) {
  if (op.gradient.empty()) return {};
  return find_op(op.gradient).links;
}

OpDecl relabelled(OpDecl op, const std::string& label, const nb::dict& labels) {
  const auto relabel = [&](auto& arguments) {
    for (auto& argument : arguments) {
      const nb::object name = nb::cast(argument.name);
      if (labels.contains(name)) argument.label = nb::cast<std::string>(labels[name]);
    }
  };
  op.label = label;
  relabel(op.inputs);
  relabel(op.outputs);
  relabel(op.options.fields());
  return op;
}

}  // namespace

void bind_declarations(nb::module_& module) {
  bind_operand(module);
  bind_option(module);
  bind_link(module);
  nb::class_<OpDecl>(module, "Op")
      .def_ro("name", &OpDecl::name)
      .def_ro("inputs", &OpDecl::inputs)
      .def_ro("outputs", &OpDecl::outputs)
      .def_ro("primary", &OpDecl::primary)
      .def_ro("projection", &OpDecl::projection)
      .def_ro("gradient", &OpDecl::gradient)
      .def_prop_ro("options", [](const OpDecl& op) { return op.options.fields(); })
      .def_prop_ro("defaults", defaults_of)
      .def_prop_ro("links", links_of)
      .def_ro("label", &OpDecl::label)
      .def("relabelled", relabelled)
      .def("check", check_call)
      .def("describe_outputs", describe_outputs)
      .def("run", run_op, nb::arg("inputs"), nb::arg("options"), nb::arg("wanted"), nb::arg("wide"),
           nb::arg("out").none(), nb::arg("device").none(), nb::arg("provider").none(),
           nb::arg("vetted"), nb::arg("contiguous") = false);

  nb::dict ops;
  for (const OpDecl& op : all_ops()) ops[op.name.c_str()] = nb::cast(&op, nb::rv_policy::reference);
  module.attr("ops") = ops;
}

}  // namespace oar::python
