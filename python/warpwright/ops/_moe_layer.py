"""The five launches of an expert layer, and the memory between them."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from warpwright._base.devices import Gpu
from warpwright._jit.compile import compile
from warpwright._launch.compiled import CompiledKernel
from warpwright.kernels.moe.combining import combine
from warpwright.kernels.moe.routing import VECTOR, dispatch, route
from warpwright.kernels.moe.swiglu import swiglu
from warpwright.ops import _arrays
from warpwright.ops._grouped_matmul import grouped_kernel
from warpwright.ops._grouped_tiling import Groups, choose_tiling


class Routing(NamedTuple):
    top_k: int
    renormalize: bool
    held: range


def whole_vectors(columns: int) -> int:
    return int(columns + -columns % VECTOR)


class Layer:
    """For arrays of these shapes and dtypes, which its kernels can take as they are.

    The rows of `x` and of the result are padded to whole vectors.
    """

    def __init__(
        self,
        x: Any,
        scores: Any,
        gate: Any,
        majors: tuple[str, str],
        routing: Routing,
        target: str,
        gpu: Gpu | None,
    ) -> None:
        (tokens, experts), (held, self._intermediate, self._hidden) = scores.shape, gate.shape
        self._routing = routing
        self._runs = min(tokens, _arrays.sm_count(gpu))

        dtype, top_k = _arrays.dtype_of(x), routing.top_k
        capacity = max(1 << (experts - 1).bit_length(), 32)
        self._route, self._dispatch, self._combine = _token_kernels(
            target, dtype, _arrays.dtype_of(scores), top_k, routing.renormalize, capacity
        )
        likely_rows = -(-tokens * top_k * held // experts)
        into = Groups(likely_rows, held, self._hidden, self._intermediate, dtype, parts=2)
        self._swiglu = _swiglu_kernel(target, choose_tiling(into, target, gpu), dtype, majors[0])
        back = Groups(likely_rows, held, self._intermediate, self._hidden, dtype)
        tiling = choose_tiling(back, target, gpu)
        self._down = grouped_kernel(target, tiling, (dtype, dtype), majors[1], clears_rest=False)

    def __call__(self, x: Any, scores: Any, gate: Any, up: Any, down: Any, out: Any) -> Any:
        (tokens, width), (top_k, _, held) = x.shape, self._routing
        places = _arrays.empty((tokens, top_k), x, "int32")
        weights = _arrays.empty((tokens, top_k), x, "float32")
        counts = _arrays.empty((self._runs, len(held)), x, "int32")
        self._route(scores, places, weights, counts, held.start)

        row_count = tokens * min(top_k, len(held))
        rows, ends = _arrays.empty((row_count, width), x), _arrays.empty((len(held),), x, "int32")
        self._dispatch(x, places, counts, rows, ends)

        activations = _arrays.empty((row_count, whole_vectors(self._intermediate)), x)
        activations, unpadded = _cut(activations, self._intermediate), _cut(rows, self._hidden)
        self._swiglu(unpadded, gate, up, ends, activations)
        self._down(activations, down, ends, unpadded)  # the tokens' copies have served
        del activations

        out = _arrays.empty((tokens, width), x) if out is None else out
        self._combine(rows, places, weights, out)
        return out


def _cut(matrix: Any, columns: int) -> Any:
    return matrix if matrix.shape[1] == columns else matrix[:, :columns]


@cache
def _token_kernels(
    target: str, dtype: str, scores_dtype: str, top_k: int, renormalize: bool, capacity: int
) -> list[CompiledKernel]:
    kernels = (
        route.specialize(
            dtype=scores_dtype, top_k=top_k, renormalize=renormalize, capacity=capacity
        ),
        dispatch.specialize(dtype=dtype, top_k=top_k, capacity=capacity),
        combine.specialize(dtype=dtype, top_k=top_k),
    )
    return [compile(kernel, target) for kernel in kernels]


@cache
def _swiglu_kernel(target: str, tiling: Any, dtype: str, major: str) -> CompiledKernel:
    return compile(swiglu.specialize(tiling=tiling, dtype=dtype, major=major), target)
