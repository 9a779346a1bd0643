"""A name means what it would in Python, or the kernel is refused at the line."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.scheduler import ClusterPersistentScheduler2D


def kernel_of(body, dtype="int32", out="int64"):
    @T.prim_func
    def kernel(x: T.Buffer(("n",), dtype), y: T.Buffer(("m",), out)):
        T.device_entry()
        T.thread_id([1])
        T.inline(body)(x, y)

    return kernel


@pytest.fixture
def outcome(hopper):
    """What one thread leaves in `y`, given `x`."""

    def outcome(body, x, count=1, dtype="int32", out="int64"):
        y = np.zeros(count, out)
        hopper(kernel_of(body, dtype, out), np.array(x, dtype), y)
        return y.tolist()

    return outcome


def test_a_branch_rebinds_parameters_sizes_and_scope_ids(hopper):
    @T.prim_func
    def kernel(x: T.Buffer(("n",), "int32"), a: T.int32, b: T.int32):
        n = x.shape[0]
        T.device_entry()
        i = me = T.thread_id([4])
        if x[me] < 0:
            a, n, i = b, 100, i + 10
        x[me] = a * 10_000 + n * 100 + i

    x = np.array([1, -1, 1, -1], "int32")
    hopper(kernel, x, 1, 2)
    assert x.tolist() == [10_400, 30_011, 10_402, 30_013]


def test_a_name_needs_no_value_before_a_block_that_surely_gives_it_one(outcome):
    def body(x, y):
        sign = None
        if x[0] < 0:
            sign = -1
        elif x[0] > 0:
            sign = 1
        else:
            sign = 0
        for i in range(4):
            last = x[i]
            if last > 5:
                break
        while True:
            x[0] += 1
            if x[0] > 0:
                reached = x[0]
                break
        y[0], y[1], y[2], y[3] = sign, i, last, reached

    assert outcome(body, [-3, 2, 9, 1], 4) == [-1, 2, 9, 1]


@pytest.mark.parametrize("loop", [range, T.unroll, lambda n: T.static(range(n))])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", 200), ("int16", -30_000), ("int64", 3 * 10**9), ("float16", 6e4), ("float64", 0.1)],
)
def test_a_sum_that_starts_at_a_literal_is_wide_enough(outcome, loop, dtype, value):
    def body(x, y):
        total = other = 0
        for j in loop(4):
            total += x[j]
            other = x[j] + other
        y[0], y[1] = total, other

    assert outcome(body, [value] * 4, 2, dtype, "float64") == [sum([value] * 4)] * 2


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        (T.int8, T.uint8, "int16"),
        (T.int32, T.uint32, "int64"),
        (T.uint8, T.uint32, "uint32"),
        (T.float16, T.bfloat16, "float32"),
        (T.int32, T.float16, "float32"),
        (T.int64, T.float32, "float32"),
        (T.float16, int, "float16"),
        (int, T.uint8, "int32"),
        (int, T.uint64, "uint64"),
        (float, T.int32, "float32"),
        (bool, T.bool, "bool"),
    ],
)
def test_a_variable_is_as_wide_as_all_that_it_may_hold(first, second, joined):
    def body(x, y):
        a = b = first(1)
        if x[0] > 0:
            a = second(0)
        for _ in range(x[0]):
            y[0] = T.int64(b)
            b = second(0)
        assert a.dtype == b.dtype == joined

    kernel_of(body)


def test_a_type_that_a_later_round_brings_reaches_the_rounds_before(outcome):
    def body(x, y):
        a, b, c = 0, 0, 0
        for j in range(4):
            y[j] = a
            a, b, c = b, c, x[j]

    assert outcome(body, [2**40, 1, 2, 3], 4, "int64") == [0, 0, 0, 2**40]


def test_a_conversion_changes_a_names_type(outcome):
    def body(x, y):
        v = x[0]
        v = T.float32(v)
        i = 1
        for _ in range(2):
            i = i * 1.5
            i = T.int32(i) + 1
        y[i - 4] = v * v

    assert outcome(body, [300], 1, "float16", "float32") == [90_000]


def test_a_named_literal_stays_a_literal(outcome):
    def body(x, y):
        tenth, n = 0.1, 64 // 16
        for j in range(2):
            if n > 8:
                tenth = 0.2
            registers = T.alloc_local((n,), "float64")
            registers[n - 1] = x[j] * tenth
            y[j] = registers[n - 1]

    assert outcome(body, [1, 3], 2, "float64", "float64") == [0.1, 3 * 0.1]


class Best(NamedTuple):
    value: int
    index: int


def test_tuples_slices_and_pointers_are_carried_part_by_part(outcome):
    def body(x, y):
        best, part, pointer = Best(x[0], 0), slice(0, 1), x.data
        for j in range(x.shape[0]):
            if x[j] > best.value:
                best, part = Best(x[j], j), slice(j, j + 1)
                pointer = T.byte_offset(pointer, 4)
        low, high = (x[0], x[1]) if x[0] < x[1] else (x[1], x[0])
        y[0], y[1], y[2] = best.value, best.index, x[part][0]
        y[3], y[4] = T.decl_buffer((1,), "int32", pointer)[0], 10 * low + high

    assert outcome(body, [4, 2, 9, 3], 5) == [9, 2, 9, 2, 24]


@pytest.mark.parametrize("rounds", [0, 1, 4, 5])
@pytest.mark.parametrize("where", ["registers", "shared", "stages", "global"])
def test_like_buffers_can_be_swapped(hopper, where, rounds):
    @T.prim_func
    def kernel(x: T.Buffer((8,)), spare: T.Buffer((8,)), y: T.Buffer((8,)), rounds: T.int32):
        T.device_entry()
        T.thread_id([1])
        if where == "stages":
            both = T.alloc_shared((2, 8))
            old, new = both[0], both[1]
        elif where == "global":
            old, new = x, spare
        else:
            allocate = T.alloc_local if where == "registers" else T.alloc_shared
            old, new = allocate((8,)), allocate((8,))
        Tx.copy(old, x)
        for _ in range(rounds):
            new[0] = old[0]
            Tx.add(new[1:], old[1:], old[:7])
            old, new = new, old
        Tx.copy(y, old)

    x, y = np.ones(8, "float32"), np.zeros(8, "float32")
    hopper(kernel, x, np.zeros(8, "float32"), y, rounds)
    assert y.tolist() == [sum(math.comb(rounds, k) for k in range(i + 1)) for i in range(8)]


@dataclass
class Box:
    value: object
    items: list = field(default_factory=list)

    def bump(self):
        self.value += 1

    @cached_property
    def double(self):
        return 2 * self.value

    def doubled(self):
        return self.double


def swapped(x):
    first = x[0]
    x[0] = x[1]
    x[1] = first
    return first


def test_whatever_is_given_a_value_keeps_it(outcome):
    def body(x, y):
        k: T.int32 = 0
        kept = (x[0], k), [x[0] + k], {"k": k}, Box(x[0]), x[k : k + 1], T.serial(x[0])
        k = 1
        y[0] = swapped(x)
        y[1], y[2], y[3], y[4] = sum(kept[0]), kept[1][0], kept[2]["k"], kept[3].value
        y[5] = kept[4][0]
        for _ in kept[5]:
            y[6] += 1

    assert outcome(body, [3, 8], 7) == [3, 3, 3, 0, 3, 8, 3]


def test_a_functions_names_are_its_own_unless_it_says_nonlocal(outcome):
    def body(x, y):
        t, calls = x[0], 0
        given: T.int32 = 5

        def cube(a):
            nonlocal calls
            calls += 1
            t = a * a
            a *= t
            return a

        while calls < 2 and cube(x[1]) > 0:
            y[0] += cube(given)
        y[1], y[2], y[3] = t, given, calls

    assert outcome(body, [7, 2], 4) == [125, 7, 5, 2]


def test_meta_var_asks_for_the_variable_itself(outcome):
    def body(x, y):
        def bump(counter, step):
            counter += step
            counter += step

        count: T.int32 = 0
        k = 0
        element, tile = T.meta_var(x[k]), T.meta_var(x[k : k + 1])
        bump(T.meta_var(count), T.meta_var(count + 1))
        k = 1
        y[0], y[1], y[2] = count, element, tile[0]

    assert outcome(body, [7, 9], 3) == [3, 9, 9]


def test_an_undeclared_variable_has_an_address(outcome):
    def body(x, y):
        v = x[0]
        T.decl_buffer((1,), "int32", T.address_of(v))[0] += 1
        y[0] = v

    assert outcome(body, [7]) == [8]


def test_an_attribute_that_the_kernel_set_can_change_in_a_block(outcome):
    def body(x, y):
        box = Box(None)
        box.value = 0
        for j in range(2):
            box.value += x[j]
        y[0] = box.value

    assert outcome(body, [2**40, 1], 1, "int64") == [2**40 + 1]


def test_a_block_may_change_what_it_has_made_and_fill_a_cache(outcome):
    def body(x, y):
        outer = Box(3)
        for j in range(2):
            box = Box(j)
            alias = box.items
            box.items += [x[j]]
            box.items.append(outer.doubled())
            box.bump()
            y[j] = sum(alias) + box.value

    assert outcome(body, [10, 20], 2) == [17, 28]


def test_each_role_sees_the_values_from_before_all_of_them(hopper):
    @T.prim_func
    def kernel(y: T.Buffer((2, 64), "int32")):
        T.device_entry()
        n = 4
        with T.role("first"):
            n = 8
        with T.role("second"):
            y[0, T.thread_id()] = T.alloc_local((n,)).shape[0]
        y[1, T.thread_id()] = n

    y = np.zeros((2, 64), "int32")
    hopper(kernel, y)
    assert y[:, ::32].tolist() == [[0, 4], [8, 4]]


CALLS = 0


def count_call():
    global CALLS
    CALLS += 1


@pytest.mark.parametrize(
    "change",
    [
        lambda box: box.items.append(1),
        lambda box: box.items[0].update(a=1),
        lambda box: box.items[1].add(1),
        lambda box: next(box.items[2]),
        lambda box: next(box.items[3]),
        lambda box: box.items[4].fill(1),
        lambda box: box.bump(),
        lambda box: setattr(box, "new", 1),
        lambda box: count_call(),
        lambda box: box.items[5].stop_at(1),
    ],
)
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_block_cannot_change_an_object_from_outside_it(change, in_loop):
    def body(x, y):
        box = Box(0, [defaultdict(int), set(), iter((1, 2)), itertools.count(), np.zeros(1)])
        box.items.append(ClusterPersistentScheduler2D("tiles", 2, 2, 1))
        if in_loop:
            for _ in range(x[0]):
                change(box)
        elif x[0] > 0:
            change(box)

    with pytest.raises(ww.CompileError, match=r"(?s)only at compile time.*change\(box\)"):
        kernel_of(body)


@contextmanager
def counted(tickets):
    tickets.taken += 1
    yield


class Tickets:
    taken = 0

    @property
    def next(self):
        self.taken += 1
        return self.taken

    def __enter__(self):
        self.taken += 1

    def __exit__(self, *error):
        pass

    def __add__(self, more):
        self.taken += more
        return self.taken


@pytest.mark.parametrize(
    "use",
    [
        "y[0] = tickets.next",
        "y[0] = tickets + 1",
        "y[0] = counts['new']",
        "array[:1].fill(1)",
        "array[:1][0] = 1",
        "y[0], y[1] = pair",
        "y[0] = T.max(*pair)",
        "y[0] = 2 in pair",
        "with tickets: y[0] = 1",
        "with counted(tickets): y[0] = 1",
        "y[0] = [each for each in pair][0]",
        "for each in T.static(pair): y[each] = 1",
    ],
)
def test_nor_can_it_change_one_without_a_call(use, tmp_path):
    lines = ["def body(x, y):", "    pair, array = iter((1, 2)), np.zeros(2)"]
    lines += ["    tickets, counts = Tickets(), defaultdict(int)", "    if x[0] > 0:"]
    (path := tmp_path / "use.py").write_text(text := "\n".join([*lines, f"        {use}\n"]))
    exec(compile(text, path, "exec"), names := dict(globals()))
    with pytest.raises(ww.CompileError, match=r"use.py:5.*only at compile time"):
        kernel_of(names["body"])


def test_a_generator_gives_each_value_when_it_is_asked(outcome):
    def body(x, y):
        step = 1
        later = (x[i] + step for i in range(3))
        y[0] = next(later)
        x[1], step = 50, 100
        y[1] = max(later)
        y[2] = next(n for n in itertools.count(1) if n * n > 20)

    assert outcome(body, [1, 2, 3], 3) == [2, 150, 5]


def test_a_starred_name_takes_the_rest(outcome):
    def body(x, y):
        first, *middle, last = x[0], x[1], x[2], x[3]
        *none, only = (last,)
        y[0], y[1], y[2] = first, min(middle), only + len(none)

    assert outcome(body, [1, 7, 5, 9], 3) == [1, 5, 9]


@pytest.mark.parametrize("x", [*itertools.permutations([1.0, math.nan, 2.0])])
def test_min_and_max_treat_nan_as_pythons_do(outcome, x):
    def body(x, y):
        y[0], y[1] = max(x[0], x[1], x[2]), min(x[0], x[1], x[2])
        y[2], y[3] = max(x[0], 0), max(0, x[0])

    body(x, wanted := [0.0] * 4)
    np.testing.assert_array_equal(outcome(body, x, 4, "float32", "float32"), wanted)


def test_what_cannot_be_merged_is_refused_only_if_it_is_read(outcome):
    def body(x, y):
        word = "a"
        for _ in range(2):
            word = "bb"
            y[0] += len(word)
        if x[0] > 0:
            word = x

    assert outcome(body, [1]) == [4]


def test_a_backslash_in_the_first_column_does_not_end_a_kernel(tmp_path):
    lines = ["@T.prim_func", "def k(x: T.Buffer((4,))):", "    T.device_entry()"]
    lines += ["    i = T.thread_id([4])", "\\", "    x[i] = 1.0", ""]
    (path := tmp_path / "cut.py").write_text(text := "\n".join(lines))
    exec(compile(text, path, "exec", dont_inherit=True), names := {"T": T})
    names["k"](x := np.zeros(4, "float32"))
    assert x.tolist() == [1] * 4
