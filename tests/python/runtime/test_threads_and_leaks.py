import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from leaks import bytes_kept_by_each

import warpwright as ww
from warpwright import lang as T
from warpwright._jit import compilations
from warpwright.kernels.add_tile import TILE, add_tile


def fill(value, steps=1):
    @T.prim_func
    def fill(x: T.Buffer((32,), "int32")):
        T.device_entry()
        i = T.thread_id([32])
        for _ in T.static(range(steps)):
            x[i] = x[i] * x[i] + value

    return fill


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


def test_many_threads_build_and_simulate_at_once_and_compile_each_kernel_once(switch_interval):
    shared = fill(1000)

    def work(i):
        own, common = np.zeros((2, 32), "int32")
        with ww.record() as runs:
            fill(i % 12)(own)
            shared(common)
        return own[7], common[7], len(runs)

    switch_interval(1e-5)
    before = ww.cache_info().compiles
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(48))) == [(i % 12, 1000, 2) for i in range(48)]
    assert ww.cache_info().compiles - before == 13


@pytest.mark.parametrize("step", ["compile", "simulate"])
def test_other_threads_run_meanwhile(step, switch_interval, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "0")  # reading a file would release the GIL too
    kernel, x = fill(len(step), steps=200), np.zeros(32, "int32")
    ww.compile(kernel, "sm_100a")(x)
    work = {"compile": lambda: kernel._ir.compile("sm_90a", False), "simulate": lambda: kernel(x)}
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (may_run.wait(), has_run.set()))
    switch_interval(1000)  # so that Python never takes the GIL from this thread
    other.start()
    may_run.set()
    for _ in range(1000):
        if has_run.is_set():
            break
        work[step]()
    ran = has_run.is_set()
    other.join()
    assert ran


def test_a_thousand_compiles_leak_nothing(monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "0")
    monkeypatch.setattr(compilations, "_RECENT_LIMIT", 1)
    monkeypatch.setattr(compilations, "_recent", type(compilations._recent)())
    assert bytes_kept_by_each(lambda i: ww.compile(fill(10_000 + i), "sm_90a"), 50, 1000) < 16


def test_simulated_calls_leak_nothing():
    kernel, x = fill(0), np.zeros(32, "int32")
    assert bytes_kept_by_each(lambda i: kernel(x), 50, 1000) < 16


@pytest.mark.gpu("sm_90a")
def test_a_million_launches_leak_nothing():
    import torch

    a, b, d = torch.randn(3, *TILE, dtype=torch.float16, device="cuda")
    add_tile(a, b, d)
    references = sys.getrefcount(a)
    assert bytes_kept_by_each(lambda i: add_tile(a, b, d), 10_000, 1_000_000) < 1
    assert (d.equal(a + b), sys.getrefcount(a)) == (True, references)
