"""A product and the sum that takes it are rounded apart, even where ptxas would fuse them."""

import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


@pytest.mark.parametrize(
    "order", ["add", "sub", "sub from", "sum", "rounded product", "rounded sum"]
)
def test_packed_products_are_not_fused(order):
    @T.prim_func
    def kernel(x: T.Buffer((32, 3, 4))):
        T.device_entry()
        me, own = T.thread_id([32]), T.alloc_local((3, 4))
        Tx.copy(own, x[me])
        Tx.mul(own[0], own[0], own[1], **{"rounding_mode": "rn"} if "product" in order else {})
        if "rounded" in order:
            Tx.add(own[2], own[0], own[2], **{"rounding_mode": "rn"} if "sum" in order else {})
        elif order == "sum":
            Tx.sum(own[2, 0:1], own[0])
        elif order == "sub from":
            Tx.sub(own[2], own[2], own[0])
        else:
            getattr(Tx, order)(own[2], own[0], own[2])
        Tx.copy(x[me, 2], own[2])

    sass = ww.compile(kernel, "sm_100a").sass
    assert "FMUL" in sass
    assert "FFMA" not in sass
