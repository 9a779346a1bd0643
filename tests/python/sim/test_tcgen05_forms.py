"""The forms of tcgen05 that no other compiler in these tests emits, as the manual has them."""

import numpy as np
import pytest
from handwritten import kernel, registers
from samples import assert_no, quantized, small_integers

import warpwright as ww

LANE = np.arange(128)
B_OFFSET = 8192


def run(instruction, a, b=None, *, group=1, before=None, target="sm_100a", after_load=""):
    """Each CTA has its rows of `a` and `b` in shared memory, described by %d1 and %d2. Columns 0 to
    31 of its tensor memory, at %r7, start as `before` and are returned from %r32 and on."""
    before = np.zeros((128 * group, 32), np.uint32) if before is None else before
    shared = np.zeros((group, 2 * B_OFFSET), np.uint8)
    for offset, operand in [(0, a), (B_OFFSET, b)]:
        if operand is not None:  # unswizzled: blocks of 8 rows by 16 bytes, with room for 64
            rows = operand.view(np.uint8)
            rows = np.pad(rows, [(0, 0), (0, 64 - rows.shape[1])])
            blocks = rows.reshape(group, -1, 8, 4, 16).swapaxes(2, 3)
            shared[:, offset : offset + blocks[0].size] = blocks.reshape(group, -1)

    in_group = f"cta_group::{group}"
    sync = "tcgen05.fence::before_thread_sync; CLUSTER_SYNC(); tcgen05.fence::after_thread_sync;"
    cells, barrier = registers(32, 32), f"%smem + {2 * B_OFFSET}"
    fours = [(16 * i, registers(32 + 4 * i, 4)) for i in range(8)]
    body = f"""
        mad.lo.u32 %r0, %cta, 128, %t; GLOBAL(%d0, %x, %r0, 128); SHARED(%r1, %t, 128);
        {"".join(f"ld.global.v4.b32 {r}, [%d0 + {i}];" for i, r in fours)}
        {"".join(f"st.shared.v4.b32 [%r1 + {i}], {r};" for i, r in fours)}
        fence.proxy.async; @%first mbarrier.init.shared.b64 [{barrier}], 1;
        {sync}
        setp.eq.u32 %p0, %warp, 0;
        @%p0 tcgen05.alloc.{in_group}.sync.aligned.shared::cta.b32 [{barrier} + 8], 32;
        bar.sync 0; ld.shared.b32 %r7, [{barrier} + 8]; mad.lo.u32 %r8, %warp, 0x200000, %r7;
        GLOBAL(%d0, %y, %r0, 128);
        {"".join(f"ld.global.v4.b32 {r}, [%d0 + {i}];" for i, r in fours)}
        tcgen05.st.sync.aligned.32x32b.x32.b32 [%r8], {cells}; tcgen05.wait::st.sync.aligned;
        {sync}
        bfe.u32 %r1, %smem, 4, 14; cvt.u64.u32 %d1, %r1; or.b64 %d1, %d1, 0x402000080000;
        add.u64 %d2, %d1, {B_OFFSET >> 4}; mov.b16 %h0, {2**group - 1}; setp.eq.u32 %p1, %r0, 0;
        @%p1 {instruction.replace("GROUP", in_group)};
        @%p1 tcgen05.commit.{in_group}.mbarrier::arrive::one.multicast::cluster.b64
            [{barrier}], %h0;
        WAIT({barrier}, 0); tcgen05.fence::after_thread_sync;
        tcgen05.ld.sync.aligned.32x32b.x32.b32 {cells}, [%r8]; tcgen05.wait::ld.sync.aligned;
        {after_load}
        {"".join(f"st.global.v4.b32 [%d0 + {i}], {r};" for i, r in fours)}
        {sync} @%p0 tcgen05.dealloc.{in_group}.sync.aligned.b32 %r7, 32;"""
    tensors = {"x": "uint8[ctas, bytes]", "y": "uint32[lanes, 32]"}
    compiled = kernel(body, tensors, grid=group, cluster=group, threads=128, target=target)
    after = before.view(np.uint32).copy()
    assert_no(compiled.simulate(shared, after, on_error="continue").findings)
    return after


