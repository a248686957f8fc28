// Which formula computes each pointwise op. catalogue.inc includes this list, and explains it.
//
// A line makes the entries of an op and of its _grad op, whose formula ends in _grad too. Its
// condition and its constants read the op's option struct as `o`.

#define OAR_FORM(op, formula, inputs, Options, condition, values) \
  OAR_ENTRY(op, formula, inputs, 1, Options, condition, values)   \
  OAR_ENTRY(op##_grad, formula##_grad, (inputs) + 1, inputs, Options, condition, values)
#define OAR_UNARY(op) OAR_FORM(op, op, 1, NoOptions, true, ())
#define OAR_UNARY_WITH(op, ...) OAR_FORM(op, op, 1, oar_##op##_options, true, (__VA_ARGS__))

// clang-format off
OAR_UNARY(relu)
OAR_UNARY(tanh)
OAR_UNARY(sigmoid)
OAR_UNARY(silu)
OAR_FORM(gelu, gelu, 1, oar_gelu_options, o.approximate == OAR_GELU_EXACT, ())
OAR_FORM(gelu, gelu_tanh, 1, oar_gelu_options, o.approximate == OAR_GELU_TANH, ())
// clang-format on

#undef OAR_UNARY_WITH
#undef OAR_UNARY
#undef OAR_FORM
