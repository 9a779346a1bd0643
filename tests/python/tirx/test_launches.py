"""How TIRx programs describe a launch: bound loops, optional tensors, maps and schedulers."""

import ctypes

import numpy as np
import pytest

import warpwright as ww

ENCODE = "runtime.cuTensorMapEncodeTiled"
# A box of 4 rows by 8 of an (8, 16) float32 matrix, with no swizzle.
MAP = 16, 8, 64, 8, 4, 1, 1, 0, 0, 0, 0
MATRIX = np.arange(128, dtype="float32").reshape(8, 16)


def test_bound_loops_are_the_launch(T, hopper, poisoned):
    @T.prim_func(check_well_formed=False)
    def kernel(out: T.Buffer((2, 3, 4, 8), "int32")):
        T.func_attr({"tir.noalias": True})
        for i in T.thread_binding(2, thread="blockIdx.z"):
            for j in T.thread_binding(3, thread="blockIdx.x"):
                for k in T.thread_binding(4, thread="threadIdx.y"):
                    for n in T.thread_binding(8, thread="threadIdx.x"):
                        out[i, j, k, n] = ((i * 3 + j) * 4 + k) * 8 + n

    out = poisoned((2, 3, 4, 8), "int32")
    hopper(kernel.with_attr("tirx.kernel_launch_params", ["blockIdx.x"]), out)
    assert out.ravel().tolist() == list(range(192))


def test_a_lone_warpgroup_may_have_fewer_warps(T, hopper):
    @T.prim_func
    def kernel(count: T.Buffer((1,), "int32")):
        T.device_entry()
        T.warpgroup_id([1])
        T.warp_id_in_wg([2])
        T.cuda.atomic_add(count.data, 1)

    count = np.zeros(1, "int32")
    hopper(kernel, count)
    assert count[0] == 64


def test_returning_zero_ends_a_thread(T, hopper):
    @T.prim_func
    def kernel(count: T.Buffer((1,), "int32")):
        T.device_entry()
        if T.thread_id([64]) >= 40:
            return 0
        T.cuda.atomic_add(count.data, 1)

    count = np.zeros(1, "int32")
    hopper(kernel, count)
    assert count == 40


def test_plain_python_may_branch_on_a_constant(T):
    assert [bool(T.int32(n) == 1) for n in range(3)] == [False, True, False]


def test_a_kernels_ir_is_missing_by_name(T):
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([1])

    with pytest.raises(AttributeError, match=r"PrimFunc\.body is not among"):
        _ = kernel.body


def test_an_optional_tensor_leaves_the_signature(T, hopper):
    @T.jit
    def kernel(first: T.Optional(T.handle), second: T.Optional(T.handle)):
        given = T.match_buffer(second if first is None else first, (1,), "int32", scope="global")
        T.device_entry()
        T.thread_id([1])
        given[0] = 1 if first is None else 2

    for absent, expected in ("first", 1), ("second", 2):
        out = np.zeros(1, "int32")
        hopper(kernel.specialize(**{absent: None}), out)
        assert out[0] == expected


def test_a_pool_keeps_tirxs_offsets(T, hopper):
    @T.prim_func
    def kernel(out: T.Buffer((2,), "int32")):
        T.device_entry()
        T.thread_id([1])
        pool = T.SMEMPool()
        pool.alloc((3,), "uint16")
        words = pool.alloc((64,), "int32")
        pool.commit(size=8 + 256)
        words[1] = 7
        out[0] = words.elem_offset
        out[1] = T.decl_buffer((2,), "int32", words.data, elem_offset=words.elem_offset)[1]

    out = np.zeros(2, "int32")
    hopper(kernel, out)
    assert out.tolist() == [2, 7]