def descriptor(m, n, *, inputs=0, total=1, flags=0):
    return total << 4 | inputs << 7 | inputs << 10 | n >> 3 << 17 | m >> 4 << 24 | flags


@pytest.mark.parametrize(
    ("shape", "row_of_lane", "columns"),
    [
        ("128x128b", LANE, 4),
        ("64x128b.warpx2::02_13", LANE % 64, 4),
        ("64x128b.warpx2::01_23", LANE // 64 * 32 + LANE % 32, 4),
        ("32x128b.warpx4", LANE % 32, 4),
        ("4x256b", np.where(LANE % 32 == 0, LANE // 32, -1), 8),
    ],
)
def test_a_copy_spreads_its_rows_over_the_lanes(shape, row_of_lane, columns):
    rows = np.arange(1, 1 + 128 * 8, dtype=np.uint32).reshape(128, 8)
    expected = np.zeros((128, 32), np.uint32)
    expected[:, :columns] = rows[row_of_lane, :columns] * (row_of_lane >= 0)[:, None]
    np.testing.assert_array_equal(run(f"tcgen05.cp.GROUP.{shape} [%r7], %d1", rows), expected)


def test_four_rows_can_go_to_any_lane_of_each_quarter():
    rows = np.arange(1, 33, dtype=np.uint32).reshape(4, 8)
    expected = np.zeros((128, 32), np.uint32)
    expected[5::32, :8] = rows
    copy = "tcgen05.cp.GROUP.4x256b [%r7 + 0x50000], %d1"
    np.testing.assert_array_equal(run(copy, np.pad(rows, [(0, 4), (0, 0)])), expected)
    with pytest.raises(AssertionError, match="cannot start at lane 5"):
        run(copy.replace("4x256b", "128x256b"), None)


def test_integers_multiply_into_int32():
    a, b = small_integers((128, 32), "int8") * 60, small_integers((16, 32), "int8", seed=1) * 60
    mma = f"tcgen05.mma.GROUP.kind::i8 [%r7], %d1, %d2, {descriptor(128, 16, inputs=1, total=2)}, 0"
    np.testing.assert_array_equal(run(mma, a, b).view(np.int32)[:, :16], a.astype(int) @ b.T)


def test_lanes_can_be_disabled_and_the_old_sum_scaled_and_an_operand_negated():
    a, b = small_integers((128, 16), "float16"), small_integers((32, 16), "float16", seed=1)
    before = small_integers((128, 32), "float32", seed=2)
    form = descriptor(128, 32, flags=1 << 13)
    mma = f"tcgen05.mma.GROUP.kind::f16 [%r7], %d1, %d2, {form}, {{0, 0xFF, 0, 0}}, 1, 2"
    expected = before / 4 - a.astype(float) @ b.T
    expected[32:40] = before[32:40]
    np.testing.assert_array_equal(run(mma, a, b, before=before).view(np.float32), expected)


def test_a_pair_takes_its_rows_of_a_from_tensor_memory():
    a, b = small_integers((256, 16), "float16"), small_integers((16, 16), "float16", seed=1)
    before = np.zeros((256, 32), np.uint32)
    before[:, 16:24] = a.view(np.uint32)
    mma = f"tcgen05.mma.GROUP.kind::f16 [%r7], [%r7 + 16], %d2, {descriptor(256, 16)}, 0"
    after = run(mma, None, b, group=2, before=before).view(np.float32)
    np.testing.assert_array_equal(after[:, :16], a.astype(float) @ b.T)


def test_a_pair_has_its_own_scales_for_a_and_all_of_them_for_b():
    a = small_integers((256, 32), "float8_e4m3fn")
    b = small_integers((16, 32), "float8_e4m3fn", seed=1)
    a_exponents, b_exponents = np.arange(256) % 5, np.arange(32) % 3
    before = np.zeros((2, 4, 32, 32), np.uint32)  # CTA, quarter, lane, column
    before[..., 16:20] = (127 + a_exponents).reshape(2, 1, 4, 32).swapaxes(2, 3) << 8
    before[..., 20] = (127 + b_exponents) << 16
    form = descriptor(256, 16, total=2, flags=1 << 23 | 1 << 29)  # scale IDs 1 for A and 2 for B
    mma = f"""tcgen05.mma.GROUP.kind::mxf8f6f4.block_scale
        [%r7], %d1, %d2, {form}, [%r7 + 16], [%r7 + 20], 0"""
    after = run(mma, a, b, group=2, before=before.reshape(256, 32)).view(np.float32)
    scales = np.exp2(a_exponents[:, None] + b_exponents[:16])
    np.testing.assert_array_equal(after[:, :16], a.astype(float) @ b.astype(float).T * scales)


def in_parts(product, m):
    """As .ws lays D out: the parts of N, one below the other."""
    return np.concatenate(np.split(product, 128 // m, axis=1))


@pytest.mark.parametrize(("m", "n"), [(64, 64), (32, 128)])
def test_a_weight_stationary_product_stacks_the_parts_of_n_on_every_lane(m, n):
    a, b = small_integers((m, 16), "float16"), small_integers((n, 16), "float16", seed=1)
    mma = f"""tcgen05.mma.ws.GROUP.kind::f16.collector::b1::fill
        [%r7], %d1, %d2, {descriptor(m, n)}, 0, 0"""
    np.testing.assert_array_equal(
        run(mma, a, b).view(np.float32), in_parts(a.astype(float) @ b.T, m)
    )


def test_each_part_of_a_weight_stationary_product_takes_a_from_its_own_lanes():
    a, b = small_integers((4, 32, 16), "float16"), small_integers((4, 16, 16), "float16", seed=1)
    before = np.zeros((128, 32), np.uint32)
    before[:, 16:24] = a.reshape(128, 16).view(np.uint32)
    mma = f"tcgen05.mma.ws.GROUP.kind::f16 [%r7], [%r7 + 16], %d2, {descriptor(32, 64)}, 0"
    after = run(mma, None, b.reshape(64, 16), before=before).view(np.float32)
    np.testing.assert_array_equal(after[:, :16], np.concatenate(a.astype(float) @ b.swapaxes(1, 2)))


def deep_product(k, flags, first_scale, target):
    (a, a_scales, a_values), (b, b_scales, b_values) = (
        quantized("e2m1", 16, (rows, k), seed) for seed, rows in enumerate([256, 16])
    )
    cells = np.zeros((256 + 128, 8), np.uint8)  # each row's scales run on into a second cell
    cells[:256, first_scale : first_scale + k // 16] = a_scales.view(np.uint8)
    cells[256:272, first_scale : first_scale + k // 16] = b_scales.view(np.uint8)
    columns = cells.view(np.uint32).reshape(3, 4, 32, 2).transpose(0, 2, 3, 1).reshape(3, 1, 32, 8)
    before = np.zeros((2, 4, 32, 32), np.uint32)  # CTA, quarter, lane, column
    before[..., 16:24], before[..., 24:] = columns[:2], columns[2]
    form = descriptor(256, 16, inputs=1, total=first_scale, flags=flags | first_scale << 29)
    mma = f"""tcgen05.mma.GROUP.kind::mxf4nvf4.block_scale.block16
        [%r7], %d1, %d2, {form}, [%r7 + 16], [%r7 + 24], 0"""
    after = run(mma, a, b, group=2, before=before.reshape(256, 32), target=target)
    np.testing.assert_array_equal(after.view(np.float32)[:, :16], a_values @ b_values.T)


@pytest.mark.parametrize(
    ("k", "flags", "first_scale", "target"),
    [(96, 1 << 31, 0, "sm_103a"), (96, 1 << 31, 2, "sm_103a"), (128, 1 << 3, 0, "sm_107a")],
)
def test_later_chips_multiply_deeper(k, flags, first_scale, target):
    deep_product(k, flags, first_scale, target)
    with pytest.raises(AssertionError, match="has a K that the target lacks"):
        deep_product(k, flags, first_scale, "sm_100a")


@pytest.mark.parametrize(
    ("operation", "dtype", "expected"),
    [
        ("max.f32", "float32", lambda x: np.nanmax(x, 1)),
        ("min.abs.NaN.f32", "float32", lambda x: np.abs(x).min(1)),
        ("min.s32", "int32", lambda x: x.min(1)),
        ("max.u32", "uint32", lambda x: x.max(1)),
    ],
)
def test_a_load_reduces_each_lane(operation, dtype, expected):
    x = np.random.default_rng(0).standard_normal((128, 32), np.float32)
    x[::3, 2] = np.nan
    load = f"""tcgen05.ld.red.sync.aligned.32x32b.x8.{operation} {registers(40, 8)}, %r32, [%r8];
        tcgen05.wait::ld.sync.aligned;"""
    after = run("pmevent 0", None, before=x, after_load=load, target="sm_103a").view(dtype)
    np.testing.assert_array_equal(after[:, 0], expected(x.view(dtype)[:, :8]))
    np.testing.assert_array_equal(after[:, 8:16], x.view(dtype)[:, :8])
    with pytest.raises(ww.CompileError, match="needs sm_103a"):
        run("pmevent 0", None, after_load=load)


@pytest.mark.parametrize(
    ("target", "columns", "freeing", "says"),
    [
        ("sm_100a", 96, ".exclusive", None),
        ("sm_107a", 576, ".exclusive", None),
        ("sm_100a", 576, ".exclusive", "up to 512, not 576"),
        ("sm_100a", 64, "", "only one of"),
    ],
)
def test_an_exclusive_allocation_is_any_multiple_of_32_columns(target, columns, freeing, says):
    body = f"""tcgen05.alloc.exclusive.cta_group::1.sync.aligned.shared::cta.b32 [%smem], {columns};
        ld.shared.b32 %r0, [%smem];
        tcgen05.st.sync.aligned.32x32b.x1.b32 [%r0 + {columns - 1}], {{%t}};
        tcgen05.wait::st.sync.aligned;
        tcgen05.dealloc{freeing}.cta_group::1.sync.aligned.b32 %r0, {columns};"""
    findings = kernel(body, {}, target=target).simulate(on_error="continue").findings
    assert [says in finding.message for finding in findings] == ([True] if says else [])


def test_a_matrix_of_bytes_is_stored_transposed():
    matrix = np.arange(128, dtype=np.uint8).reshape(16, 8)
    fragments = matrix.reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).copy()  # as an accumulator's
    body = """GLOBAL(%d0, %x, %t, 4); ld.global.b32 %r0, [%d0]; SHARED(%r1, %t, 16);
        stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r1], {%r0};
        SHARED(%r1, %t, 4); ld.shared.b32 %r0, [%r1]; st.global.b32 [%d0], %r0;"""
    kernel(body, {"x": "uint8[128]"}, target="sm_100a")(fragments.reshape(-1))
    np.testing.assert_array_equal(fragments.reshape(8, 16), matrix.T)


@pytest.mark.parametrize(("order", "names"), [((0, 8), []), ((8, 0), ["barrier-early-wait"])])
def test_a_later_commit_shows_that_an_earlier_one_has_arrived(order, names):
    """Warp 1 waits on the second barrier, and then for the first one's second phase."""
    copy = "tcgen05.cp.cta_group::1.128x128b [%r7], 0x400000000080;"
    commit = copy + "tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%smem + {}];"
    body = f"""@%first mbarrier.init.shared.b64 [%smem], 1;
        @%first mbarrier.init.shared.b64 [%smem + 8], 1;
        @%first st.bulk.shared::cta [%smem + 1024], 2048, 0; fence.proxy.async;
        setp.eq.u32 %p0, %warp, 0;
        @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem + 16], 32;
        bar.sync 0; ld.shared.b32 %r7, [%smem + 16];
        @!%p0 bra other; @!%first bra end;
        {"".join(map(commit.format, order))} WAIT(%smem, 0);
        {commit.format(0)} WAIT(%smem, 1); bra end;
        other: WAIT(%smem + 8, 0); mov.u32 %r0, 0;
        pause: add.u32 %r0, %r0, 1; nanosleep.u32 100; setp.lt.u32 %p1, %r0, 2000; @%p1 bra pause;
        WAIT(%smem, 1);
        end: tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;
        @%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r7, 32;"""
    run = kernel(body, {}, threads=64, target="sm_100a").simulate(on_error="continue")
    assert [finding.name for finding in run.findings] == names
