"""What autograd can save, and when a saved tensor is ours to change."""

from torch import Tensor
from torch._C._autograd import _get_current_graph_task_keep_graph, _top_saved_tensors_default_hooks

from oarlock import _few_tokens
from oarlock.torch._direct import Tensors


def saveable(tensors: Tensors) -> Tensors:
    """Copy the tensors from inference mode, which autograd refuses: it cannot see them change."""
    for tensor in tensors:
        if tensor is not None and tensor.is_inference():
            return tuple([t.clone() if t is not None and t.is_inference() else t for t in tensors])
    return tensors


def saveable_weight(weight: Tensor) -> Tensor:
    """For a teacher's weight from inference mode, beside early gradients.

    A copy would be as large as a gradient, and the weight is read again only if those cannot be
    scaled. So a large one is saved as an ordinary tensor on the same memory.
    """
    if weight.nbytes < _few_tokens.LEAST_BYTES:
        return weight.clone()
    layout = (weight.storage_offset(), weight.shape, weight.stride())
    return weight.new_empty(0).set_(weight.untyped_storage(), *layout)


def active_hooks() -> str | None:
    """In a forward pass, return the module of the saved-tensor hooks that are on, if any are."""
    hooks = _top_saved_tensors_default_hooks(True)
    return None if hooks is None else str(getattr(hooks[0], "__module__", ""))


def is_owned(unpacked: Tensors, hooks: str | None) -> bool:
    """In a backward pass, tell whether these saved tensors may be changed or handed on.

    They may if no later pass needs them, and no hook can have kept or shared them. `hooks` is what
    `active_hooks` gave when they were saved.
    """
    if _get_current_graph_task_keep_graph():
        return False
    if hooks is not None:  # checkpointing makes them anew for this pass
        return hooks == "torch.utils.checkpoint"
    # A hook can also be put on one tensor later. Autograd then does not hold what it unpacks.
    for tensor in unpacked:  # noqa: SIM110 (a generator would show in a small call)
        if tensor is not None and tensor._use_count() == 1:
            return False
    return True
