"""PyTorch's names for the ops' arguments."""

from oarlock._core import ops

_LABELS = {"x": "input", "logits": "input", "axis": "dim", "keepdims": "keepdim"}
# For each op, a copy whose errors have those names.
RELABELLED = {op: op.relabelled(name, _LABELS) for name, op in ops.items()}
RELABELLED[ops["sample"]] = ops["sample"].relabelled("sample", {"axis": "dim"})
RELABELLED[ops["ctc_loss_with_logits"]] = ops["ctc_loss_with_logits"]
