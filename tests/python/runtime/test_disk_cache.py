import os
import shutil
import subprocess
import sys

import pytest

import warpwright as ww
from warpwright._base import cache, toolkit
from warpwright._jit import compilations

KERNEL = """
import numpy as np, warpwright as ww
from warpwright import lang as T

VALUE = {value}

@T.prim_func
def fill(x: T.Buffer((32,), "int32")):
    T.device_entry()
    me = T.thread_id([32])
    pair = T.alloc_local((2,), "int32")
    pair[me % 2] = VALUE
    x[me] = pair[me % 2]

compiled = ww.compile(fill, "sm_90a")
x = np.zeros(32, "int32")
compiled(x)
print(x[5], ww.cache_info().compiles, compiled.resources.registers > 0)
"""

pytestmark = pytest.mark.filterwarnings("ignore::warpwright.CompileWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def script(tmp_path):
    (tmp_path / "fill.py").write_text(KERNEL.format(value=7))
    return tmp_path / "fill.py"


@pytest.fixture
def run_afresh(script, capsys):
    """Runs the script with nothing in memory. Gives its result, and how much it compiled."""

    def run(target="sm_90a"):
        compilations._recent.clear()
        before = ww.cache_info().compiles
        exec(compile(script.read_text().replace("sm_90a", target), script, "exec"), {})
        return int(capsys.readouterr().out.split()[0]), ww.cache_info().compiles - before

    return run


def entries(folder):
    return sorted(folder.rglob("*.entry"))


def test_eight_cold_processes_share_a_cache_and_a_ninth_compiles_nothing(
    script, folder, tmp_path, monkeypatch
):
    log, ptxas = tmp_path / "log", tmp_path / "ptxas"
    ptxas.write_text(f'#!/bin/sh\necho >>"{log}"; exec "{toolkit.require_tool("ptxas")}" "$@"\n')
    ptxas.chmod(0o755)
    monkeypatch.setenv("WARPWRIGHT_PTXAS", str(ptxas))
    command = [sys.executable, "-Wignore", script]
    cold = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert {each.communicate(timeout=300)[0] for each in cold} <= {"7 0 True\n", "7 1 True\n"}
    assert len([path for path in folder.rglob("*") if path.is_file()]) == 2  # and no draft

    log.unlink()
    assert subprocess.check_output(command, text=True, timeout=300) == "7 0 True\n"
    assert not log.exists()

    os.utime(ptxas, (0, 0))  # as if it were upgraded
    assert subprocess.check_output(command, text=True, timeout=300) == "7 0 True\n"
    assert log.exists()


def test_the_key_follows_constants_lines_the_target_and_the_build(run_afresh, script, monkeypatch):
    assert [run_afresh(), run_afresh()] == [(7, 1), (7, 0)]
    script.write_text(KERNEL.format(value=18))
    assert run_afresh() == (18, 1)
    script.write_text(KERNEL.format(value="2 * 9"))
    assert run_afresh() == (18, 0)
    script.write_text("\n" + KERNEL.format(value=18))
    assert run_afresh() == (18, 1)
    assert run_afresh("sm_100a") == (18, 1)
    assert b"GNU\0" in compilations.BUILD
    monkeypatch.setattr(compilations, "BUILD", b"another")
    assert run_afresh() == (18, 1)


def test_a_hit_warns_as_the_compile_did(run_afresh):
    with pytest.warns(ww.CompileWarning) as caught:
        assert [run_afresh(), run_afresh()] == [(7, 1), (7, 0)]
    first, second = [(str(each.message), each.filename, each.lineno) for each in caught]
    assert first == second


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:99] + b"\xff" + entry[100:]],
    ids=["emptied", "truncated", "altered"],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(run_afresh, folder, damage):
    run_afresh()
    for entry in entries(folder):
        entry.write_bytes(damage(entry.read_bytes()))
    assert [run_afresh(), run_afresh()] == [(7, 1), (7, 0)]


def test_an_entry_under_anothers_name_is_a_miss(run_afresh, folder):
    run_afresh()
    first, second = entries(folder)
    contents = first.read_bytes()
    shutil.copy(second, first)
    second.write_bytes(contents)
    assert run_afresh() == (7, 1)


def test_a_cache_that_cannot_be_written_is_still_read(run_afresh, script, folder, monkeypatch):
    def refuse(*args):  # permissions would not stop root
        raise PermissionError

    run_afresh()
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert run_afresh() == (7, 0)
    script.write_text(KERNEL.format(value=18))
    assert run_afresh() == (18, 1)
    assert len([path for path in folder.rglob("*") if path.is_file()]) == 2


def test_a_cache_that_cannot_be_made_is_done_without(run_afresh, folder):
    folder.write_text("a file is in the way")
    assert [run_afresh(), run_afresh()] == [(7, 1), (7, 1)]


def test_the_least_recently_used_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "1")
    keys = [cache.key_of(i) for i in range(300)]
    cache.store(keys[0], "kept in use", bytes(10_000))
    stranger = entries(folder)[0].with_name("thesis.tex")
    stranger.write_bytes(bytes(1 << 20))
    for age, key in enumerate(keys[1:]):
        cache.store(key, None, bytes(10_000))
        os.utime(cache._path(key), (age, age))  # the clock is coarser than this loop
        assert cache.load(keys[0])
    assert 1 << 19 < sum(entry.stat().st_size for entry in entries(folder)) <= 1 << 20
    assert (cache.load(keys[1]), bool(cache.load(keys[-1])), stranger.exists()) == (None, 1, 1)


def test_a_size_of_zero_turns_it_off_and_nonsense_is_refused(run_afresh, folder, monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "0")
    assert [run_afresh(), run_afresh(), folder.exists()] == [(7, 1), (7, 1), False]
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "1G")
    with pytest.raises(ww.Error, match="WARPWRIGHT_CACHE_MB is '1G'"):
        run_afresh()
