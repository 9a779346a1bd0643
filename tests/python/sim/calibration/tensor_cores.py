"""wgmma and mma.sync. Shared memory is full of small integers, so any descriptor gives an exact
product, and only the same addressing gives the same one."""

import numpy as np
from handwritten import registers

from calibration.case import Case, fill_shared, noise, small, words

SIZE = 49152
DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "s8": "int8",
}


def operand_data(element):
    x = small(SIZE // np.dtype(DTYPES[element]).itemsize, DTYPES[element])
    if element == "tf32":  # the hardware must drop these bits, not round them
        x.view(np.uint32)[x != 0] |= (noise(x.size, 1) % 2**13).astype(np.uint32)[x != 0]
    return x


def descriptor(register, start, swizzle, leading, stride, base_offset):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    bits = start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | mode << 62
    return f"shr.u32 %r0, %smem, 4; cvt.u64.u32 %d0, %r0; add.u64 {register}, %d0, {bits:#x};"


def store_registers(first, count):
    stores = (f"st.global.b32 [%d0 + {4 * i}], %r{first + i};" for i in range(count))
    return f"GLOBAL(%d0, %out, %t, {4 * count});" + "".join(stores)


LOAD_FRAGMENTS = """GLOBAL(%d0, %x, %t, 32);
    ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%d0]; ld.global.v2.b32 {%r8, %r9}, [%d0 + 16];"""


def wgmma(
    name,
    element="f16",
    total="f32",
    n=64,
    swizzle=128,
    major="k",
    start=0,
    base_offset=0,
    signs="1, 1",
    a="%d1",
):
    """Two in a row, of which the second accumulates."""
    k = 32 // np.dtype(DTYPES[element]).itemsize
    count = n // (4 if total == "f16" else 2)
    transposes = [int(major == "mn")] * ((1 + (a == "%d1")) * (k == 16))
    tail = "".join(f", {x}" for x in [signs] * (total != "s32") + transposes)
    mma = f"""wgmma.mma_async.sync.aligned.m64n{n}k{k}.{total}.{element}.{element}
        {registers(16, count)}, {a}, %d2"""
    leading, stride = (3072, 1024) if swizzle else (400, 1168)
    body = f"""{fill_shared(SIZE, 128, "x")} {LOAD_FRAGMENTS}
        {descriptor("%d1", start, swizzle, leading, stride, base_offset)}
        {descriptor("%d2", start + 8192, swizzle, leading, stride, base_offset)}
        wgmma.fence.sync.aligned; {mma}, 0{tail}; {mma}, 1{tail};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        {store_registers(16, count)}"""
    return Case(
        f"wgmma, {name}",
        body,
        lambda: {"x": operand_data(element), "out": words(128, count)},
        {"threads": 128},
    )


def mma_sync(element, total, depth_bytes):
    k = depth_bytes // np.dtype(DTYPES[element]).itemsize
    count = 2 if total == "f16" else 4
    mma = f"""mma.sync.aligned.m16n8k{k}.row.col.{total}.{element}.{element}.{total}
        {registers(16, count)},
        {registers(4, depth_bytes // 8)}, {registers(8, depth_bytes // 16)}"""
    body = f"""{LOAD_FRAGMENTS} mov.b32 %r0, 0;
        {mma}, {{{", ".join(["%r0"] * count)}}}; {mma}, {registers(16, count)};
        {store_registers(16, count)}"""
    name = f"mma.sync, k{k} {total} {element}"
    return Case(name, body, lambda: {"x": operand_data(element), "out": words(32, count)})


def cases():
    for swizzle in (0, 32, 64, 128):
        for major in ("k", "mn"):
            yield wgmma(f"{major}-major, swizzle {swizzle}", n=128, swizzle=swizzle, major=major)
    yield wgmma("a step along K", start=96)
    for swizzle in (32, 64, 128):
        yield wgmma(f"swizzle {swizzle} off its period", swizzle=swizzle, start=384)
        yield wgmma(
            f"swizzle {swizzle} with a base offset", swizzle=swizzle, start=384, base_offset=3
        )
    for n in (8, 24, 256):
        yield wgmma(f"N = {n}", n=n)
    for element in ("bf16", "tf32", "e4m3", "e5m2", "s8"):
        total = "s32" if element == "s8" else "f32"
        yield wgmma(element, element, total)
        yield wgmma(f"{element} with A in registers", element, total, a=registers(4, 4))
    yield wgmma("into f16", total="f16")
    yield wgmma("A negated", signs="-1, 1")

    for element, total in [
        ("f16", "f32"),
        ("f16", "f16"),
        ("bf16", "f32"),
        ("tf32", "f32"),
        ("s8", "s32"),
    ]:
        yield mma_sync(element, total, 16)
        yield mma_sync(element, total, 32)
    yield mma_sync("e4m3", "f32", 32)
