"""The head's losses for so few tokens that the logits' gradient is smaller than the inputs'.

The forward pass makes the logits and keeps their gradient, and the backward pass multiplies it out.
These are the fused op's three products, with no gradient of the weight's size waiting in between.

It applies once the other gradients reach 1 MiB, and `scratch_bytes` does not count what waits. For
a bfloat16 weight the logits' gradient waits in bfloat16, beside the small gradients of the hidden
states and the bias. With `gradient_sampling`, nothing waits, and the backward pass makes the logits
again.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock import _core
from oarlock._adapter import Adapter, DType, Options, Tensor, Tensors, Wanted
from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock._rounding import Rounding, rounds_to_bfloat16

# Smaller gradients wait as they are: the extra calls would cost more than their memory is worth.
LEAST_BYTES = 2**20
_SCRATCH_BYTES = 64 * 2**20
_TOKEN_STEP = 16

_CROSS_ENTROPY, _KL_DIV, _L1_LOSS, _LOG_SOFTMAX, _SOFTMAX = (
    _core.ops[name] for name in ("cross_entropy", "kl_div", "l1_loss", "log_softmax", "softmax")
)
_LOSS_AND_GRADIENT = tuple(o.name in ("loss", "grad_logits") for o in _CROSS_ENTROPY.outputs)


def kept_type(
    adapter: Adapter, tokens: int, input: Tensor, weight: Tensor, wanted: Wanted, waiting: int
) -> DType | None:
    """Return the dtype in which to keep the logits' gradient, or None if that saves no memory.

    `wanted` is for the input, the weight and the bias, whose gradients take `waiting` bytes.
    """
    classes, width = weight.shape
    if wanted[1] and weight.element_size() == 2 and classes > width:
        dtype, token_bytes = weight.dtype, 2 * classes + wanted[0] * width * input.element_size()
    else:
        dtype, token_bytes = adapter.compute_type(input), classes * max(input.element_size(), 4)
    return dtype if waiting >= LEAST_BYTES and 0 < tokens * token_bytes < waiting else None


def wanted_at_once(wanted: Wanted, is_rounded: bool) -> Wanted:
    """Return the gradients to make in the forward pass all the same.

    A row of the logits' gradient no longer sums to 0 once it is rounded to 16 bits, so whatever the
    weight's rows have in common would leak into the hidden states' gradient. That one is small.
    """
    return (wanted[0] and is_rounded, False, wanted[2] and is_rounded)


def still_wanted(wanted: Wanted, made: Sequence[Tensor | None]) -> Wanted:
    return tuple(want and made[i] is None for i, want in enumerate(wanted))


def pass_back(
    adapter: Adapter,
    of_logits: Tensor,
    hidden: Tensor,
    weight: Tensor,
    wanted: Wanted,
    rounding: Rounding,
    is_final: bool = False,
) -> list[Tensor | None]:
    """Return the gradients of `hidden`, the weight and the bias. Only the weight's is rounded.

    If nothing more will be added to that of `hidden`, say `is_final`, and it may be rounded too.
    """
    compute = adapter.compute_type(hidden)
    rounds_at_once = is_final and adapter.is_on_host(hidden) and not rounding.enabled
    hidden_type = hidden.dtype if rounds_at_once else compute
    classes, width = weight.shape
    gradients: list[Tensor | None] = [None] * 3
    if wanted[2]:
        ones = adapter.empty(hidden, [1, len(hidden)], of_logits.dtype).fill_(1)
        gradients[2] = _product(adapter, ones, of_logits, compute).reshape([classes])
    if not adapter.is_on_host(hidden) and hidden.dtype == weight.dtype:
        of_logits = adapter.cast(of_logits, weight.dtype)  # tensor cores need two 16-bit factors
    if wanted[0]:
        gradients[0] = _product(adapter, of_logits, weight, hidden_type, rounding.enabled)
    if wanted[1]:  # laid out as the weight is, or `.grad` would take a copy
        restores = rounding.labels is not None and of_logits.dtype == compute
        dtype = compute if restores else weight.dtype
        by_class, by_width = adapter.strides(weight)
        if by_class < by_width and width > 1:
            gradients[1] = _product(adapter, hidden.T, of_logits, dtype, rounding.enabled).T
        else:
            gradients[1] = _product(adapter, of_logits.T, hidden, dtype, rounding.enabled)
    rounding.restore(adapter, of_logits, (hidden, weight), (gradients[0], gradients[1]))
    if wanted[1]:
        gradients[1] = adapter.cast(gradients[1], weight.dtype)
    return gradients


def _product(
    adapter: Adapter, left: Tensor, right: Tensor, dtype: DType, in_bfloat16: bool = False
) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    result = adapter.empty(left, [rows, columns], dtype)
    if not adapter.is_on_host(result):
        adapter.multiply(left, right, result)
    elif rows < min(depth, columns):  # the right factor gets packed, so it must not be the largest
        _core.multiply(right.T, left.T, result.T, False, in_bfloat16)
    else:
        _core.multiply(left, right, result, False, in_bfloat16)
    return result


class _Tokens:
    """The tokens as the rows of a matrix. The cpu leaves the ignored ones out.

    A device cannot count them without waiting for its stream, so there they stay, as zeros.
    """

    def __init__(self, adapter: Adapter, ignored: Tensor) -> None:
        self._adapter = adapter
        self._ignored = ignored = ignored.reshape([-1, 1])
        self._places = None
        self.ignored_rows = ignored  # among those that `take` gives, or None if there are none
        self.count = adapter.cast(~ignored, adapter.int64).sum()  # of the kept tokens
        if adapter.is_on_host(ignored) and (count := self.count.item()) > 0:
            self.ignored_rows = None
            self._places = (~ignored).nonzero()[:, 0] if count < len(ignored) else None

    def take(self, tensor: Tensor, dtype: DType, ignored: float = 0) -> Tensor:
        """From [tokens..., ...] to [rows, n]."""
        rows = self._adapter.cast(tensor, dtype).reshape([len(self._ignored), -1])
        return self.clear(rows, value=ignored) if self._places is None else rows[self._places]

    def clear(self, rows: Tensor, chunk: slice = slice(None), value: float = 0) -> Tensor:
        ignored = self.ignored_rows
        return rows if ignored is None else rows.masked_fill(ignored[chunk], value)

    def spread(self, rows: Tensor) -> Tensor:
        """Return a row for every token, with zeros for the ignored ones."""
        if self._places is None:
            return self.clear(rows)
        kept_so_far = self._adapter.cast(~self._ignored[:, 0], self._adapter.int64).cumsum(0)
        return rows[(kept_so_far - 1).clip(0)].masked_fill(self._ignored, 0)


class Head:
    """One call of a loss of the head. It takes the inputs and options of the fused op."""

    op: ClassVar[_core.Op]
    _MATRICES: ClassVar[tuple[int, ...]]  # the inputs that are factors of logits, in pairs
    _COPIES: ClassVar[int]  # how many tensors of a chunk's logits' size exist at a time

    def __init__(self, adapter: Adapter, inputs: Sequence[Any], options: Options) -> None:
        self._adapter = adapter
        self._inputs = inputs
        self._options = options
        self._input, self._weight = inputs[:2]
        self._bias: Tensor | None = None
        self._compute = adapter.compute_type(self._input)
        self._tokens = _Tokens(adapter, self.ignored(adapter, inputs, options))
        self._hidden = self._hidden_rows(self._input, self._weight)
        self._rounding = Rounding()
        if rounds_to_bfloat16(adapter, self._input, self._weight, options):
            self._rounding = Rounding.to_bfloat16(self._weight, self._row_labels())

    @staticmethod
    def ignored(adapter: Adapter, inputs: Sequence[Any], options: Options) -> Tensor:
        """Return a flag for each token."""
        raise NotImplementedError

    @classmethod
    def fits(cls, inputs: Sequence[Any], options: Options, computed: Wanted) -> bool:
        """Check what `dry_run` cannot see. Anything else is left to the fused op."""
        matrices = [inputs[i] for i in cls._MATRICES]
        return all(m is not None for m in matrices[:2]) and all(
            x.ndim > 0 and w.ndim == 2 and x.shape[-1] == w.shape[1] and 0 not in w.shape
            for x, w in zip(matrices[::2], matrices[1::2], strict=True)
            if x is not None and w is not None
        )

    @classmethod
    def dry_run(cls, adapter: Adapter, inputs: Tensors, options: Options, wide: bool) -> Tensor:
        """Have the fused op check the arguments and choose the loss's type, for a width of 1."""
        narrow = tuple(
            t[..., :1] if t is not None and t.ndim > 0 and i in cls._MATRICES else t
            for i, t in enumerate(inputs)
        )
        try:
            return adapter.run(cls.op, narrow, options, (True,), wide)[0]
        except (ArgumentError, ArgumentTypeError):
            pass
        # This raises the same error, with the true shapes in its message.
        return adapter.run(cls.op, inputs, options, (True,), wide)[0]

    def forward(
        self, dry_loss: Tensor, dtype: DType, wanted: Wanted
    ) -> tuple[Tensor, list[Tensor | None], Tensor]:
        """Return the loss, the gradients that are `wanted_at_once`, and that of the logits."""
        adapter = self._adapter
        self._prepare()
        losses, parts = [], []
        for chunk in self._chunks():
            hidden, in_bfloat16 = self._hidden[chunk], self._rounding.enabled
            logits = _product(adapter, hidden, self._weight.T, self._compute, in_bfloat16)
            loss, part = self._loss_and_gradient(logits, chunk)
            losses.append(adapter.cast(loss, adapter.float64))
            parts.append(part)
        of_logits = parts[0] if len(parts) == 1 else adapter.concatenate(parts)
        del logits, part, parts
        loss = functools.reduce(operator.add, losses)
        if not adapter.is_on_host(loss):  # a bad label raises later there, and gives NaN meanwhile
            loss = loss.masked_fill(dry_loss.isnan(), math.nan)
        gradients = self.backward(of_logits, wanted_at_once(wanted, dtype != self._compute))
        return adapter.cast(loss, dry_loss.dtype), gradients, adapter.cast(of_logits, dtype)

    def backward(self, of_logits: Tensor, wanted: Wanted) -> list[Tensor | None]:
        """Return the gradients of the input, the weight and the bias."""
        adapter, input = self._adapter, self._input
        gradients = pass_back(
            adapter, of_logits, self._hidden, self._weight, wanted, self._rounding, is_final=True
        )
        if wanted[0]:
            of_input = self._tokens.spread(gradients[0]).reshape(input.shape)
            gradients[0] = adapter.cast(of_input, input.dtype)
        if self._bias is not None and wanted[2]:
            gradients[2] = adapter.cast(gradients[2], self._bias.dtype)
        return gradients

    def _row_labels(self) -> Tensor | None:
        """Return the label of each row of the logits, if the loss has labels."""
        return None

    def _prepare(self) -> None:
        """Work out what all chunks share."""
        raise NotImplementedError

    def _loss_and_gradient(self, logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        """Return this chunk's term of the loss, and its gradient."""
        raise NotImplementedError

    def _hidden_rows(self, input: Tensor, weight: Tensor) -> Tensor:
        """The cpu's product reads any dtype, and tensor cores take two factors of the same one."""
        as_it_is = self._adapter.is_on_host(input) or input.dtype == weight.dtype
        return self._tokens.take(input, input.dtype if as_it_is else self._compute)

    def _chunks(self) -> list[slice]:
        """By default they take about as much memory as the logits' gradient does anyway."""
        count = len(self._hidden)
        row_bytes = len(self._weight) * max(self._input.element_size(), 4)
        budget = self._options["scratch_bytes"] or max(_SCRATCH_BYTES, count * row_bytes)
        size = max(budget // (self._COPIES * row_bytes * _TOKEN_STEP), 1) * _TOKEN_STEP
        return [slice(first, first + size) for first in range(0, count, size)]


class _CrossEntropy(Head):
    op = _core.ops["linear_cross_entropy"]
    _MATRICES = (0, 1)
    _COPIES = 3

    def __init__(self, adapter: Adapter, inputs: Tensors, options: Options) -> None:
        super().__init__(adapter, inputs, options)
        self._bias, self._class_weights, self._divisor = self._inputs[3:]
        self._weighs_nothing: Tensor | None = None

    @staticmethod
    def ignored(adapter: Adapter, inputs: Sequence[Any], options: Options) -> Tensor:
        return adapter.cast(inputs[2], adapter.int64) == options["ignore_index"]

    def _row_labels(self) -> Tensor:
        return self._tokens.take(self._inputs[2], self._adapter.int64)

    def _prepare(self) -> None:
        adapter, tokens, options = self._adapter, self._tokens, self._options
        # On a device, the dry run has yet to report a label that is out of range.
        labels = self._row_labels().clip(0, len(self._weight) - 1)
        self._labels = tokens.clear(labels, value=-1)[:, 0]
        self._row_options = {o: options[o] for o in _CROSS_ENTROPY.defaults if o in options}
        self._row_options |= {"axis": 1, "ignore_index": -1}
        if options["reduction"] == "sum" or self._divisor is not None or options["divisor"]:
            return
        self._divisor = tokens.count
        if self._class_weights is not None:
            weights = adapter.cast(self._class_weights, adapter.float64)
            total = tokens.clear(weights[labels[:, 0]].reshape([-1, 1])).sum()
            if options["z_loss"] == 0:
                self._divisor = total
                return
            # The z-loss is a mean over the kept tokens and the rest is one over their weights. One
            # divisor serves both once those weights average 1.
            self._weighs_nothing = total == 0
            scale = adapter.cast(tokens.count, adapter.float64) / total
            self._class_weights = weights * scale.masked_fill(self._weighs_nothing, 0)

    def _loss_and_gradient(self, logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        adapter = self._adapter
        if self._bias is not None:
            logits = logits + adapter.cast(self._bias, self._compute)
        inputs = (logits, self._labels[chunk], self._class_weights, self._divisor)
        outputs = adapter.run(_CROSS_ENTROPY, inputs, self._row_options, _LOSS_AND_GRADIENT, False)
        loss: Tensor = outputs[0]
        if self._weighs_nothing is not None:  # the mean divides by 0
            loss = loss.masked_fill(self._weighs_nothing, math.nan)
        return loss, outputs[-1]


class _KlDiv(Head):
    op = _core.ops["linear_kl_div"]
    _MATRICES = (0, 1, 2, 3)
    _COPIES = 5
    _TRANSFORMS = ("beta", "logit_scale", "softcap", "teacher_logit_scale", "teacher_softcap")

    @staticmethod
    def ignored(adapter: Adapter, inputs: Sequence[Any], options: Options) -> Tensor:
        input, mask = inputs[0], inputs[6]
        if mask is not None:
            return ~mask
        return adapter.empty(input, list(input.shape[:-1]), adapter.int64).fill_(0) != 0

    @classmethod
    def fits(cls, inputs: Sequence[Any], options: Options, computed: Wanted) -> bool:
        """Only for KL(teacher, student) of the bare products, without the entropy."""
        logprobs, biases, defaults = inputs[4], inputs[7:], cls.op.defaults
        return (
            super().fits(inputs, options, computed)
            and (logprobs is None or 0 not in logprobs.shape)
            and all(bias is None for bias in biases)
            and all(options[name] == defaults[name] for name in cls._TRANSFORMS)
            and not computed[-1]
        )

    def _prepare(self) -> None:
        teacher_input, self._teacher_weight, logprobs, indices = self._inputs[2:6]
        tokens = self._tokens
        self._divisor = tokens.count if self._options["reduction"] == "mean" else None
        if indices is None:
            self._teacher, self._indices = (
                self._hidden_rows(teacher_input, self._teacher_weight),
                None,
            )
        else:
            self._teacher = tokens.take(logprobs, self._compute)
            # On a device, the dry run has yet to report an index that is out of range.
            self._indices = tokens.take(indices, self._adapter.int64).clip(0, len(self._weight) - 1)

    def _loss_and_gradient(self, logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        adapter, clear, temperature = (
            self._adapter,
            self._tokens.clear,
            self._options["temperature"],
        )

        def run(op: _core.Op, *inputs: Tensor | None, **options: object) -> Tensor:
            return adapter.run(op, inputs, options, (True,), False)[0]

        def log_softmax(x: Tensor) -> Tensor:
            return run(_LOG_SOFTMAX, x if temperature == 1 else x / temperature, axis=1)

        teacher = self._teacher[chunk]
        if self._indices is None:
            weight = self._teacher_weight
            in_bfloat16 = rounds_to_bfloat16(adapter, self._inputs[2], weight, self._options)
            teacher = _product(adapter, teacher, weight.T, self._compute, in_bfloat16)
        logits, teacher = clear(logits, chunk), clear(teacher, chunk)
        log_p = log_softmax(logits)
        if self._indices is None:
            teacher = log_softmax(teacher)
            return self._compare(log_p, teacher)
        log_p = adapter.gather(log_p, self._indices[chunk])
        log_q = clear(log_softmax(teacher), chunk, -math.inf)
        loss = run(_KL_DIV, log_p, log_q, reduction="sum", log_target=True)
        del log_p, log_q

        # The gradient is that of the cross-entropy against the teacher's probabilities.
        q = clear(run(_SOFTMAX, teacher, None, axis=1, scale=1 / temperature), chunk)
        zeros = adapter.empty(logits, list(logits.shape), self._compute).fill_(0)
        q = adapter.scatter_add(zeros, self._indices[chunk], q)
        options = {"axis": 1, "logit_scale": 1 / temperature}
        options["reduction"] = self._options["reduction"]
        inputs = (logits, q, None, self._divisor)
        gradient = adapter.run(_CROSS_ENTROPY, inputs, options, _LOSS_AND_GRADIENT, False)[-1]
        if self._divisor is not None:
            loss = loss / adapter.cast(self._divisor, loss.dtype)
        return loss, gradient

    def _compare(self, log_p: Tensor, log_q: Tensor) -> tuple[Tensor, Tensor]:
        """As the fused op does, it sums q log(q / p) + p - q, which cannot cancel between classes.

        Both arguments are overwritten. The rows of an ignored token are equal, and so give 0.
        """
        adapter = self._adapter
        log_ratio = (log_p - log_q).masked_fill_(log_p == log_q, 0)
        q = log_q.exp_()
        total, is_masked = log_p.exp_().add_(q), q == 0
        products = q.multiply_(log_ratio).masked_fill_(is_masked, 0)
        log_ratio *= 0.5
        # This is p - q, without the cancellation of a subtraction.
        gap = total.multiply_(log_ratio.tanh_())
        # No term is negative, so their sum is this distance.
        loss: Tensor = adapter.run(
            _L1_LOSS, (gap, products, None), {"reduction": "sum"}, (True,), False
        )[0]
        if self._divisor is None:
            return loss, gap / self._options["temperature"]
        count = adapter.cast(self._divisor, loss.dtype)
        return loss / count, gap.divide_(count.clip(1) * self._options["temperature"])


OBJECTIVES: dict[str, type[Head]] = {head.op.name: head for head in (_CrossEntropy, _KlDiv)}
