"""Draws graphs of an op and its gradients from the op's declaration."""

import numpy as np

import oarlock
from oarlock import _core
from oarlock._core import Extent, LinkKind, TypeRule
from oarlock.graph import Graph

FORWARD_OPS = [name for name, op in _core.ops.items() if op.gradient]
BATCH, CLASSES, ENTRIES = 3, 6, 2

# A value other than the default, for the options that a case may change.
OPTIONS = {
    "alpha": 0.4, "approximate": "tanh", "beta": 0.7, "bias": 0.2, "delta": 0.6, "eps": 0.3,
    "epsilon": 0.01, "full": True, "gamma": 1.5, "ignore_index": 2, "ignore_value": 1.0,
    "keepdims": True, "label_smoothing": 0.1, "lambd": 0.9, "log_input": False, "log_target": True,
    "logit_scale": 0.7, "margin": 0.3, "masked_rows": "zero", "max_val": 0.8, "min_val": -0.4,
    "negative_slope": 0.3, "p": 2, "scale": -0.5, "softcap": 2.0, "swap": True,
    "teacher_logit_scale": 1.2, "teacher_softcap": 3.0, "threshold": 0.5,
    "temperature": 2.0, "value": -3.0, "z_loss": 0.1, "blank": 5, "zero_infinity": True,
}  # fmt: skip
PROBABILITIES = ("binary_cross_entropy", "log_loss")
SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -1, 3, -3, 6, 0.5, 1e-6, -1e-4, 18, -18, -6, 200, -200]


