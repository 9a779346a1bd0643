"""Pictures are read back as XML, so that what is checked is what a reader sees."""

from xml.etree import ElementTree

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright import pictures
from warpwright.cli import main
from warpwright.layout import (
    S,
    TileLayout,
    mma_shared_layout,
    tmem_datapath_layout,
    wgmma_accumulator_layout,
)
from warpwright.pipeline import MBarrier, TMABar

HOSTILE = '<script>&"\x01'


def elements(picture, tag):
    return ElementTree.fromstring(picture.svg).findall(f".//{{*}}{tag}")


def lines(picture):
    """The words of each line of text, from the top down and from left to right."""
    rows = {}
    for text in elements(picture, "text"):
        rows.setdefault(round(float(text.get("y"))), []).append((float(text.get("x")), text.text))
    return [[words for _, words in sorted(row)] for _, row in sorted(rows.items())]


def tips(picture):
    return [title.text for title in elements(picture, "title")]


@pytest.mark.parametrize("row", [0, 5])
def test_a_swizzle_moves_each_rows_chunks_to_other_banks(row):
    picture = pictures.layout(mma_shared_layout("float16", 3, (8, 64)), (8, 64), dtype="float16")
    banks = [str(4 * (word // 4 ^ row) + word % 4) for word in range(32)]
    assert banks in [line[-32:] for line in lines(picture)]


def test_an_accumulators_corner_shows_threads_over_registers():
    layout = wgmma_accumulator_layout((64, 32))
    drawn = lines(pictures.layout(layout, (64, 32), region=[(24, 25), (8, 12)]))
    assert ["T32", "T32", "T33", "T33"] in drawn
    assert ["r6", "r7", "r6", "r7"] in drawn


def test_halves_share_a_column_of_tensor_memory():
    layout = tmem_datapath_layout("D", 128, 4)
    picture = pictures.layout(
        layout, (128, 4), by="column", dtype="float16", region=[(9, 10), (0, 4)]
    )
    assert ["c0", "c1"] in lines(picture)
    assert ["L9", "L9"] in lines(picture)


@pytest.mark.parametrize(
    ("shape", "options", "says"),
    [
        ((512, 511), {}, "not the shape"),
        ((512, 512), {}, "draw a region"),
        ((512, 512), {"by": "thread"}, "by bank or address"),
        ((512, 512), {"region": [(0, 8), (8, 513)]}, "is not a .begin, end."),
    ],
)
def test_a_layout_that_cannot_be_drawn_says_why(shape, options, says):
    with pytest.raises(ValueError, match=says):
        pictures.layout(TileLayout(S[512, 512]), shape, **options)


def test_the_layout_command_writes_the_same_picture(tmp_path, capfd):
    command = ["layout", "S[(4, 8) : (1, 4)]", "--shape", "4x8", "--by", "address"]
    assert main([*command, "-o", str(tmp_path / "a.svg")]) == 0
    pictures.layout(TileLayout(S[(4, 8) : (1, 4)]), (4, 8), by="address").save(tmp_path / "b.svg")
    assert (tmp_path / "a.svg").read_text() == (tmp_path / "b.svg").read_text()
    assert main(["layout", "nothing", "--shape", "4x8"]) == 2
    assert "NameError" in capfd.readouterr().err


def test_a_memory_map_gives_each_buffers_type_start_and_size():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([128])
        pool = T.SMEMPool()
        tiles = pool.alloc_mma((3, 64, 64))
        tmem = T.TMEMPool(pool, 256)
        scores = tmem.alloc((128, 64))
        weights = tmem.alloc((128, 64), "bfloat16")

    drawn = lines(pictures.memory(ww.compile(kernel, "sm_100a")))
    assert ["tiles", "float16[3, 64, 64]", "0", "24,576"] in drawn
    assert ["weights", "bfloat16[128, 64]", "64", "32"] in drawn
    assert ["Tensor memory: 96 of 512 columns", "start", "size"] in drawn


def traced(taken, role="reader"):
    """A loader brings three tiles through one stage, and a reader waits for `taken` of them."""

    @T.prim_func
    def relay(X: T.Buffer((3, 8, 32))):
        T.device_entry()
        pool = T.SMEMPool()
        stage = pool.alloc((8, 32), align=128)
        full = TMABar(pool, 1)
        empty = MBarrier(pool, 1)
        full.init(1)
        empty.init(32)
        T.cuda.cta_sync()
        with T.role("loader"):
            if T.ptx.elect_sync():
                for i in range(3):
                    empty.wait(0, (i + 1) % 2)
                    full.arrive(0, stage.nbytes)
                    T.tile.copy_async(stage, X[i], mbar=full.ptr_to([0]))
        with T.role(role):
            for i in range(taken):
                full.wait(0, i % 2)
                empty.arrive(0)

    compiled = ww.compile(relay, "sm_90a")
    x = np.zeros((3, 8, 32), np.float32)
    assert compiled.simulate(x, on_error="continue").trace is None
    with ww.record(trace=True):
        return compiled.simulate(x, on_error="continue")


def test_a_trace_puts_each_copy_between_the_waits_that_guard_it():
    run = traced(3)
    loads = [each for each in run.trace if each.kind == "load"]
    frees, fills = (
        [each for each in run.trace if (each.kind, each.subject) == ("wait", name)]
        for name in ("empty", "full")
    )
    assert [(each.role, each.subject) for each in loads] == [("loader", "stage")] * 3
    assert "copy_async" in loads[0].source
    for free, load, fill in zip(frees, loads, fills, strict=True):
        assert free.end < load.begin < load.end < fill.end

    picture = pictures.timeline(run)
    assert sum(tip.startswith("load: stage, at test_pictures.py:") for tip in tips(picture)) == 3
    assert "order, not time" in picture.svg
    assert "never ended" not in picture.svg


def test_a_deadlock_is_a_wait_that_never_ends_and_names_stay_text():
    run = traced(4, role=HOSTILE)
    [stuck] = [each for each in run.trace if each.end is None]
    assert (stuck.role, stuck.subject) == (HOSTILE, "full")
    picture = pictures.timeline(run)
    assert "never ended" in picture.svg
    assert HOSTILE.replace("\x01", "\ufffd") in [text.text for text in elements(picture, "text")]
    assert elements(picture, "script") == []
