"""Bindings, control flow and inline functions."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.layout import S, TileLayout


@pytest.fixture
def outcome(hopper):
    """Runs an inline function on one thread, and gives what it wrote to `out`."""

    def outcome(body, count):
        @T.prim_func
        def kernel(out: T.Buffer((count,), "int32")):
            T.device_entry()
            T.thread_id([1])
            T.inline(body)(out)

        out = np.zeros(count, "int32")
        hopper(kernel, out)
        return out.tolist()

    return outcome


def test_a_let_is_evaluated_once_and_a_meta_var_at_each_use(outcome):
    def body(out):
        n: T.int32 = 1
        frozen: T.let = n * 2
        live = T.meta_var(n * 2)
        copy = n
        n = 5
        out[0], out[1], out[2] = frozen, live, copy

    assert outcome(body, 3) == [2, 10, 1]


def test_assignment_reaches_the_variable_of_an_enclosing_block_or_function(outcome):
    def body(out):
        total = 0
        cell = T.alloc_local((1,), "int32")
        cell[0] = 100

        @T.inline
        def add(amount, times=1):
            nonlocal total
            total += amount * times

        for i in range(4):
            if i != 2:
                add(i, times=10)
                cell[0] += 1
        out[0], out[1] = total, cell[0]

    assert outcome(body, 2) == [40, 103]


def test_tuple_assignment_reads_before_it_writes(outcome):
    def body(out):
        a, b = 1, 1
        for _ in range(5):
            a, b = b, a + b
        out[0], out[1] = a, b
        out[0], out[1] = out[1], out[0]

    assert outcome(body, 2) == [13, 8]


@pytest.mark.parametrize(
    "bounds",
    [(5,), (0,), (-3,), (2, 9, 3), (9, 2, -2), (2, 9, -1), (2**31 - 5, 2**31 - 1, 3)],
    ids=str,
)
@pytest.mark.parametrize("loop", [range, T.unroll, lambda *b: T.serial(*b, unroll=False)])
def test_a_loop_visits_what_range_would(outcome, loop, bounds):
    def body(out):
        for i in loop(*bounds):
            out[0] += 1
            out[1] = i

    visited = list(range(*bounds))
    assert outcome(body, 2) == [len(visited), visited[-1] if visited else 0]


@pytest.mark.parametrize("bounds", [(5, 0, -2), (0, 5, -1), (-4, 5, 3), (5, 0, 1)], ids=str)
def test_a_step_that_is_known_only_at_run_time_may_have_either_sign(outcome, bounds):
    def body(out):
        for i in range(bounds[0], bounds[1], out[1] + bounds[2]):
            out[0] += 100 + i % 7

    assert outcome(body, 2)[0] == sum(100 + i % 7 for i in range(*bounds))


def test_a_loop_evaluates_its_bounds_once_and_can_be_left(outcome):
    def body(out):
        n = 10
        for i in range(n):
            n = 0
            if i % 2 == 0:
                continue
            if i > 6:
                break
            out[0] += i
        while True:
            out[1] += 1
            if out[1] == 3:
                break
        for i, j in T.grid(2, 3):
            out[2] = out[2] * 6 + i * 3 + j

    assert outcome(body, 3) == [9, 3, int("012345", 6)]


def test_and_or_and_if_else_evaluate_only_what_python_would(outcome):
    def body(out):
        def bump():
            return T.ptx.atom("add", out.ptr_to([0]), 1)

        far = out[1] + 10**6
        out[1] = far < 4 and out[far] > 0
        out[2] = far > 4 or bump() > 0
        out[3] = bump() + 7 if far > 4 else bump()
        out[4] = (far and 5) + (far - far or 20)
        out[5] = 0 < far <= bump() < bump()
        out[6] = out[0] + bump() * 100
        while bump() < 5:
            out[7] += 1

    assert outcome(body, 8) == [6, 0, 1, 7, 25, 0, 202, 2]


def test_only_the_chosen_arm_of_a_compile_time_branch_is_read(outcome):
    def body(out):
        if out.shape[0] == 1:
            chosen = 4
        else:
            chosen = there_is_no_such_name
        out[0] = chosen

    assert outcome(body, 1) == [4]


@T.inline
def odd_then_last(stop):
    for i in range(stop):
        if i % 2 == 1:
            yield i
    yield stop


def test_a_loop_over_a_generator_runs_its_body_at_each_yield(outcome):
    def body(out):
        for i in odd_then_last(6):
            out[0] = 10 * out[0] + i

    assert outcome(body, 1) == [1356]


def test_a_nested_function_may_yield_without_making_the_outer_one_a_generator(outcome):
    def body(out):
        def append_digits(stop):
            def doubled():
                for i in odd_then_last(stop):
                    yield 2 * i

            for digit in doubled():
                out[0] = 10 * out[0] + digit

        append_digits(4)

    assert outcome(body, 1) == [268]


def test_a_line_further_left_than_its_def_does_not_end_a_function(outcome):
    def body(out):
        out[0] = len("""
