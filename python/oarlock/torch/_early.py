"""Autograd for the losses that make their gradients in the forward pass. See oarlock/_early.py."""

from typing import Any

import torch
from torch import Tensor

from oarlock._core import TorchLoss, TorchOp
from oarlock._early import EarlyHead, EarlyLoss
from oarlock.torch._adapter import ADAPTER
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._front_end import is_unwatched
from oarlock.torch._operator import Operator, applier
from oarlock.torch._saved import active_hooks, is_owned, saveable, saveable_weight


class EarlyOperator(Operator):
    """In eager mode, makes a reduced loss's gradients in the forward pass."""

    def __init__(self, name: str, early: type[EarlyLoss] = EarlyLoss) -> None:
        super().__init__(name, TorchLoss if early is EarlyLoss else TorchOp)
        op = self._op
        self._early = early(ADAPTER, op)
        self._apply = applier(name, self._forward, self._backward)
        eager = self._eager
        eager.run_early = self._run_early
        if isinstance(eager, TorchLoss):
            eager.apply_early = applier(name, eager.forward_early, eager.backward_early)
            eager.backward_in_general = self._backward
        self._loss_alone = (True, *[False] * (len(op.outputs) - 1))
        self._no_other_outputs = (None,) * (len(op.outputs) - 1)

    def loss(self, inputs: Tensors, options: Options, wide: bool) -> Tensor:
        result: Tensor = self.run(inputs, options, self._loss_alone, wide)[0]
        return result

    def _run_early(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors | None:
        computed = self._early.plan(inputs, options) if wanted == self._loss_alone else None
        if computed is None:
            return None
        call = (options, computed, wide, active_hooks())
        return (self._apply(*inputs, call), *self._no_other_outputs)

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        """Takes the inputs, then a tuple of everything else."""
        inputs, call = arguments[:-1], arguments[-1]
        options, computed, wide, _ = ctx.call = call
        outputs = self._early.forward(inputs, options, computed, wide)
        ctx.save_for_backward(*saveable(inputs), *outputs[1:])
        ctx.set_materialize_grads(False)
        return outputs[0]

    def _backward(self, ctx: Any, upstream: Tensor | None) -> Tensors:
        options, computed, _, hooks = ctx.call
        needed, saved = ctx.needs_input_grad, ctx.saved_tensors
        if upstream is None:
            return (None,) * len(needed)
        inputs, made = saved[: len(needed) - 1], saved[len(needed) - 1 :]
        # The upstream gradient may be more than a number: a batch, or a part of a graph.
        if not torch.is_grad_enabled() and is_unwatched((upstream,)):
            owned = is_owned(made, hooks)
            gradients = self._early.backward(inputs, options, computed, made, upstream, owned)
            if gradients is not None:
                return (*gradients, None)
        saved = self._gradient.links.pick_saved((*inputs, None, *made))
        upstreams = (upstream, *[None] * (len(computed) - 1))
        return self._eager.gradients(saved, upstreams, options, needed)


class Distillation(EarlyOperator):
    """For `linear_kl_div`, whose last output is the entropy.

    That is mostly just logged, so a call that returns it still makes its gradients early.
    """

    _TEACHER_WEIGHT = 3

    def __init__(self) -> None:
        super().__init__("linear_kl_div", EarlyHead)
        self._apply_with_entropy = applier(
            self._name, self._forward_with_entropy, self._backward_with_entropy
        )

    def results(
        self, inputs: Tensors, options: Options, wide: bool, with_entropy: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the entropy, which is None unless it is asked for."""
        outputs = self.run(inputs, options, (True, False, False, False, with_entropy), wide)
        return outputs[0], outputs[-1]

    def _run_early(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors | None:
        if (computed := self._early.plan(inputs, options)) is None:
            return None
        i = self._TEACHER_WEIGHT
        if (weight := inputs[i]) is not None and weight.is_inference():
            inputs = (*inputs[:i], saveable_weight(weight), *inputs[i + 1 :])
        call = (options, (*computed[:-1], wanted[-1]), wide, active_hooks())
        if not wanted[-1]:
            return (self._apply(*inputs, call), *self._no_other_outputs)
        loss, entropy = self._apply_with_entropy(*inputs, call)
        return (loss, *self._no_other_outputs[1:], entropy)

    def _forward_with_entropy(self, ctx: Any, *arguments: Any) -> Any:
        inputs, call = arguments[:-1], arguments[-1]
        options, computed, wide, _ = ctx.call = call
        outputs = list(self._early.forward(inputs, options, computed, wide))
        entropy, outputs[len(computed) - 1] = outputs[len(computed) - 1], None
        ctx.save_for_backward(*saveable(inputs), *outputs[1:])
        ctx.set_materialize_grads(False)
        return outputs[0], entropy

    def _backward_with_entropy(
        self, ctx: Any, upstream: Tensor | None, of_entropy: Tensor | None
    ) -> Tensors:
        if of_entropy is None:
            return self._backward(ctx, upstream)
        of_loss = of_entropy.new_zeros(()) if upstream is None else upstream
        upstreams = (of_loss, *self._no_other_outputs[1:], of_entropy)
        saved = self._gradient.links.pick_saved(ctx.saved_tensors)
        return self._eager.gradients(saved, upstreams, ctx.call[0], ctx.needs_input_grad)
