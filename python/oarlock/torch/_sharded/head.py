"""The head, with the rows of its weight split over the ranks.

A reduced loss makes its gradients in the forward pass, in three products: each chunk's logits wait
for that chunk's collective. Any other result needs one collective for all tokens, and its backward
pass makes the logits again.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from oarlock import _core, _early, _few_tokens
from oarlock._errors import ArgumentError
from oarlock._rounding import Rounding, rounds_to_bfloat16
from oarlock.torch._adapter import ADAPTER
from oarlock.torch._conventions import as_factor, is_autocast
from oarlock.torch._direct import Options
from oarlock.torch._operands import needs_gradient
from oarlock.torch._saved import active_hooks, is_owned, saveable
from oarlock.torch._shardable import (
    LINEAR_CROSS_ENTROPY,
    TOKEN_SCORES,
    check_product,
    full_logits,
    narrowed,
    needs_logits,
)
from oarlock.torch._sharded import loss
from oarlock.torch._sharded.group import add_up, agree, sharing_failure
from oarlock.torch._sharded.layer import Layer, Tokens, gradient_bytes
from oarlock.torch._sharded.rows import (
    ARGMAX_HIGH,
    ARGMAX_LOW,
    ARGMAX_RADIX,
    ENTROPY,
    Reduction,
    Rows,
    check_shape,
    refuse_second_derivative,
    stand_in,
    terms_of,
)

Factors = tuple[Tensor, Tensor, Tensor | None]  # the input, the weight and the bias
Gradients = list[Tensor | None]


def linear_cross_entropy(inputs: tuple[Any, ...], options: Options, group: ProcessGroup) -> Tensor:
    if needs_logits(inputs):
        return _through_logits(inputs, options, group)
    call, factors = _Call.open("linear_cross_entropy", inputs, options, group)
    _, _, target, _, weight, divisor = inputs
    reduction = Reduction(target.shape, target, weight, divisor, options, call.dtype)
    reduction.scale_weights(call.rows)
    trained = [t for t in factors if t is not None and needs_gradient(t)]
    survive = all(_early.survives_loss_scaling(ADAPTER, tensor) for tensor in trained)
    early = reduction.reduces and bool(trained) and survive
    result: Tensor = _Loss.apply(*factors, call, reduction, early)
    return result


def token_scores(inputs: tuple[Any, ...], options: Options, group: ProcessGroup) -> list[Tensor]:
    call, factors = _Call.open("token_scores", inputs, options, group)
    return list(_Scores.apply(*factors, call))


@dataclass(frozen=True)
class _Call:
    op: str
    rows: Rows
    tokens: Tokens
    rounding: Rounding
    dtype: torch.dtype  # of the results

    @classmethod
    def open(
        cls, op: str, inputs: tuple[Any, ...], options: Options, group: ProcessGroup
    ) -> tuple["_Call", Factors]:
        scores = op == "token_scores"
        operator = TOKEN_SCORES if scores else LINEAR_CROSS_ENTROPY
        input, linear_weight, target, linear_bias = inputs[:4]
        weight, divisor = inputs[4:] or (None, None)
        with sharing_failure(group, input):
            operator.check_types(inputs)
            check_product(op, input, linear_weight, linear_bias)
            if linear_weight.dim() != 2:
                raise ArgumentError(
                    f"{op}: linear_weight: expected a matrix, got shape {list(linear_weight.shape)}"
                )
            check_shape(op, "target", target, input.shape[:-1], input)
            input, linear_weight = as_factor(input), as_factor(linear_weight)
            tiny = (
                stand_in(input, 0, 1),
                stand_in(linear_weight, 1, 1),
                stand_in(target, 0),
                stand_in(linear_bias, 1),
                stand_in(weight, 1),
                divisor,
            )
            wanted = (True, *[False] * (len(_core.ops[op].outputs) - 1))
            dtype = operator.run(tiny[: len(inputs)], options, wanted, is_autocast(input))[0].dtype
        terms = terms_of(
            options,
            input=input,
            linear_weight=linear_weight,
            linear_bias=linear_bias,
            weight=weight,
        )
        terms["width"] = input.shape[-1]
        shards = agree(op, group, target.shape, len(linear_weight), target, terms)
        rows = Rows(op, shards, weight, options | {"scores": scores})
        tokens = Tokens(
            input, target, options["ignore_index"], max(shards.sizes), options["scratch_bytes"]
        )
        rounding = Rounding()
        if rounds_to_bfloat16(ADAPTER, input, linear_weight, options, shards.total_classes):
            own_labels = tokens.labels.long() - shards.own_classes.start
            rounding = Rounding.to_bfloat16(linear_weight, own_labels)
        return cls(op, rows, tokens, rounding, dtype), (input, linear_weight, linear_bias)

    def measure(self, factors: Factors) -> tuple[Tensor, Tensor]:
        """Return the kept tokens' merged statistics and losses."""
        layer, labels = Layer(self.tokens, self.rounding, *factors), self.tokens.labels
        own = [self.rows.measure(layer.logits(c), labels[c]) for c in self.tokens.chunks()]
        return self.rows.merge(torch.cat(own, 1), labels)

    def measure_and_differentiate(
        self, factors: Factors, wanted: tuple[bool, ...], upstream: Tensor
    ) -> tuple[Tensor, Tensor, Gradients, Tensor | None]:
        """Also return the factors' gradients, and the logits' where that waits in their place."""
        tokens, (input, weight, _) = self.tokens, factors
        waiting = gradient_bytes(tokens, weight, wanted)
        dtype = _few_tokens.kept_type(ADAPTER, tokens.count, input, weight, wanted, waiting)
        of_logits = None
        if dtype is not None:
            of_logits = input.new_empty((tokens.count, len(weight)), dtype=dtype)
            wanted = _few_tokens.wanted_at_once(wanted, dtype != tokens.compute)
        layer = Layer(tokens, self.rounding, *factors, wanted)
        merged = []
        for chunk in tokens.chunks():
            logits, labels = layer.logits(chunk), tokens.labels[chunk]
            merged.append(self.rows.merge(self.rows.measure(logits, labels), labels))
            self.rows.differentiate(upstream[chunk], logits, labels, merged[-1][0], out=logits)
            layer.pass_back(chunk, logits)
            if of_logits is not None:
                of_logits[chunk] = logits
        stats, losses = zip(*merged, strict=True)
        return torch.cat(stats, 1), torch.cat(losses), layer.gradients, of_logits

    def from_early(
        self,
        factors: Factors,
        wanted: tuple[bool, ...],
        pending: _early.Pending,
        upstream: Tensor,
        owned: bool,
    ) -> Gradients | None:
        """Return None if they cannot serve. No collective depends on that, so ranks may differ."""
        none_ignored = self.tokens.labels.new_zeros(self.tokens.count, dtype=torch.bool)
        if (found := _early.scaled(ADAPTER, pending, none_ignored, upstream, owned)) is None:
            return None
        early, of_logits = found
        if of_logits is None:
            return list(early)
        hidden, wanted = self.tokens.kept(factors[0]), _few_tokens.still_wanted(wanted, early)
        late = _few_tokens.pass_back(ADAPTER, of_logits, hidden, factors[1], wanted, self.rounding)
        return [b if a is None else a for a, b in zip(early, late, strict=True)]

    def differentiate(
        self,
        factors: Factors,
        wanted: tuple[bool, ...],
        stats: Tensor,
        upstream: Tensor,
        entropy_upstream: Tensor | None = None,
    ) -> Gradients:
        """The upstream gradients are those of the kept tokens."""
        layer = Layer(self.tokens, self.rounding, *factors, wanted)
        for chunk in self.tokens.chunks():
            logits, labels = layer.logits(chunk), self.tokens.labels[chunk]
            of_entropy = None if entropy_upstream is None else entropy_upstream[chunk]
            self.rows.differentiate(
                upstream[chunk], logits, labels, stats[:, chunk], of_entropy, logits
            )
            layer.pass_back(chunk, logits)
        return layer.gradients

    def finish(self, gradients: Gradients) -> tuple[Tensor | None, ...]:
        """Each rank has a part of the input's gradient. Autograd rounds the sum to its type."""
        of_input, *others = gradients
        if of_input is None:
            return (None, *others)
        add_up(self.rows.group, of_input)
        return (self.tokens.spread(of_input), *others)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        factors, (call, reduction, early) = arguments[:3], arguments[3:]
        tokens = call.tokens
        ctx.call = (call, reduction, active_hooks())
        made: tuple[Tensor | None, ...] = ()
        if early:
            upstream = tokens.kept(reduction.upstream(1.0, tokens.compute))
            stats, losses, gradients, of_logits = call.measure_and_differentiate(
                factors, ctx.needs_input_grad[:3], upstream
            )
        else:
            stats, losses = call.measure(factors)
        result: Tensor = reduction.result(tokens.spread(losses)).clone()  # not a view
        if early:
            made = (*gradients, of_logits, _early.nan_flag(ADAPTER, result))
        ctx.save_for_backward(*saveable(factors), stats, call.rows.weight, *made)
        return result

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        call, reduction, hooks = ctx.call
        refuse_second_derivative(call.op)
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
        factors, stats, made = saved[:3], saved[3], saved[5:]
        gradients = None
        if made:
            pending, owned = (made[:3], *made[3:]), is_owned(made, hooks)
            gradients = call.from_early(factors, wanted, pending, given, owned)
        if gradients is None:
            upstream = call.tokens.kept(reduction.upstream(given, call.tokens.compute))
            gradients = call.differentiate(factors, wanted, stats, upstream)
        return (*call.finish(gradients), None, None, None)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        factors, call = arguments[:3], arguments[3]
        stats, losses = call.measure(factors)
        ctx.save_for_backward(*saveable(factors), stats)
        ctx.set_materialize_grads(False)
        ctx.call = call
        undefined = losses.isnan()
        entropy = stats[ENTROPY].masked_fill(undefined, torch.nan)
        high, low = stats[[ARGMAX_HIGH, ARGMAX_LOW]].masked_fill(undefined, 0).long()
        argmax = call.tokens.spread((high * ARGMAX_RADIX + low).masked_fill(undefined, -1), -1)
        ctx.mark_non_differentiable(argmax)
        return (
            *[call.tokens.spread(v).to(call.dtype, copy=True) for v in (-losses, entropy)],
            argmax,
        )

    @staticmethod
    def backward(
        ctx: Any, of_logprob: Tensor | None, of_entropy: Tensor | None, _: None
    ) -> tuple[Tensor | None, ...]:
        call = ctx.call
        refuse_second_derivative(call.op)
        tokens = call.tokens
        if of_logprob is None:
            upstream = tokens.labels.new_zeros(tokens.count, dtype=tokens.compute)
        else:
            upstream = -tokens.kept(of_logprob)
        entropy_upstream = None if of_entropy is None else tokens.kept(of_entropy)
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
        gradients = call.differentiate(saved[:3], wanted, saved[3], upstream, entropy_upstream)
        return (*call.finish(gradients), None)


def _through_logits(inputs: tuple[Any, ...], options: Options, group: ProcessGroup) -> Tensor:
    """This rank's logits in full."""
    input, linear_weight, target, linear_bias, weight, divisor = inputs
    with sharing_failure(group, input):
        LINEAR_CROSS_ENTROPY.check_types(inputs)
        check_product("linear_cross_entropy", input, linear_weight, linear_bias)
        wide = input.to(torch.promote_types(input.dtype, torch.float32))
        logits = full_logits(Replicated.apply(wide, group), linear_weight, linear_bias)
    options = {
        o: value for o, value in options.items() if o not in ("scratch_bytes", "allow_bfloat16")
    }
    options["axis"] = input.dim() - 1
    others = (target, weight, divisor)
    result, _ = loss.cross_entropy("linear_cross_entropy", (logits, *others), options, False, group)
    return narrowed(result, inputs)


class Replicated(torch.autograd.Function):
    """A tensor that all ranks hold, and of whose gradient each makes a part."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, part: Tensor) -> tuple[Tensor, None]:
        total = part.clone(memory_format=torch.contiguous_format)
        add_up(ctx.group, total)
        return total, None
