"""The experts' gate and up projections, as one grouped GEMM whose epilogue joins them."""

from __future__ import annotations

import math

from warpwright import lang as T
from warpwright.kernels.common.operands import operand
from warpwright.kernels.gemm.grouped import GroupedProduct, matrices, padded_result


@T.inline
def _silu_times(at, gate, up):
    # Approximations suffice: their error is a thousandth of what rounding to 16 bits adds.
    gates, ups = gate.local(), up.local()
    for i in T.unroll(gates.shape[0]):
        gates[i] *= T.ptx.rcp(1 + T.ptx.exp2(gates[i] * -math.log2(math.e))) * ups[i]
    return gate


@T.jit
def swiglu(
    rows: operand("M", dtype, "K"),
    gate: matrices("gate", dtype, major),
    up: matrices("up", dtype, major),
    ends: T.Buffer(("groups",), "int32"),
    hidden: padded_result(dtype),
    tiling: T.constexpr,
    dtype: T.constexpr = "bfloat16",
    major: T.constexpr = "K",
) -> None:
    """hidden = silu(rows @ gate[group].T) * (rows @ up[group].T), for the rows of each group."""
    product = GroupedProduct(rows, [gate, up], major, ends, hidden, _silu_times, clears_rest=False)
    tiling.multiply(product)
