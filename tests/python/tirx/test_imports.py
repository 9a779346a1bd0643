"""The `tvm` package that TIRx programs import, and its host side."""

import importlib

import numpy as np
import pytest

import warpwright as ww


@pytest.fixture
def double(T):
    @T.prim_func
    def double(x: T.Buffer((32,), "float32"), y: T.Buffer((32,), "float32")):
        T.device_entry()
        lane = T.thread_id([32])
        y[lane] = 2 * x[lane]

    return double


def test_the_imports_of_a_tirx_program_resolve(tvm):
    from tvm.backend.cuda.lang.pipeline import TMABar
    from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode
    from tvm.script import tirx
    from tvm.script.tirx import tile
    from tvm.tirx.lang.tile_scheduler import ClusterPersistentScheduler2D
    from tvm.tirx.layout import TileLayout

    assert tirx.device_entry is ww.lang.device_entry
    assert tirx.float16x2 == "float16x2"
    assert tile.wg.cast is ww.lang.tile.wg.cast
    assert (TileLayout, SwizzleMode) == (ww.layout.TileLayout, ww.layout.SwizzleMode)
    assert TMABar is ww.pipeline.TMABar
    assert issubclass(ClusterPersistentScheduler2D, ww.scheduler.ClusterPersistentScheduler2D)


def test_an_installed_tvm_is_neither_shadowed_nor_mixed_in(without_tvm, tmp_path, monkeypatch):
    (tmp_path / "tvm.py").write_text("INSTALLED = True")
    monkeypatch.syspath_prepend(tmp_path)
    use_as_tvm = ww.use_as_tvm
    assert importlib.import_module("tvm").INSTALLED
    with pytest.raises(ww.Error, match="imported already"):
        use_as_tvm()


def test_asking_again_changes_nothing(tvm):
    ww.use_as_tvm()
    assert importlib.import_module("tvm") is tvm


def test_a_missing_name_says_that_warpwright_lacks_it(tvm, T):
    with pytest.raises(ImportError, match=r"tvm\.tirx\.analysis is not among"):
        from tvm.tirx import analysis  # noqa: F401
    with pytest.raises(ImportError, match="did you mean TileLayout"):
        from tvm.tirx.layout import TiledLayout  # noqa: F401
    with pytest.raises(AttributeError, match=r"tvm\.te is not among"):
        _ = tvm.te
    with pytest.raises(AttributeError, match=r"Tx\.wg\.permute_layout is not among"):
        _ = T.tile.wg.permute_layout
    with pytest.raises(ww.CompileError, match=r"T\.cuda\.grid_sync is not among"):

        @T.prim_func
        def kernel():
            T.device_entry()
            T.cuda.grid_sync()


def test_tvms_own_ir_can_be_imported_but_says_so_when_it_is_used(tvm):
    from tvm.tirx import StringImm
    from tvm.tirx.cuda.tile_primitive.copy import fallback
    from tvm.tirx.stmt_functor import StmtExprVisitor

    class Counter(StmtExprVisitor):
        pass

    with pytest.raises(ww.Error, match=r"tvm\.tirx\.StringImm is not among"):
        StringImm("text")
    with pytest.raises(ww.Error, match=r"stmt_functor\.StmtExprVisitor is not among"):
        Counter()
    with pytest.raises(AttributeError, match=r"copy\.fallback is not among"):
        _ = fallback.register


def test_tirx_spellings_stay_out_of_the_language(T):
    assert hasattr(T, "shared_scalar")
    assert hasattr(T.cuda, "cta_sum")
    assert not hasattr(ww.lang, "shared_scalar")
    assert not hasattr(ww.lang.cuda, "cta_sum")


def test_an_executable_is_called_in_each_of_tvms_ways(tvm, double):
    executable = tvm.compile(tvm.IRModule({"main": double}), tvm.target.Target("cuda"))
    x = tvm.runtime.tensor(np.arange(32, dtype="float32"), device=tvm.cuda())
    for function in (executable, executable.mod, executable["main"], executable.jit().main):
        y = tvm.runtime.tensor(np.zeros(32, "float32"))
        function(x, y)
        assert y.numpy().tolist() == list(range(0, 64, 2))
    with pytest.raises(AttributeError, match="no function mian; it has main"):
        executable.mian(x, y)


def test_the_target_in_force_chooses_the_chip(tvm, double):
    with tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}):
        executable = tvm.compile(double)
    assert ".target sm_90a" in executable.mod.imports[0].inspect_source("cuda")
    with pytest.raises(ww.ArgumentError, match='compiles for "cuda"'):
        tvm.target.Target("llvm")


def test_a_data_type_knows_its_size(tvm):
    wide, narrow = tvm.DataType("float16x4"), tvm.DataType("float4_e2m1fn")
    assert (wide.bits, wide.lanes, wide.itemsize) == (16, 4, 8)
    assert (narrow.bits, narrow.lanes, narrow.itemsize) == (4, 1, 1)
