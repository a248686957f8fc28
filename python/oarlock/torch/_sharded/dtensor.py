"""Takes DTensors apart into a group and local tensors, and puts results together again."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from oarlock._errors import ArgumentError, ArgumentTypeError


class Placement:
    """Where a call's classes lie, going by the tensor that has them on dimension `dim`.

    If that is a plain tensor, the caller's group holds the shards and all tensors are local.
    """

    def __init__(self, op: str, name: str, tensor: object, dim: int, group: object) -> None:
        self._op, self._name, self._dim = op, name, dim
        self._model = tensor if isinstance(tensor, DTensor) else None
        if self._model is None:
            if not isinstance(group, dist.ProcessGroup):
                raise ArgumentTypeError(
                    f"{op}: group: expected a ProcessGroup that this rank is in, got "
                    f"{type(group).__name__}"
                )
            self.group = group
            return
        if group is not None:
            raise ArgumentError(
                f"{op}: group: expected None, since {name} is a DTensor and its mesh has the "
                f"ranks, got {type(group).__name__}"
            )
        placements = self._model.placements
        split = [i for i, placement in enumerate(placements) if not placement.is_replicate()]
        if len(split) != 1 or placements[split[0]] != Shard(dim):
            raise ArgumentError(
                f"{op}: {name}: expected Shard(dim={dim}) on one dimension of the mesh and "
                f"Replicate() on any other, got {placements}"
            )
        self._mesh_dim = split[0]
        self.group = self._model.device_mesh.get_group(split[0])

    def whole(self, tensor: Any) -> Any:
        """For an argument that every rank needs in full."""
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def shard(self, name: str, tensor: Any, dim: int | None = None) -> Any:
        """For an argument with the classes on `dim`."""
        if tensor is None:
            return None
        if isinstance(tensor, DTensor) != (self._model is not None):
            kind = "plain tensor" if self._model is None else "DTensor"
            raise ArgumentTypeError(
                f"{self._op}: {name}: expected a {kind}, as {self._name} is, got "
                f"{type(tensor).__name__}"
            )
        if self._model is None:
            return tensor
        placements = list(self._model.placements)
        placements[self._mesh_dim] = Shard(self._dim if dim is None else dim)
        return tensor.redistribute(self._model.device_mesh, placements).to_local()

    def target(self, tensor: Any, dim: int) -> Any:
        soft = isinstance(tensor, Tensor) and tensor.is_floating_point()
        return self.shard("target", tensor, dim) if soft else self.whole(tensor)

    def replicated(self, result: Tensor) -> Tensor:
        if self._model is None:
            return result
        mesh = self._model.device_mesh
        return DTensor.from_local(result, mesh, [Replicate()] * mesh.ndim)

    def sharded(self, result: Tensor) -> Tensor:
        """For a result that is shaped as the tensor with the classes."""
        if (model := self._model) is None:
            return result
        return DTensor.from_local(
            result, model.device_mesh, model.placements, shape=model.shape, stride=model.stride()
        )
