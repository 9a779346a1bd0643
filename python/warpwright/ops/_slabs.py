"""The two launches and the workspace of a product whose K is cut into slabs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright.kernels.gemm.hopper_slabs import LOADS, VECTOR, add_up
from warpwright.ops import _arrays
from warpwright.ops._specialized import Launcher, Specialized, View


class InSlabs:
    """Stands in for a GEMM, for results of the shape and dtype of `out`."""

    def __init__(self, gemm: Specialized, slabs: int, out: Any, target: str) -> None:
        rows, columns = out.shape
        self._workspace = slabs, rows, columns + -columns % VECTOR
        self._gemm = gemm
        lanes = 1 if slabs <= 2 * LOADS else 8
        self._add_up = Specialized(add_up, target, {"dtype": _arrays.dtype_of(out), "lanes": lanes})

    def __call__(self, a: Any, b: Any, out: Any) -> None:
        products = _arrays.empty(self._workspace, a, "float32")
        self._gemm(a, b, products)
        self._add_up(out, products)

    def launcher(self, views: Sequence[View]) -> Launcher:
        multiply, add = self._gemm.launcher(views[:2]), self._add_up.launcher(views[2:])

        def launch(a: Any, b: Any, out: Any) -> bool:
            products = _arrays.empty(self._workspace, a, "float32")
            return multiply(a, b, products) and add(out, products)

        return launch
