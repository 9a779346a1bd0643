"""mma.sync, wgmma and tcgen05. Descriptors and fragments are spelled out as the manual has them."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from exercising import BLACKWELL, exercises
from numpy.testing import assert_array_equal

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cluster, synchronise_cta

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
}
FP8_PAIRS = ["e4m3.e4m3", "e4m3.e5m2", "e5m2.e4m3", "e5m2.e5m2"]
WORDS = 8  # of 32 bits, in the depth of any one MMA
N = 32


def operand(rows, name, seed):
    """Small integers, whose products are exact; and the same as (rows, WORDS) words."""
    dtype = np.dtype(DTYPES[name])
    values = np.random.default_rng(seed).integers(-4, 5, (rows, 4 * WORDS // dtype.itemsize))
    values = values % 256 if name == "u8" else values
    return values, values.astype(np.float32).astype(dtype).view(np.uint32)


@T.inline
def described(words, thread, version):
    """Stages (rows, WORDS) words K-major and unswizzled, and gives their descriptor."""
    rows: T.let = words.shape[-2]
    tile = T.alloc_shared((2, rows, 4), "uint32")
    if thread < rows:
        for k in T.unroll(WORDS):
            tile[k // 4, thread, k % 4] = words[thread, k]
    T.ptx.fence.proxy_async("shared::cta")
    start = T.uint64(T.reinterpret("uint32", tile.data) % 2**18 // 16)
    return start | T.uint64(rows << 16 | 8 << 32 | version << 46)


@T.inline
def a_fragment(A, thread):
    a = T.alloc_local(4, "uint32")
    for r in T.unroll(4):
        a[r] = A[thread // 32 * 16 + thread % 32 // 4 + r % 2 * 8, r // 2 * 4 + thread % 4]
    return a


@T.inline
def store_fragment(D, d, thread):
    for j in T.unroll(d.shape[0]):
        row = thread // 32 * 16 + thread % 32 // 4 + j // 2 % 2 * 8
        D[row, j // 4 * 8 + thread % 4 * 2 + j % 2] = d[j]


@T.jit
def warp_product(
    A: T.Buffer((16, WORDS), "uint32"),
    B: T.Buffer((8, WORDS), "uint32"),
    D: T.Buffer((16, 8)),
    k: T.constexpr,
    types: T.constexpr,
):
    T.device_entry()
    lane = T.thread_id([32])
    b = T.alloc_local(2, "uint32")
    d = T.alloc_local(4, "int32" if "8" in types else "float32")
    for r in T.unroll(2):
        b[r] = B[lane // 4, r * 4 + lane % 4]
    T.tile.fill(d, 3)
    getattr(T.ptx.mma, f"m16n8k{k}")(d, a_fragment(A, lane), b, types)
    store_fragment(D, d, lane)


DEPTHS = {8: ["tf32"], 16: ["f16", "bf16"], 32: ["s8.s8", "s8.u8", "u8.s8", "u8.u8", *FP8_PAIRS]}


@exercises(warp_product, cases=[{"k": k, "types": t} for k, types in DEPTHS.items() for t in types])
def test_mma_adds_the_product_of_a_warps_fragments(kernel):
    names = kernel.types.split(".")
    (a, a_words), (b, b_words) = operand(16, names[0], 0), operand(8, names[-1], 1)
    for *_, d in kernel.results(a_words, b_words, np.zeros((16, 8), np.float32)):
        assert_array_equal(d, a @ b.T + 3)


@T.jit
def scaled_warp_product(
    A: T.Buffer((16, WORDS), "uint32"),
    B: T.Buffer((8, WORDS), "uint32"),
    scales: T.Buffer((24,), "uint32"),
    D: T.Buffer((16, 8)),
    types: T.constexpr,
    byte: T.constexpr,
):
    T.device_entry()
    lane = T.thread_id([32])
    b, d = T.alloc_local(2, "uint32"), T.alloc_local(4)
    for r in T.unroll(2):
        b[r] = B[lane // 4, r * 4 + lane % 4]
    T.tile.fill(d, 3)
    of_a = scales[lane // 4 + lane % 4 * 8] if lane % 4 < 2 else 0
    of_b = scales[16 + lane // 4] if lane % 4 == 0 else 0
    T.ptx.mma.block_scale(d, a_fragment(A, lane), b, of_a, of_b, types, byte)
    store_fragment(D, d, lane)


MIXED_PAIRS = ["e4m3.e2m1", "e5m2.e2m1", "e2m1.e4m3", "e2m1.e5m2"]
FIRST_BYTES = {"mxfp4": 2, "nvfp4": 0} | {x: i % 4 for i, x in enumerate(FP8_PAIRS + MIXED_PAIRS)}


@exercises(
    scaled_warp_product, "sm_120a", [{"types": t, "byte": b} for t, b in FIRST_BYTES.items()]
)
def test_a_block_scaled_mma_scales_each_block_of_each_row(kernel):
    random = np.random.default_rng(0)
    count = {"mxfp4": 2, "nvfp4": 4}.get(kernel.types, 1)

    def side(rows, name):
        if name in DTYPES:
            return operand(rows, name, rows)
        codes = random.integers(16, size=(rows, 64 if count > 1 else 32), dtype="uint8")
        packed = codes[:, ::2] | codes[:, 1::2] << 4 if count > 1 else codes << 2
        return codes.view(ml_dtypes.float4_e2m1fn).astype(float), packed.view("uint32")

    names = kernel.types.split(".")
    (a, a_words), (b, b_words) = side(16, names[0]), side(8, names[-1])
    scales = 2.0 ** random.integers(-2, 3, (24, 4))
    codes = scales.astype(DTYPES["e4m3"] if count == 4 else ml_dtypes.float8_e8m0fnu)
    each = scales[:, kernel.byte : kernel.byte + count].repeat(a.shape[1] // count, 1)
    tensors = a_words, b_words, codes.view("uint32")[:, 0], np.zeros((16, 8), np.float32)
    for *_, d in kernel.results(*tensors):
        assert_array_equal(d, (a * each[:16]) @ (b * each[16:]).T + 3)


@T.jit
def warpgroup_product(
    A: T.Buffer((64, WORDS), "uint32"),
    B: T.Buffer((N, WORDS), "uint32"),
    D: T.Buffer((64, N)),
    types: T.constexpr,
    a_in: T.constexpr,
):
    T.device_entry()
    thread = T.thread_id([128])
    a = described(A, thread, 0) if a_in == "shared" else a_fragment(A, thread)
    b = described(B, thread, 0)
    flags = ("trans_a", "trans_b") if a_in == "shared" else ("trans_b",)
    majors = T.meta_var(dict.fromkeys(flags, 0) if "f16" in types else {})
    d = T.alloc_local(N // 2)
    T.tile.fill(d, 0.5)
    T.cuda.cta_sync()
    T.ptx.wgmma.fence()
    for accum in T.static([False, True]):
        T.ptx.wgmma.mma_async(d, a, b, accum, N, types, **majors)
    T.ptx.wgmma.commit_group()
    T.ptx.wgmma.wait_group(0)
    store_fragment(D, d, thread)


@exercises(
    warpgroup_product,
    types=["f16.f16", "bf16.bf16", "tf32.tf32", *FP8_PAIRS],
    a_in=["shared", "registers"],
)
def test_wgmma_replaces_its_accumulator_and_then_adds_to_it(kernel):
    a_type, b_type = kernel.types.split(".")
    (a, a_words), (b, b_words) = operand(64, a_type, 0), operand(N, b_type, 1)
    for *_, d in kernel.results(a_words, b_words, np.zeros((64, N), np.float32)):
        assert_array_equal(d, 2 * a @ b.T)


# The kind of MMA, and the type's number in the instruction descriptor.
KINDS = {"bf16": ("f16", 1), "tf32": ("tf32", 2), "e5m2": ("f8f6f4", 1)}
# In every byte of a block-scaled MMA's scales: 2 for A, and 4 for B, as e8m0.
SCALE_CELLS = 0x80808080, 0x81818181


@T.jit
def tensor_memory_product(
    A: T.Buffer((ctas, 128, WORDS), "uint32"),
    B: T.Buffer((ctas, N // ctas, WORDS), "uint32"),
    D: T.Buffer((ctas, 128, N)),
    type: T.constexpr,
    a_in: T.constexpr,
    ctas: T.constexpr,
    scaled_kind: T.constexpr = None,
):
    T.device_entry()
    T.cluster_id([1])
    rank, thread = T.cta_id_in_cluster([ctas]), T.thread_id([128])
    kind, code = T.meta_var(KINDS[type])
    types: T.let = 1 << 4 if scaled_kind is None else 1 << 23
    idesc: T.let = types | code << 7 | code << 10 | N >> 3 << 17 | 128 * ctas >> 4 << 24
    base = T.alloc_shared(1, "uint32")
    bar = T.alloc_shared(1, "uint64")
    if thread == 0:
        T.ptx.mbarrier.init(bar.data, 1)
    if ctas == 2:
        T.cuda.cluster_sync()
    if thread < 32:
        T.ptx.tcgen05.alloc(base.data, 2 * N, ctas)
        T.ptx.tcgen05.relinquish_alloc_permit(ctas)
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()

    own_lanes = base[0] + (thread // 32 * 32 << 16)
    b = described(B[rank], thread, 1)
    mma, scales = T.ptx.tcgen05.mma, ()
    if scaled_kind is not None:
        mma, scales = mma.block_scale, (base[0] + N + WORDS, base[0] + N + WORDS + 4)
        kind = scaled_kind
        cells = T.alloc_local(8, "uint32")
        for i in T.static(range(8)):
            cells[i] = SCALE_CELLS[i // 4]
        T.ptx.tcgen05.st(own_lanes + N + WORDS, cells, "32x32b", 8)
        T.ptx.tcgen05.wait.st()
    if a_in == "shared":
        a = described(A[rank], thread, 1)
    else:
        mma, a = mma.tmem_a, base[0] + N
        row = T.alloc_local(WORDS, "uint32")
        T.tile.copy(row, A[rank, thread])
        T.ptx.tcgen05.st(own_lanes + N, row, "32x32b", WORDS)
        T.ptx.tcgen05.wait.st()
    synchronise_cluster()
    if rank == 0 and thread == 0:
        for accum in T.static([False, True]):
            mma(base[0], a, b, idesc, *scales, accum, kind, ctas)
        T.ptx.tcgen05.commit(bar.data, ctas, 0b11 if ctas == 2 else None)
    T.ptx.mbarrier.try_wait(bar.data, 0, scope="cluster")
    T.ptx.tcgen05.fence.after_thread_sync()

    d = T.alloc_local(N)
    T.ptx.tcgen05.ld(d, own_lanes, "32x32b", N)
    T.ptx.tcgen05.wait.ld()
    T.tile.copy(D[rank, thread], d)
    synchronise_cluster()
    if thread < 32:
        T.ptx.tcgen05.dealloc(base[0], 2 * N, ctas)


@exercises(tensor_memory_product, BLACKWELL, type=KINDS, a_in=["shared", "tmem"], ctas=[1, 2])
def test_tcgen05_mma_replaces_its_accumulator_and_then_adds_to_it(kernel):
    rows = 128 * kernel.ctas
    (a, a_words), (b, b_words) = operand(rows, kernel.type, 0), operand(N, kernel.type, 1)
    halves = [words.reshape(kernel.ctas, -1, WORDS) for words in (a_words, b_words)]
    for *_, d in kernel.results(*halves, np.zeros((kernel.ctas, 128, N), np.float32)):
        assert_array_equal(d.reshape(rows, N), 2 * a @ b.T)


@exercises(
    tensor_memory_product,
    BLACKWELL,
    cases=[
        {"scaled_kind": kind, "ctas": ctas}
        for kind, ctas in (("mxf8f6f4", 1), ("mxf4", 2), ("mxf4nvf4", 1))
    ],
    type=["e5m2"],  # whose number is also that of packed fp4
    a_in=["shared", "tmem"],
)
def test_a_block_scaled_mma_scales_both_operands(kernel):
    rows = 128 * kernel.ctas
    (a, a_words), (b, b_words) = operand(rows, "e5m2", 0), operand(N, "e5m2", 1)
    if kernel.scaled_kind != "mxf8f6f4":
        pairs = (words.view(np.uint8) for words in (a_words, b_words))
        nibbles = (np.hstack([each & 0xF, each >> 4]) for each in pairs)
        a, b = (each.view(ml_dtypes.float4_e2m1fn).astype(float) for each in nibbles)
    halves = [words.reshape(kernel.ctas, -1, WORDS) for words in (a_words, b_words)]
    for *_, d in kernel.results(*halves, np.zeros((kernel.ctas, 128, N), np.float32)):
        assert_array_equal(d.reshape(rows, N), 2 * (2 * a) @ (4 * b).T)


@T.jit
def weight_stationary_product(
    A: T.Buffer((64, WORDS), "uint32"),
    B: T.Buffer((64, WORDS), "uint32"),
    D: T.Buffer((64, 2, 32)),
    type: T.constexpr,
    a_in: T.constexpr,
):
    """Each half of the lanes has all of A, and half of the product's columns."""
    T.device_entry()
    thread = T.thread_id([128])
    kind, code = T.meta_var(KINDS[type])
    idesc: T.let = 1 << 4 | code << 7 | code << 10 | 64 >> 3 << 17 | 64 >> 4 << 24
    base, bar = T.alloc_shared(1, "uint32"), T.alloc_shared(1, "uint64")
    if thread == 0:
        T.ptx.mbarrier.init(bar.data, 1)
    if thread < 32:
        T.ptx.tcgen05.alloc(base.data, 64)
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    own_lanes = base[0] + (thread // 32 * 32 << 16)
    b = described(B, thread, 1)
    if a_in == "shared":
        mma, a = T.ptx.tcgen05.mma.ws, described(A, thread, 1)
    else:
        mma, a = T.ptx.tcgen05.mma.ws.tmem_a, base[0] + 32
        row = T.alloc_local(WORDS, "uint32")
        T.tile.copy(row, A[thread % 64])
        T.ptx.tcgen05.st(own_lanes + 32, row, "32x32b", WORDS)
        T.ptx.tcgen05.wait.st()
    synchronise_cta()
    if thread == 0:
        for accum in T.static([False, True]):
            mma(base[0], a, b, idesc, accum, kind)
        T.ptx.tcgen05.commit(bar.data)
    T.ptx.mbarrier.try_wait(bar.data, 0)
    T.ptx.tcgen05.fence.after_thread_sync()

    d = T.alloc_local(32)
    T.ptx.tcgen05.ld(d, own_lanes, "32x32b", 32)
    T.ptx.tcgen05.wait.ld()
    T.tile.copy(D[thread % 64, thread // 64], d)
    synchronise_cta()
    if thread < 32:
        T.ptx.tcgen05.dealloc(base[0], 64)


@exercises(weight_stationary_product, BLACKWELL, type=KINDS, a_in=["shared", "tmem"])
def test_a_weight_stationary_mma_folds_its_columns_over_the_lanes(kernel):
    (a, a_words), (b, b_words) = operand(64, kernel.type, 0), operand(64, kernel.type, 1)
    for *_, d in kernel.results(a_words, b_words, np.zeros((64, 2, 32), np.float32)):
        assert_array_equal(d.reshape(64, 64), 2 * a @ b.T)


REGISTERS = 8

# The registers in one repeat, and the lane and column of thread t's register r.
SHAPES = {
    "32x32b": (1, lambda t, r: (t, r)),
    "16x64b": (1, lambda t, r: (t // 4 + t % 2 * 8, 2 * r + t // 2 % 2)),
    "16x128b": (2, lambda t, r: (t // 4 + r % 2 * 8, r // 2 * 4 + t % 4)),
    "16x256b": (4, lambda t, r: (t // 4 + r // 2 % 2 * 8, r // 4 * 8 + t % 4 * 2 + r % 2)),
}


@T.jit
def exchange_with_tmem(
    cells: T.Buffer((32, 32), "int32"),
    held: T.Buffer((32, REGISTERS), "int32"),
    shape: T.constexpr,
):
    """Tensor memory starts and ends as `cells`; between, `held` is swapped with a part of it."""
    T.device_entry()
    lane = T.thread_id([32])
    repeats: T.let = REGISTERS // SHAPES[shape][0]
    base = T.alloc_shared(1, "uint32")
    T.ptx.tcgen05.alloc(base.data, 32)
    synchronise_cta()
    row = T.alloc_local(32, "int32")
    old, new = T.alloc_local(REGISTERS, "int32"), T.alloc_local(REGISTERS, "int32")
    T.tile.copy(row, cells[lane])
    T.tile.copy(new, held[lane])
    T.ptx.tcgen05.st(base[0], row, "32x32b", 32)
    T.ptx.tcgen05.wait.st()
    T.ptx.tcgen05.ld(old, base[0], shape, repeats)
    T.ptx.tcgen05.wait.ld()
    T.ptx.tcgen05.st(base[0], new, shape, repeats)
    T.ptx.tcgen05.wait.st()
    T.ptx.tcgen05.ld(row, base[0], "32x32b", 32)
    T.ptx.tcgen05.wait.ld()
    T.tile.copy(cells[lane], row)
    T.tile.copy(held[lane], old)
    T.ptx.tcgen05.dealloc(base[0], 32)


@exercises(exchange_with_tmem, BLACKWELL, shape=SHAPES)
def test_each_shape_gives_a_register_its_own_cell_of_tensor_memory(kernel):
    cells = np.arange(32 * 32, dtype=np.int32).reshape(32, 32)
    held = -1 - cells[:, :REGISTERS]
    places = SHAPES[kernel.shape][1](*np.indices(held.shape))
    expected = cells.copy()
    expected[places] = held
    for cells_after, held_after in kernel.results(cells, held):
        assert_array_equal(held_after, cells[places])
        assert_array_equal(cells_after, expected)
