"""Defining, specialising, printing and caching kernels."""

from __future__ import annotations

import linecache
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright import layout
from warpwright.kernels.gemm import blackwell, hopper
from warpwright.lang import tile as Tx
from warpwright.pipeline import Pipeline

STEP = 1
CELL = """
@T.prim_func
def {name}({tensor}: T.Buffer((1,))):
    T.device_entry()
    {tensor}[T.thread_id([1])] += {step}
"""


@T.jit
def add(a: T.Buffer((size,), "float32"), size: T.constexpr, amount: T.constexpr = 1):
    T.device_entry()
    a[T.thread_id([size])] += amount * STEP


def defined(source, name, file="<cell>"):
    """Runs source as a notebook runs a cell."""
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"T": T, "Tx": Tx} | {each: getattr(layout, each) for each in layout.__all__}
    exec(compile(source, file, "exec", dont_inherit=True), namespace)
    return namespace[name]


def test_a_jit_kernel_is_built_and_compiled_once_for_each_choice():
    a = np.zeros(3, "float32")
    before = ww.cache_info()
    add(a, size=3, amount=2)
    add(a, size=3, amount=2)
    add(a, size=3, amount=2.5)
    assert a.tolist() == [6.5] * 3
    assert ww.cache_info().compiles - before.compiles == 2
    assert ww.cache_info().hits - before.hits == 1
    assert add.specialize(size=3) is add.specialize(size=3, amount=1)
    assert add.specialize(size=3, amount=0.0) is not add.specialize(size=3, amount=-0.0)


def test_editing_a_captured_constant_gives_a_new_kernel(monkeypatch):
    a = np.zeros(1, "float32")
    add(a, size=1)
    monkeypatch.setitem(globals(), "STEP", 10)
    add(a, size=1)
    assert a[0] == 11


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "needs a value for size"),
        ({"size": 1, "sise": 2}, "no constexpr sise"),
        ({"size": [1]}, "hashable"),
    ],
)
def test_wrong_constexprs_are_type_errors(values, message):
    with pytest.raises(TypeError, match=message):
        add.specialize(**values)


def test_a_factorys_kernels_share_a_compilation_only_if_they_are_alike():
    def make(size):
        @T.prim_func
        def kernel(a: T.Buffer((size,))):
            T.device_entry()
            a[T.thread_id([4])] = 0

        return ww.compile(kernel, "sm_90a")

    assert make(4) is make(4)
    assert make(4) is not make(5)


def test_a_kernel_can_be_redefined_in_a_notebook_cell():
    a = np.zeros(1, "float32")
    first, second = (defined(CELL.format(name="k", tensor="a", step=n), "k") for n in (1, 20))
    first(a)
    second(a)
    assert a[0] == 21


def test_a_kernel_without_source_says_what_to_do():
    with pytest.raises(ww.CompileError, match="in a file, a notebook cell"):
        exec("@T.prim_func\ndef k(): pass", {"T": T})


@pytest.mark.parametrize(("gemm", "target"), [(hopper.gemm, "sm_90a"), (blackwell.gemm, "sm_100a")])
def test_the_default_target_is_one_that_the_kernel_suits(gemm, target):
    assert ww.compile(gemm).target == target


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120"])
def test_a_portable_kernel_assembles_for_every_target(target):
    assert ww.compile(add.specialize(size=64), target).resources.registers > 0


def test_the_ptx_names_the_python_lines():
    ptx = ww.compile(add.specialize(size=2), "sm_90a").ptx
    file = re.search(r'\.file\s+1 "(.*)"', ptx)[1]
    line = int(re.findall(r"\.loc\s+1 (\d+)", ptx[: ptx.index("st.global")])[-1])
    assert "+= amount * STEP" in linecache.getline(file, line)


def test_names_and_paths_stay_text_in_the_ptx():
    source = CELL.format(name="größe", tensor="λ", step=2)
    compiled = ww.compile(defined(source, "größe", '<ü "a\\b"\n.entry>'), "sm_90a")
    a = np.zeros(1, "float32")
    compiled(a)
    assert a[0] == 2
    assert compiled.cubin


def test_threads_compile_side_by_side():
    def ptx(size):
        return ww.compile(add.specialize(size=size, amount=7), "sm_100a").ptx

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(ptx, range(32, 48)))
    assert [int(re.search(r"\.reqntid (\d+)", text)[1]) for text in texts] == list(range(32, 48))


def test_a_loop_goes_round_with_its_warp_together():
    @T.prim_func
    def kernel(a: T.Buffer((8,), "int32"), n: T.int32):
        T.device_entry()
        lane = T.thread_id([32])
        for i in range(n):
            T.cuda.cta_sync()
            if lane == 0:
                a[i] = i

    last = kernel._ir.stages("sm_90a")[-1][1].splitlines()
    assert (
        [line for line in last if "warp_sync" in line]
        == last[-1:]
        == [8 * " " + "T.cuda.warp_sync()"]
    )


@pytest.mark.parametrize(("gemm", "target"), [(hopper.gemm, "sm_90a"), (blackwell.gemm, "sm_100a")])
def test_no_loop_works_out_a_descriptors_origin(gemm, target):
    last = gemm.specialize()._ir.stages(target)[-1][1]
    assert re.findall(r"(?m)^( +).*& 262143", last) == [4 * " "] * 2


def test_each_buffer_of_a_parallel_assignment_takes_its_own_name():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([1])
        first, second = T.alloc_local((2,)), T.alloc_local((2,))
        assert (first.name, second.name) == ("first", "second")

    assert "second = T.alloc_local" in kernel.script()


@pytest.mark.parametrize("test", [lambda a: a == 0, lambda a: a[0:1] != 0, lambda a: a[0] == a])
def test_a_tile_is_not_compared_with_a_number(test):
    with pytest.raises(ww.CompileError, match="is a tile, and operators take numbers"):

        @T.prim_func
        def kernel(a: T.Buffer((4,), "int32")):
            T.device_entry()
            if test(a):
                a[T.thread_id([1])] = 1


def test_a_buffer_that_a_plain_class_holds_is_named_after_its_attribute():
    class Stage:
        def __init__(self, pool):
            self._keys = pool.alloc((4,), "int32")
            self.barriers: Pipeline = Pipeline(pool, 1, full="mbar", empty="mbar")

    class Storage:
        def __init__(self, pool):
            self.stage = Stage(pool)

    @T.prim_func
    def kernel(out: T.Buffer((1,), "int32")):
        T.device_entry()
        T.thread_id([32])
        pool = T.SMEMPool()
        storage = Storage(pool)
        pool.commit()
        out[0] = storage.stage._keys[0]

    names = [each.name for each in ww.compile(kernel, "sm_90a")._artifact.names.shared]
    parts = "keys", "barriers.full", "barriers.empty"
    assert names == [f"storage.stage.{part}" for part in parts]
