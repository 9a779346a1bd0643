import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import warpwright as ww
from warpwright import _runtime
from warpwright.kernels.add_tile import TILE, add_tile

# add_tile, as each version of the format has stored it. These files never change.
STORED = sorted((Path(__file__).parent / "stored").glob("*.wwk"))
HEADER_BYTES = 40


@pytest.fixture
def saved(tmp_path):
    ww.compile(add_tile, "sm_90a").save(tmp_path / "add tile.wwk")
    return tmp_path / "add tile.wwk"


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_file_from_any_release_still_runs(path, random, poisoned):
    a, b, d = random(TILE, "float16"), random(TILE, "float16"), poisoned(TILE, "float16")
    kernel = ww.load(path, "sm_100a")
    assert kernel.simulate(a, b, d).findings == []
    assert (d == a + b).all()
    with pytest.raises(ww.ArgumentError, match=r"B has shape \(64, 32\), but needs \(M, N\)"):
        kernel(a, b[:, :32].copy(), d)


def test_the_current_format_has_a_stored_file(saved):
    assert saved.read_bytes()[:16] in [path.read_bytes()[:16] for path in STORED]


def test_a_saved_kernel_comes_back_whole(saved):
    compiled, loaded = ww.compile(add_tile, "sm_90a"), ww.load(saved)
    assert (loaded.ptx, loaded._artifact.cubin) == (compiled.ptx, compiled.cubin)
    assert _runtime.write_artifacts([loaded._artifact]) == saved.read_bytes()
    with pytest.raises(ww.ArgumentError, match="no code for sm_80; it has sm_90a"):
        ww.load(saved, "sm_80")


def test_a_file_that_cannot_be_written_is_named_as_it_was_given(saved):
    for folder in (saved.with_name("absent"), saved):
        with pytest.raises((FileNotFoundError, NotADirectoryError)) as caught:
            ww.load(saved).save(folder / "k.wwk")
        assert caught.value.filename == str(folder / "k.wwk")


def test_loading_and_running_import_no_compiler(saved):
    script = f"""
import sys, numpy as np, warpwright as ww
sys.modules["warpwright._compiler"] = None
a, b, d = np.ones((3, *{TILE}), "float16")
ww.load({str(saved)!r})(a, b, d)
assert (d == 2).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.gpu("sm_90a")
def test_a_loaded_kernel_launches_with_no_ptxas(saved, monkeypatch):
    import torch

    monkeypatch.setattr("warpwright._base.toolkit.assemble", None)
    a, b, d = torch.randn(3, *TILE, dtype=torch.float16, device="cuda")
    ww.load(saved)(a, b, d)
    assert d.equal(a + b)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: b"", "not a Warpwright kernel file"),
        (lambda file: b"\x7fELF" + file, "not a Warpwright kernel file"),
        (lambda file: file.replace(b"\r\n", b"\n"), "not a Warpwright kernel file"),
        (lambda file: file[:20], "truncated"),
        (lambda file: file[:-1], r"truncated: it has \d+ of \d+ bytes"),
        (lambda file: file + b"\0", "damaged"),
        (lambda file: file[:8] + struct.pack("<Q", 99) + file[16:], "format 99, but .* update"),
    ],
)
def test_a_file_that_is_not_ours_or_not_whole_is_refused(saved, spoil, cause):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(ww.FormatError, match=f"add tile.wwk: .*{cause}"):
        ww.load(saved)


def test_no_changed_bit_goes_unnoticed(saved):
    file = saved.read_bytes()
    anywhere = np.random.default_rng(0).integers(8 * len(file), size=300)
    for bit in [*range(8 * HEADER_BYTES), *anywhere]:
        changed = bytearray(file)
        changed[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ww.FormatError):
            _runtime.read_artifacts(bytes(changed))


def test_the_index_is_plain_json(saved):
    file = saved.read_bytes()
    [size] = struct.unpack_from("<Q", file, HEADER_BYTES - 8)
    [entry] = json.loads(file[HEADER_BYTES:][:size])["artifacts"]
    start, length = entry["ptx"]
    assert file[HEADER_BYTES + size + start :][:length].decode() == ww.load(saved).ptx
