"""TMA, cp.async and the matrix moves: where each byte lands, and how many are signalled."""

import numpy as np
from handwritten import registers

import warpwright as ww
from calibration.case import Case, dump_shared, fill_shared, noise, words

SIZE = 8192  # of the shared memory that is shown
BARRIER = f"%smem + {SIZE}"
SET_UP = f"@%first mbarrier.init.shared.b64 [{BARRIER}], 1; {fill_shared(SIZE)}"
SIGNALS = "shared::cluster.global.mbarrier::complete_tx::bytes"
FINISH_STORE = "@%first cp.async.bulk.commit_group; @%first cp.async.bulk.wait_group 0;"


def numbered(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.uint16).reshape(shape)


def coordinates(corner):
    return "{" + ", ".join(map(str, reversed(corner))) + "}"


def expecting(count):
    return f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], {count};"


def load(name, shape, box, corner, swizzle=0, offset=0):
    """The wait passes only if the whole box is signalled, fill included."""
    body = f"""{SET_UP} {expecting(2 * np.prod(box))}
        @%first cp.async.bulk.tensor.{len(box)}d.{SIGNALS}
            [%smem + {offset}], [%map0, {coordinates(corner)}], [{BARRIER}];
        WAIT({BARRIER}, 0); {dump_shared(SIZE)}"""
    options = {"maps": [ww.TensorMap("x", box, swizzle)]}
    return Case(
        f"TMA load, {name}", body, lambda: {"x": numbered(*shape), "out": words(SIZE // 4)}, options
    )


def store(name, box, corner, swizzle=0):
    body = f"""{fill_shared(SIZE, source="x")}
        @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
            [%map0, {coordinates(corner)}], [%smem];
        {FINISH_STORE}"""
    return Case(
        f"TMA store, {name}",
        body,
        lambda: {"x": numbered(SIZE // 2), "out": np.zeros((20, 80), np.uint16)},
        {"maps": [ww.TensorMap("out", box, swizzle)]},
    )


def reduce(operation, dtype):
    def tensors():
        count = SIZE // np.dtype(dtype).itemsize
        x, out = ((noise(count, seed) % 2**20).astype(float) / 2**10 - 512 for seed in (0, 1))
        if dtype == "float32":
            x[:64] *= 2.0**-140  # subnormals
            out[:64] *= 2.0**-140
        return {"x": x.astype(dtype), "out": out.astype(dtype).reshape(-1, 32)}

    body = f"""{fill_shared(SIZE, source="x")}
        @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.{operation}.bulk_group
            [%map0, {{0, 0}}], [%smem];
        {FINISH_STORE}"""
    return Case(
        f"TMA reduce, {operation} {dtype}", body, tensors, {"maps": [ww.TensorMap("out", (32, 32))]}
    )


def across_cluster(name, statement, expected, ctas):
    body = f"""{SET_UP} {expecting(expected)} CLUSTER_SYNC();
        xor.b32 %r5, %rank, 1; mapa.shared::cluster.u32 %r6, %smem, %r5;
        {statement}
        WAIT_CLUSTER({BARRIER}, 0); CLUSTER_SYNC(); {dump_shared(SIZE)}"""
    options = {"maps": [ww.TensorMap("x", (8, 64), 128)], "grid": ctas, "cluster": ctas}
    return Case(name, body, lambda: {"x": numbered(64, 64), "out": words(ctas, SIZE // 4)}, options)


def in_one_warp(name, statements):
    body = f"{fill_shared(SIZE, source='x')} {statements} bar.sync 0; {dump_shared(SIZE)}"
    return Case(name, body, lambda: {"x": numbered(SIZE // 2), "out": words(SIZE // 4)})


def cases():
    for swizzle in (0, 32, 64, 128):
        box = (16, max(swizzle, 48 * (swizzle == 0)) // 2)
        yield load(f"swizzle {swizzle}", (40, 200), box, (3, 8), swizzle)
        yield load(
            f"swizzle {swizzle}, off its period", (40, 200), box, (3, 8), swizzle, offset=384
        )
        yield store(f"swizzle {swizzle}", box, (2, 8), swizzle)
    for swizzle, width in [(32, 8), (64, 16), (128, 8), (128, 32), (128, 48)]:
        yield load(
            f"rows of {2 * width} bytes in swizzle {swizzle}",
            (40, 200),
            (16, width),
            (0, 0),
            swizzle,
        )
    yield store("rows of 64 bytes in swizzle 128", (16, 32), (0, 0), 128)
    for corner in [(-3, -8), (30, 176), (50, 0), (0, -64)]:
        yield load(f"filled from {corner}", (40, 200), (16, 64), corner, 128)
    yield load("one dimension, ragged", (203,), (64,), (160,))
    yield load("three dimensions", (5, 6, 32), (3, 4, 16), (3, -1, 8), 32)
    yield load("five dimensions", (3, 3, 4, 5, 16), (2, 2, 2, 3, 8), (2, 0, 1, 3, 8))
    yield store("clipped", (16, 64), (12, 40), 128)
    yield store("wholly outside", (16, 64), (20, 0), 128)
    for dtype in ("float32", "float16", "bfloat16", "int32"):
        yield reduce("add", dtype)
    for operation, dtype in [("min", "int32"), ("max", "bfloat16"), ("xor", "int32")]:
        yield reduce(operation, dtype)

    yield across_cluster(
        "TMA multicast",
        f"""SHARED(%r7, %rank, 1024); shl.b32 %r8, %rank, 3; mov.b16 %h0, 15;
        @%first cp.async.bulk.tensor.2d.{SIGNALS}.multicast::cluster
            [%r7], [%map0, {{0, %r8}}], [{BARRIER}], %h0;""",
        4096,
        ctas=4,
    )
    yield across_cluster(
        "bulk copy to a peer",
        f"""SHARED(%r7, %t, 4); mad.lo.u32 %r8, %rank, 100, %t; st.shared.b32 [%r7], %r8;
        fence.proxy.async; bar.sync 0;
        @%first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
            [%r6 + 512], [%smem], 128, [%r6 + {SIZE}];""",
        128,
        ctas=2,
    )
    yield across_cluster(
        "st.async and red.async",
        f"""mad.lo.u32 %r7, %t, 8, %r6;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32
            [%r7], {{%t, %rank}}, [%r6 + {SIZE}];
        red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32
            [%r6 + 512], %t, [%r6 + {SIZE}];""",
        384,
        ctas=2,
    )
    yield in_one_warp(
        "cp.async, cut short",
        """SHARED(%r5, %t, 32); GLOBAL(%d1, %x, %t, 48); rem.u32 %r6, %t, 17;
        cp.async.cg.shared.global [%r5], [%d1], 16, %r6;
        cp.async.ca.shared.global [%r5 + 16], [%d1], 4, %leader;
        cp.async.wait_all;""",
    )
    for count in (1, 2, 4):
        for transposed in ("", ".trans"):
            form, held = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16", registers(8, count)
            show = "".join(
                f"st.shared.b32 [%r6 + {4096 + 4 * i}], %r{8 + i};" for i in range(count)
            )
            yield in_one_warp(
                f"ldmatrix and stmatrix, x{count}{transposed}",
                f"""SHARED(%r5, %t, 48); SHARED(%r6, %t, 16);
                ldmatrix.{form} {held}, [%r5]; {show} stmatrix.{form} [%r6 + 2048], {held};""",
            )
