"""What only TIRx programs write, inside kernels."""

import numpy as np
import pytest

LANES = np.arange(32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64", "float64", "bool"])
@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("", LANES // 8 * 8 + 3),
        ("_xor", LANES ^ 3),
        ("_up", np.where(LANES % 8 >= 3, LANES - 3, LANES)),
        ("_down", np.where(LANES % 8 < 5, LANES + 3, LANES)),
    ],
    ids=["index", "xor", "up", "down"],
)
def test_a_shuffle_stays_within_its_width(T, hopper, mode, source, dtype):
    shuffle = getattr(T, f"tvm_warp_shuffle{mode}")

    @T.prim_func
    def kernel(x: T.Buffer((32,), dtype)):
        T.device_entry()
        lane = T.thread_id([32])
        x[lane] = shuffle(0xFFFFFFFF, x[lane], 3, 8, 32)

    given = (LANES % 3 * (LANES * -1234567891011 % 1021 - 500)).astype(dtype)
    x = given.copy()
    hopper(kernel, x)
    np.testing.assert_array_equal(x, given[source])


def test_reductions_reach_every_thread_and_leave_the_scratch_free(T, hopper, random, poisoned):
    @T.prim_func
    def kernel(x: T.Buffer((128,)), y: T.Buffer((4, 128))):
        T.device_entry()
        me = T.thread_id([128])
        scratch = T.alloc_shared((4,))
        y[0, me] = T.cuda.cta_sum(x[me], 4, scratch.ptr_to([0]))
        y[1, me] = T.cuda.cta_max(x[me] * me, 4, scratch.data)
        y[2, me] = T.cuda.warp_min(x[me] * me)
        y[3, me] = T.cuda.warp_sum(x[me], width=4)

    x, y = random(128, "float32"), poisoned((4, 128), "float32")
    hopper(kernel, x, y)
    scaled = x * np.arange(128)
    assert (y[0] == x.sum()).all()
    assert (y[1] == scaled.max()).all()
    np.testing.assert_array_equal(y[2], scaled.reshape(4, 32).min(1).repeat(32))
    np.testing.assert_array_equal(y[3], x.reshape(32, 4).sum(1).repeat(4))


def test_a_shared_scalar_is_one_variable_for_the_cta(T, hopper, poisoned):
    @T.prim_func
    def kernel(y: T.Buffer((64,), "int32")):
        T.device_entry()
        me = T.thread_id([64])
        total = T.shared_scalar("int32")
        if me == 0:
            total = 100
        T.cuda.cta_sync()
        T.cuda.atomic_add(T.address_of(total), me)
        T.cuda.cta_sync()
        copy = total
        copy += me
        y[me] = copy

    y = poisoned(64, "int32")
    hopper(kernel, y)
    np.testing.assert_array_equal(y, 100 + 2016 + np.arange(64))


def test_a_typed_pointer_reaches_a_peers_shared_memory(tvm, T, hopper, poisoned):
    pointer_type = tvm.ir.PointerType(tvm.ir.PrimType("int32"), "shared")

    @T.prim_func
    def kernel(y: T.Buffer((2,), "int32")):
        T.device_entry()
        T.cta_id([2])
        rank = T.cta_id_in_cluster([2])
        T.thread_id([32])
        own = T.alloc_shared((1,), "int32")
        pointer = T.reinterpret(pointer_type, T.ptx.map_shared_rank(own.data, 1 - rank))
        peer = T.decl_buffer([1], "int32", data=pointer, scope="shared")
        T.cuda.cluster_sync()
        if T.ptx.elect_sync():
            peer[0] = 10 + rank
        T.cuda.cluster_sync()
        if T.ptx.elect_sync():
            y[rank] = own[0]

    y = poisoned(2, "int32")
    hopper(kernel, y)
    assert y.tolist() == [11, 10]


