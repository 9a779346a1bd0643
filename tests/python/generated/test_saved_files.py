"""However an editor saves a kernel's file, it compiles to the same instructions."""

import runpy

import pytest

import warpwright as ww

CLEAN = '''\
from warpwright import lang as T


@T.inline
def scaled(value, factor):
    """Two lines
    of text."""
    return value * factor


@T.prim_func
def kernel(A: T.Buffer((64,), "float32"), gain: T.float32):
    T.device_entry()
    lane = T.thread_id([64])  # comment
    total = scaled(A[lane], gain)
    if lane < 7:
        total += 1.5
    A[lane] = total
'''
RENAMED = CLEAN.replace("total", "größe").replace("lane", "线程").replace("gain", "γ")  # noqa: RUF001
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "form feed": CLEAN.replace("\n\n\n", "\n\f\n").encode(),
    "comments": CLEAN.replace("comment", "注释 é \u2028 🙂").encode(),
    "latin-1": f"# coding: latin-1\n{CLEAN.replace('comment', 'größe')}".encode("latin-1"),
    "names": RENAMED.encode(),
}


def compiled(path, content, name="kernel"):
    path.parent.mkdir()
    path.write_bytes(content)
    return ww.compile(runpy.run_path(str(path))[name], "sm_90a")


def instructions(kernel):
    lines = [line.split("//")[0].strip() for line in kernel.ptx.split("\n")]
    found = [line.replace(kernel.name, "") for line in lines if line.endswith(";")]
    assert any(line.startswith("mul.") for line in found)
    return found


@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_instructions_however_it_is_saved(way, tmp_path):
    clean = compiled(tmp_path / "clean" / "kernel.py", CLEAN.encode())
    saved = compiled(tmp_path / "my kernels" / "kernel.py", SAVED[way])
    assert instructions(saved) == instructions(clean)


def test_a_kernel_whose_name_and_path_are_not_ascii_assembles(tmp_path):
    clean = compiled(tmp_path / "clean" / "kernel.py", CLEAN.encode())
    text = RENAMED.replace("def kernel", "def maßstab").encode()
    saved = compiled(tmp_path / 'größe "1"' / "核 函数.py", text, "maßstab")
    assert instructions(saved) == instructions(clean)
    assert saved.cubin