@pytest.fixture
def fetch_box(T):
    @T.inline
    def fetch_box(described, out):
        me = T.thread_id([32])
        box, landed = T.alloc_shared((4, 8), "float32"), T.shared_scalar("uint64")
        bar = T.address_of(landed)
        if me == 0:
            T.ptx.mbarrier.init(bar, 1)
            T.ptx.fence.mbarrier_init()
            T.ptx.mbarrier.arrive.expect_tx(bar, 128)
            load = T.ptx.cp_async.bulk.tensor.g2s_cta
            load(2, box.data, bar, T.address_of(described), 1, "evict_first", 8, 6)
        T.cuda.cta_sync()
        T.ptx.mbarrier.try_wait(bar, 0)
        out[me // 8, me % 8] = box[me // 8, me % 8]

    return fetch_box


def test_a_kernels_host_code_encodes_a_map(T, hopper, fetch_box, poisoned):
    def kernel_with(arguments):
        @T.prim_func
        def kernel(x: T.Buffer((8, 16)), out: T.Buffer((4, 8))):
            described: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
            T.call_packed(ENCODE, described, "float32", 2, x.data, *arguments)
            T.device_entry()
            fetch_box(described, out)

        return kernel

    out = poisoned((4, 8), "float32")
    hopper(kernel_with(MAP), MATRIX, out)
    np.testing.assert_array_equal(out, np.pad(MATRIX[6:, 8:], [(0, 2), (0, 0)]))
    with pytest.raises(ww.CompileError, match="a tensor map with a fill of NaN is not among"):
        kernel_with((*MAP[:-1], 1))


def test_a_caller_encodes_a_map(tvm, T, fetch_box, poisoned, capsys):
    @T.prim_func
    def kernel(described: T.TensorMap(), out: T.Buffer((4, 8))):
        T.device_entry()
        fetch_box(described, out)

    executable, out = tvm.compile(kernel), poisoned((4, 8), "float32")
    room = ctypes.create_string_buffer(128)
    pointer = ctypes.cast(room, ctypes.c_void_p)
    with pytest.raises(ww.ArgumentError, match="was not encoded by"):
        executable(pointer, out)
    tvm.get_global_func(ENCODE)(pointer, "float32", 2, ctypes.c_void_p(MATRIX.ctypes.data), *MAP)
    executable(pointer, out)
    np.testing.assert_array_equal(out, np.pad(MATRIX[6:, 8:], [(0, 2), (0, 0)]))
    assert capsys.readouterr().err == ""


def test_launch_control_gives_each_tile_to_one_cluster(tvm, T, blackwell):
    from tvm.backend.cuda.lang import ClusterLaunchControlScheduler, WarpRole

    @T.prim_func
    def kernel(visits: T.Buffer((5, 3), "int32")):
        T.device_entry()
        cta, rank, warp = T.cta_id([30]), T.cta_id_in_cluster([2]), T.warp_id([2])
        tiles = ClusterLaunchControlScheduler(T.SMEMPool(), 5, 3, 2, 2, finish_arrivals=4)
        T.ptx.fence.mbarrier_init()
        T.cuda.cluster_sync()
        with WarpRole(warp, 0):
            tiles.run_scheduler(rank)
        with WarpRole(warp, 1):
            if T.ptx.elect_sync():
                worker = tiles.worker("worker")
                worker.init(cta // 2)
                while worker.valid():
                    T.cuda.atomic_add(visits.ptr_to([worker.m_idx, worker.n_idx]), 1)
                    worker.consume()
                    worker.advance_coords()
                    worker.mark_done_if_drained()
        T.cuda.cluster_sync()

    visits = np.zeros((5, 3), "int32")
    blackwell(kernel, visits)
    assert (visits == 2).all()


def test_a_copy_chooses_its_source_or_fills_with_zeros(T, blackwell, poisoned):
    @T.prim_func
    def kernel(x: T.Buffer((8, 16)), y: T.Buffer((8, 16)), out: T.Buffer((2, 5, 16))):
        T.device_entry()
        cta, me = T.cta_id([2]), T.thread_id([32])
        rows, bar = T.alloc_shared((5, 16), align=128), T.alloc_shared((1,), "uint64")
        if me == 0:
            T.ptx.mbarrier.init(bar.data, 1)
            T.ptx.fence.mbarrier_init()
            T.ptx.mbarrier.arrive.expect_tx(bar.data, 256)
            # A mask of one CTA is no multicast.
            how = {"gather4": [3, 1, 7, 0], "src_selector": [(cta == 1, y)], "cta_mask": 2}
            T.tile.copy_async(rows[0:4], x[0:1], mbar=bar.data, dispatch="tma_explicit", **how)
        if me < 4:
            piece = slice(4 * me, 4 * me + 4)
            T.tile.copy_async(rows[4, piece], x[5, piece], predicate=me < 3, fill_mode="zero")
        T.ptx.cp_async.commit_group()
        T.ptx.cp_async.wait_group(0)
        T.cuda.cta_sync()
        T.ptx.mbarrier.try_wait(bar.data, 0)
        T.tile.cta.copy(out[cta], rows, cache="nc")

    out = poisoned((2, 5, 16), "float32")
    blackwell(kernel, MATRIX, -MATRIX, out)
    np.testing.assert_array_equal(out[:, :4], [MATRIX[[3, 1, 7, 0]], -MATRIX[[3, 1, 7, 0]]])
    np.testing.assert_array_equal(out[:, 4], [MATRIX[5] * (np.arange(16) < 12)] * 2)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda T, x: T.ptx.fence("sc; trap", "gpu"), "is not a qualifier"),
        (lambda T, x: T.ptx.ld(x.data, "float32", "f24"), "ptx_type is 'f24'"),
        (lambda T, x: T.ptx.st(x.data, 1.0, vec="v2", ptx_type="f32"), "stores 2 values"),
        (lambda T, x: T.ptx.tcgen05.shift(0), r"T\.ptx\.tcgen05\.shift is not among"),
        (lambda T, x: T.call_intrin("", "tirx.other"), r"intrinsic tirx\.other is not among"),
        (lambda T, x: T.static_assert(x.shape[0] == 5, "five"), "five"),
        (lambda T, x: T.thread_binding(4, thread="vthread.x"), "no axis 'vthread.x'"),
    ],
)
def test_a_misused_name_is_an_error_at_its_line(T, misuse, complaint):
    with pytest.raises(ww.CompileError, match=complaint):

        @T.prim_func
        def kernel(x: T.Buffer((4,))):
            T.device_entry()
            T.thread_id([1])
            misuse(T, x)