ab""")
        out[1] = 7

    assert outcome(body, 2) == [3, 7]


def test_objects_keep_variables_and_have_inline_methods(outcome):
    @T.meta_class
    class Counter:
        def __init__(self, step):
            self.step = step
            self.count = T.local_scalar("int32")
            self.reset()

        @T.inline
        def reset(self):
            self.count = 0

        @T.inline
        def tick(self):
            self.count += self.step
            return self.count

    def body(out):
        slow, fast = Counter(1), Counter(10)
        for _ in range(3):
            out[0] = slow.tick() + fast.tick()

    assert outcome(body, 1) == [33]


def test_an_unrolled_index_is_a_constant_even_in_an_inner_extent(outcome):
    def body(out):
        registers: T.int32[4]
        for i in T.unroll(4):
            registers[i] = 0
            for j in T.unroll(i + 1):
                registers[i] += j
        for i in T.unroll(4):
            out[i] = registers[i]

    assert outcome(body, 4) == [0, 1, 3, 6]


def test_views_share_their_parents_storage(outcome):
    def body(out):
        matrix = out.view(2, 4)
        matrix.permute(1, 0)[3, 0] = 1
        out.view(2, 4, layout=TileLayout(S[(2, 4) : (1, 2)]))[1, 2] = 2
        matrix.view("uint16")[1, 1] = 3
        T.decl_buffer((2,), "int32", out.data, elem_offset=6)[1] = 4
        matrix[0][1:3][1] = 5

    assert outcome(body, 8) == [0, 0, 5, 1, 3 << 16, 2, 0, 4]


def test_scope_ids_count_threads_ctas_and_clusters(run):
    @T.prim_func
    def kernel(out: T.Buffer((3, 4, 256, 6), "int32")):
        T.device_entry()
        x, y = T.cta_id([4, 3])
        in_cluster = T.cta_id_in_cluster([2])
        warpgroup, warp, lane = T.warpgroup_id([2]), T.warp_id_in_wg([4]), T.lane_id([32])
        ids = (in_cluster, T.cluster_id(), warpgroup, warp, lane, T.thread_id_in_wg())
        for i, value in T.static(enumerate(ids)):
            out[y, x, T.thread_id(), i] = value

    out = np.zeros((3, 4, 256, 6), "int32")
    run(kernel, out)
    _, x, t = np.indices(out.shape[:3])
    np.testing.assert_array_equal(
        out, np.stack([x % 2, x // 2, t // 128, t // 32 % 4, t % 32, t % 128], -1)
    )


def test_roles_take_consecutive_warps_and_whole_warpgroups_are_aligned(run):
    @T.prim_func
    def kernel(out: T.Buffer((384,), "int32")):
        T.device_entry()
        with T.role("first", warps=1, registers=40) as first:
            out[T.thread_id()] = 100 + first.warp
        with T.role("second", warps=2, registers=40) as second:
            out[T.thread_id()] = 200 + second.warp
        with T.role("third", warps=8, registers=232) as third:
            out[T.thread_id()] = 300 + third.warpgroup

    out = np.zeros(384, "int32")
    assert run(kernel, out).resources.notices == ()
    assert out[::32].tolist() == [100, 200, 201, 0, 300, 300, 300, 300, 301, 301, 301, 301]


def test_sizes_come_from_shapes_and_the_host_computes_with_them(run):
    @T.prim_func
    def kernel(a_handle: T.handle, out: T.Buffer(("m: int64",), "int32"), scale: T.int32):
        n = T.int32()
        a = T.match_buffer(a_handle, (n, n + 1), "int32")
        blocks: T.let = (n * scale + 3) // 4
        assert blocks <= m, "out is too short"
        T.device_entry()
        T.thread_id([1])
        block = T.cta_id([blocks])
        if block == 1:
            return
        out[block] = a[n - 1, n] + blocks

    a, out = np.arange(12, dtype="int32").reshape(3, 4), np.zeros(5, "int32")
    compiled = run(kernel, a, out, 5)
    assert out.tolist() == [15, 0, 15, 15, 0]
    with pytest.raises(ww.ArgumentError, match="out is too short"):
        compiled(a, out, 50)
    with pytest.raises(ww.ArgumentError, match="fits in int32"):
        compiled(a, out, -(2**30))


def test_a_failed_device_assertion_stops_the_kernel():
    @T.prim_func
    def kernel(a: T.Buffer((1,), "int32")):
        T.device_entry()
        T.thread_id([1])
        assert a[0] < 2, "100% too large"
        assert a[0] == 0

    kernel(np.zeros(1, "int32"))
    with pytest.raises(ww.KernelError, match=r"assert a\[0\] == 0"):
        kernel(np.ones(1, "int32"))
    with pytest.raises(ww.KernelError, match="assertion failed: 100% too large"):
        kernel(np.full(1, 2, "int32"))
    assert ww.compile(kernel).cubin


@pytest.mark.gpu("sm_90a")
def test_a_kernel_that_starts_early_still_sees_its_predecessors_results():
    import torch

    @T.prim_func
    def step(source: T.Buffer((4096,), "int32"), out: T.Buffer((4096,), "int32")):
        T.device_entry()
        i = T.cta_id([32]) * 128 + T.thread_id([128])
        T.ptx.griddepcontrol.launch_dependents()
        T.ptx.griddepcontrol.wait()
        out[i] = source[4095 - i] + 1

    a, b = torch.zeros(2, 4096, dtype=torch.int32, device="cuda")
    for _ in range(500):
        step(a, b)
        step(b, a)
    assert (a == 1000).all()