def test_vector_loops_logic_and_trace_marks_keep_their_meaning(tvm, T, hopper, poisoned):
    @T.prim_func
    def kernel(y: T.Buffer((32, 4), "int32")):
        T.device_entry()
        lane = T.thread_id([32])
        profiler = tvm.tirx.cuda.iket.IketProfiler()
        token = profiler.range_start("work")
        for i in T.vectorized(4):
            y[lane, i] = tvm.tirx.any(lane == 1, i == 2, tvm.tirx.all(lane > 29, i < 1))
        profiler.range_end(token)

    y = poisoned((32, 4), "int32")
    hopper(kernel, y)
    lane, i = np.indices(y.shape)
    np.testing.assert_array_equal(y, (lane == 1) | (i == 2) | ((lane > 29) & (i < 1)))


def test_axes_count_what_an_index_has_fixed_unless_sub_has_dropped_it(T, hopper, random):
    @T.prim_func
    def kernel(x: T.Buffer((2, 8, 8), "int32"), y: T.Buffer((3, 8), "int32")):
        T.device_entry()
        T.thread_id([32])
        T.tile.warp.sum(y[0], x[1, :, :], axes=1)
        T.tile.warp.sum(y[1], x.sub[1], axes=1)
        T.tile.warp.sum(y[2], x.sub[0, 1::4][:, :], axes=0)

    x, y = random((2, 8, 8), "int32"), np.zeros((3, 8), "int32")
    hopper(kernel, x, y)
    np.testing.assert_array_equal(y, [x[1].sum(0), x[1].sum(1), x[0, 1::4].sum(0)])


def test_types_and_access_pointers_are_tirxs(tvm, T, hopper, random):
    @T.prim_func
    def kernel(x: T.Buffer((4, 8), "int32")):
        T.device_entry()
        lane = T.thread_id([8])
        assert x[0, 0].ty == tvm.ir.PrimType("int32")
        assert x.data.ty.storage_scope == "global"
        last = T.decl_buffer((8,), lane.ty.dtype, x.access_ptr("rw", offset=24))
        T.cuda.atomic_add(x.sub[1].ptr_to([lane]), last[lane])

    x = random((4, 8), "int32")
    expected = x[1] + x[3]
    hopper(kernel, x)
    np.testing.assert_array_equal(x[1], expected)


def test_a_lowered_module_prints_and_still_runs(tvm, T, random):
    @T.prim_func
    def kernel(x: T.Buffer((32, 8)), y: T.Buffer((32, 8))):
        T.device_entry()
        T.thread_id([32])
        T.tile.cta.copy(y, x)

    passes = tvm.tirx.transform
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    module = passes.LowerTIRx()(passes.BindTarget(target)(tvm.IRModule({"main": kernel})))
    assert "Tx." not in module.script()
    assert "vstore" in module.script()
    x, y = random((32, 8), "float32"), np.zeros((32, 8), "float32")
    executable = tvm.compile(module)
    executable(x, y)
    np.testing.assert_array_equal(y, x)
    assert ".target sm_80" in executable.imports[0].inspect_source()


def test_a_copy_takes_a_vector_length(T, hopper, random, poisoned):
    @T.prim_func
    def kernel(x: T.Buffer((32, 8)), y: T.Buffer((32, 8))):
        T.device_entry()
        lane = T.thread_id([32])
        row = T.alloc_local((8,))
        T.tile.copy(row, x[lane], vec_len=2)
        T.tile.thread.copy(y[lane], row, vec_len=4)

    x, y = random((32, 8), "float32"), poisoned((32, 8), "float32")
    hopper(kernel, x, y)
    np.testing.assert_array_equal(y, x)


def test_tirx_programs_keep_the_rules_for_names_that_they_rely_on(T, hopper):
    @T.inline
    def flip(phase):
        phase = phase ^ 1

    @T.prim_func
    def kernel(x: T.Buffer((1,), "uint8"), y: T.Buffer((5,), "int64")):
        T.device_entry()
        T.thread_id([1])
        count, phase, factor, i = 0, 0, 3, 7
        cell = T.alloc_local((1,), "int32")
        cell = 0

        @T.inline
        def tick():
            count = count + 1  # noqa: F823
            cell = cell[0] + 2  # noqa: F823

        for i in range(3):  # noqa: B007
            tick()
            flip(phase)
        y[0], y[1], y[2], y[3], y[4] = count, cell[0], phase, x[0] * factor, i

    hopper(kernel, np.array([200], "uint8"), y := np.zeros(5, "int64"))
    assert y.tolist() == [3, 6, 1, 600, 7]