class Case:
    """One use of an op. Its inputs and outputs join a graph that may hold other cases."""

    def __init__(self, graph, inputs, op, label, dtype, rng):
        self.graph, self.inputs, self.op = graph, inputs, _core.ops[op]
        self.label, self.dtype, self.rng = label, dtype, rng

    def add(self, shape, axis=-1, optional=False, soft=False, special=False, **options):
        op = self.op
        self.shape, self.soft, self.special = shape, soft, special
        self.axis = axis % max(len(shape), 1) if "axis" in op.defaults else len(shape) - 1
        self.classes = CLASSES if op.projection >= 0 else (shape or [1])[self.axis]
        self.options = {k: v for k, v in (options | {"axis": axis}).items() if k in op.defaults}
        values = {
            operand.name: self._input(operand.name, *self._draw(operand))
            for operand in op.inputs
            if not operand.optional or self._takes(operand.name, optional)
        }
        names = [o.name for o in op.outputs if self._has(o.name, values)]
        results = self.graph.op(op.name, outputs=names, **values, **self.options)
        results = dict(zip(names, results, strict=True))
        self._output(results)
        self._output(self._gradients(values, results, every_output=optional))

    def _takes(self, name, optional):
        if name.startswith("teacher_"):  # one of the two forms
            has_top_k = optional and self.soft
            if name == "teacher_bias":
                return optional and not has_top_k
            return (name in ("teacher_input", "teacher_weight")) != has_top_k
        return optional and (name != "divisor" or self.options.get("reduction") == "mean")

    def _has(self, output, values):
        if output == "candidate_logprobs":
            return "candidates" in values
        return not output.startswith("grad_") or output.removeprefix("grad_") in values

    def _gradients(self, values, results, every_output):
        op, graph = self.op, self.graph
        operands = [operand.name for operand in op.inputs + op.outputs]

        def linked(kind):
            return [operands[link.forward_operand] for link in op.links if link.kind == kind]

        wrt = [k for k in linked(LinkKind.GRADIENT) if k in values and "float" in values[k].dtype]
        total = 0
        for name in linked(LinkKind.UPSTREAM)[: None if every_output else 1]:
            result = results[name]
            upstream = self._input(f"upstream of {name}", result.shape, self._normal, result.dtype)
            total = total + graph.cast(graph.sum(result * upstream), dtype=self.dtype)
        gradients = graph.gradients(total, [values[name] for name in wrt])
        return {f"gradient of {name}": value for name, value in zip(wrt, gradients, strict=True)}

    def _draw(self, operand):
        """Return its shape, what draws its values, and its dtype."""
        shape, name = self.shape, operand.name
        if operand.extent == Extent.CUSTOM:
            return self._sequences(name)
        rows = [size for d, size in enumerate(shape) if d != self.axis]
        is_label = operand.type == TypeRule.INTEGER or (
            operand.extent == Extent.TARGET and not self.soft
        )
        shape = {
            Extent.BROADCAST: shape[1:-1] + [1] * min(len(shape), 1),
            Extent.PER_ROW: rows,
            Extent.PER_CLASS: [self.classes],
            Extent.SCALAR: [],
            Extent.TARGET: rows if is_label else shape,
            Extent.PROJECTION: [CLASSES, *shape[-1:]],
            Extent.ROW_VECTORS: [*rows, ENTRIES],
            Extent.CLASS_VECTORS: [CLASSES, ENTRIES],
        }.get(operand.extent, shape)
        if name in ("candidates", "support"):
            return shape, self._list, "int64"
        if is_label and operand.extent == Extent.FULL:  # lists that end at a -1
            return shape, lambda size: self.rng.integers(-1, self.classes, size), "int64"
        if is_label:
            return shape, self._labels, "int32" if self.soft else "int64"
        if operand.type == TypeRule.BOOL or (name == "mask" and not self.soft):
            return shape, lambda size: self.rng.random(size) < 0.7, "bool"
        return shape, self._values_for(name), self.dtype

    def _sequences(self, name):
        """For CTC. The first repeats a label, the second has none, and the third may not fit."""
        frames, batch, _ = self.shape
        values = {
            "targets": [1, 1, 4, 2, 3] if self.soft else [[1, 1, 4], [-1, 0, 9], [2, 3, 5]],
            "input_lengths": [frames, frames // 2, min(frames, 1 if self.special else 3)],
            "target_lengths": [3, 0, 2],
        }[name]
        shape = [batch] if name != "targets" else [5] if self.soft else [batch, 3]
        return shape, lambda _: values, "int32" if self.soft else "int64"

    def _values_for(self, name):
        op, rng = self.op.name, self.rng
        if name == "target" and op in (
            "hinge_embedding_loss",
            "margin_ranking_loss",
            "cosine_embedding_loss",
        ):
            return lambda size: rng.choice([-1, 1], size)
        if name == "target" and op == "hinge_loss":
            return lambda size: rng.choice([0, 1], size)
        if name == "target":
            return lambda size: rng.choice([0, 1, 0.3, 0.8, 2.5 if "poisson" in op else 0.5], size)
        if op in PROBABILITIES or (op != "prelu" and name in ("weight", "pos_weight")):
            return lambda size: rng.uniform(0.05, 0.95, size)
        if name in ("var", "divisor", "normalizer") or self.options.get("log_input") is False:
            return lambda size: rng.uniform(0.1, 3, size)
        # A large anchor would make both distances large, and their difference mostly rounding.
        varied = "positive" if op == "triplet_margin_loss" else self.op.inputs[0].name
        if self.special and name == varied:
            return lambda size: np.resize(SPECIAL, size)
        return self._normal

    def _normal(self, size):
        return 2 * self.rng.standard_normal(size)

    def _labels(self, size):
        labels = self.rng.integers(self.classes, size=size)
        if "ignore_index" in self.op.defaults and labels.size > 1:
            labels.flat[0] = self.options.get("ignore_index", -100)
        return labels

    def _list(self, size):
        """A token's support is the same as its candidates, which are then all finite."""
        return np.resize([3, 1, -1, 3, 4, 1], size)

    def _input(self, name, shape, draw, dtype):
        name = f"{self.label}: {name}"
        self.inputs[name] = np.array(draw([BATCH if n is None else n for n in shape]), dtype)
        return self.graph.input(name, shape, dtype)

    def _output(self, values):
        for name, value in values.items():
            self.graph.output(f"{self.label} gives {name}", value)


def graph_of(op, dtype="float32", every_case=True):
    """Return a graph that uses the op in several ways, and inputs for it."""
    graph, inputs, rng = Graph(), {}, np.random.default_rng(0)
    declared = _core.ops[op]

    def case(label):
        return Case(graph, inputs, op, label, dtype, rng)

    if op.startswith("ctc"):
        case("every option").add([7, None, 6], reduction="none", **OPTIONS)
        if every_case:
            case("defaults").add([4, None, 6])
            case("concatenated").add([5, BATCH, 6], soft=True, reduction="sum")
            case("special values").add([4, BATCH, 6], special=True, reduction="none")
        return graph, inputs
    case("every option").add([None, 4, 6], 1, optional=True, reduction="none", **OPTIONS)
    if not every_case:
        return graph, inputs
    case("defaults").add([None, 6])
    if "axis" in declared.defaults or "reduction" in declared.defaults:
        case("every input").add([2, 4, 6], 0, optional=True, soft=True, reduction="mean")
    if op == "linear_kl_div":
        case("reverse").add([None, 6], optional=True, reduction="sum", beta=1.0)
        case("mixed top k").add([None, 6], optional=True, soft=True, reduction="none", beta=0.3)
    if op == "triplet_margin_loss":
        for p in (1, 3, np.inf):
            case(f"p of {p}").add([None, 6], reduction="sum", p=p, margin=3.0, swap=True)
    if op != "glu":
        case("smallest").add([4] if declared.projection >= 0 else [], reduction="sum")
    if declared.projection < 0:
        case("special values").add([len(SPECIAL), 2], special=True, reduction="none")
    return graph, inputs


def graph_of_scaling():
    """`scale_gradient` has no gradient op."""
    inputs = {
        "x": np.array([[1, -2], [np.inf, np.nan]], np.float32),
        "upstream": np.array([0.3], np.float32),
        "mask": np.array([[True], [False]]),
    }
    graph = Graph()
    x, upstream, mask = (graph.input(name, a.shape, a.dtype) for name, a in inputs.items())
    graph.output("all", graph.op("scale_gradient", x, upstream))
    graph.output("masked", graph.op("scale_gradient", x, upstream, mask))
    return graph, inputs


def graph_of_shards():
    """The ops on shards have no gradient op, and their inputs must fit each other."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((6, 9)).astype(np.float32)
    logits[0, 3:7], logits[1, 4], logits[2, 4] = -np.inf, 25, np.nan  # masked, confident, undefined
    logits[3, [3, 5, 8]], logits[4] = 9, -np.inf  # a tie, and no class at all
    labels, own = np.array([0, 4, 1, 6, 8, -100]), slice(3, 7)
    soft, weight = rng.random((2, 6, 9), np.float32)
    graph, inputs = Graph(), {}

    def given(array):
        inputs[name := f"input {len(inputs)}"] = np.ascontiguousarray(array)
        return graph.input(name, array.shape, array.dtype)

    every = {
        name: OPTIONS[name] for name in ("label_smoothing", "logit_scale", "softcap", "z_loss")
    }
    cases = {"plain": (labels, {}), "scores": (labels, {"scores": True}), "soft": (soft, every)}
    for label, (target, chosen) in cases.items():
        options = chosen | {"total_classes": 9}
        merging = {name: options[name] for name in ("scores", "z_loss") if name in options}

        def shard(part, target=target):
            if target is labels:
                return {"logits": logits[:, part], "target": labels}
            return {"logits": logits[:, part], "target": soft[:, part], "weight": weight[0, part]}

        parts = (slice(0, 3), own, slice(7, 9))
        stats = [oarlock.shard_stats(**shard(p), first_class=p.start, **options) for p in parts]
        values = {name: given(array) for name, array in shard(own).items()}
        options["first_class"] = own.start
        graph.output(f"{label} stats", graph.op("shard_stats", **values, **options))
        gathered = [given(np.concatenate(stats)), *([values["target"]] if target is labels else [])]
        merged, loss = graph.op(
            "merge_shard_stats", *gathered, outputs=["stats", "loss"], **merging
        )
        graph.output(f"{label} merged", merged)
        graph.output(f"{label} loss", loss)
        values |= {"upstream": given(weight[:, 0]), "stats": merged}
        if "scores" in options:
            values["entropy_upstream"] = given(weight[:, 1])
        graph.output(f"{label} gradient", graph.op("shard_backward", **values, **options))
    return graph, inputs
