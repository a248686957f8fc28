// Which formula computes each pointwise op. catalogue.inc includes this list, and explains it.
//
// OAR_ENTRY makes one entry. The others make those of an op and of its _grad op, whose formula ends
// in _grad too. A condition and the constants read the op's option struct as `o`.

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
OAR_UNARY(relu6)
OAR_UNARY_WITH(leaky_relu, o.negative_slope)
OAR_UNARY_WITH(elu, o.alpha)
OAR_FORM(celu, celu, 1, oar_celu_options, o.alpha > 0, (o.alpha, 1 / o.alpha))
OAR_FORM(celu, growing_celu, 1, oar_celu_options, o.alpha < 0, (o.alpha, 1 / o.alpha))
OAR_UNARY_WITH(selu, o.alpha * o.gamma, o.gamma)
OAR_UNARY_WITH(softplus, o.beta, 1 / o.beta, o.threshold)
OAR_UNARY(softsign)
OAR_UNARY(mish)
OAR_UNARY(logsigmoid)
OAR_UNARY_WITH(hardtanh, o.min_val, o.max_val)
OAR_ENTRY(hardsigmoid, hardsigmoid, 1, 1, oar_hardsigmoid_options, true,
          (o.alpha, ramp_of(o.alpha, o.beta).root, ramp_of(o.alpha, o.beta).rest))
OAR_ENTRY(hardsigmoid_grad, hardsigmoid_grad, 2, 1, oar_hardsigmoid_options, true,
          (o.alpha, ramp_of(o.alpha, o.beta).low, ramp_of(o.alpha, o.beta).high))
OAR_UNARY(hardswish)
OAR_UNARY_WITH(hardshrink, o.lambd)
OAR_UNARY_WITH(softshrink, o.lambd, std::isnan(o.bias) ? o.lambd : o.bias)
OAR_UNARY(tanhshrink)
OAR_UNARY_WITH(threshold, o.threshold, o.value)
OAR_FORM(swiglu, swiglu, 2, NoOptions, true, ())
OAR_FORM(geglu, geglu, 2, oar_gelu_options, o.approximate == OAR_GELU_EXACT, ())
OAR_FORM(geglu, geglu_tanh, 2, oar_gelu_options, o.approximate == OAR_GELU_TANH, ())
OAR_ENTRY(prelu, prelu, 2, 1, NoOptions, true, ())  // its gradient is a sum
// clang-format on

#undef OAR_UNARY_WITH
#undef OAR_UNARY
#undef OAR_FORM
