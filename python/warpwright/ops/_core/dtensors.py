"""Runs an op on DTensors: each rank makes a call on its own slices. Dynamo traces this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from warpwright.ops._core import torch_operators
from warpwright.ops._core.declaration import Cut, Declaration


def call(op: Declaration, given: dict[str, Any]) -> list[Any]:
    spread = {name: x for name, x in given.items() if isinstance(x, DTensor)}
    mesh = next(iter(spread.values())).device_mesh

    def outline(name: str, x: Any) -> Any:
        if x.ndim > 0 and not (isinstance(x, DTensor) and x.device_mesh == mesh):
            raise op.error(f"{name} must be a DTensor, on the same mesh as the others")
        return torch.empty(x.shape, dtype=x.dtype, device="meta")

    outlines = {name: _each_tensor(outline, name, x) for name, x in given.items()}
    wholes = torch_operators.call(op, outlines)  # which checks the call
    has_function = any(given[name] is not None for name in op.functions)
    cuts = _cheapest(spread, mesh, [] if has_function else op.cuts(given))

    def local(name: str, x: Any) -> Any:
        if not isinstance(x, DTensor):
            return x
        wanted = [_placement(cut, name) for cut in cuts]
        # Each rank has only its part of the gradient of what all of them read.
        grads = [
            Partial() if cut and name not in cut.arguments else _placement(cut, name)
            for cut in cuts
        ]
        return x.redistribute(mesh, wanted).to_local(grad_placements=grads)

    own = {name: _each_tensor(local, name, x) for name, x in given.items()}
    for dimension, cut in enumerate(cuts):
        if cut and cut.range_as:  # as torch.chunk cuts it
            name, axis = next(iter(cut.arguments.items()))
            whole = (
                range(given[name].shape[axis]) if own[cut.range_as] is None else own[cut.range_as]
            )
            size = -(-len(whole) // mesh.size(dimension))
            first = min(whole.start + size * mesh.get_local_rank(dimension), whole.stop)
            own[cut.range_as] = range(first, min(first + size, whole.stop))

    results = []
    for i, (part, whole) in enumerate(zip(torch_operators.call(op, own), wholes, strict=True)):
        placements = [
            Replicate()
            if not cut
            else Partial()
            if cut.results[i] is None
            else Shard(cut.results[i])
            for cut in cuts
        ]
        results.append(
            DTensor.from_local(part, mesh, placements, shape=whole.shape, stride=whole.stride())
        )
    return results


def _cheapest(spread: dict[str, Any], mesh: Any, cuts: Sequence[Cut]) -> list[Cut | None]:
    """For each dimension of the mesh, the Cut that moves the fewest bytes, or None for no cut."""
    chosen: list[Cut | None] = []
    for dimension in range(mesh.ndim):
        best, least = None, None
        for cut in [None, *cuts]:
            slices = mesh.size(dimension)
            for earlier, each in enumerate(chosen):
                slices *= mesh.size(earlier) if each is cut else 1
            moved = 0
            for name, x in spread.items():
                now = x.placements[dimension]
                if now != _placement(cut, name):  # slicing what is replicated moves nothing
                    moved += 1 if now.is_replicate() else 1 + 64 * x.numel() * x.element_size()
            if not (cut and cut.groups % slices) and (least is None or moved < least):
                best, least = cut, moved
        chosen.append(best)
    return chosen


def _placement(cut: Cut | None, name: str) -> Any:
    return Shard(cut.arguments[name]) if cut and name in cut.arguments else Replicate()


def _each_tensor(change: Callable[[str, Any], Any], name: str, x: Any) -> Any:
    if isinstance(x, (tuple, list)):
        return tuple([_each_tensor(change, name, each) for each in x])
    return change(name, x) if isinstance(x, torch.Tensor) else x
