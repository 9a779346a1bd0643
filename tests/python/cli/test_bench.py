import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from warpwright import ArgumentError, Timing, _runtime
from warpwright._base.devices import current_gpu
from warpwright._bench.suites import SUITES, Case, Suite
from warpwright.kernels.add_tile import TILE, add_tile
from warpwright.ops._core import tuning


@pytest.fixture
def suite(monkeypatch):
    """Registers a suite that needs no GPU."""

    def register(cases, name="made-up"):
        monkeypatch.setitem(SUITES, name, Suite("for a test", needs=(), rounds=3))
        module = SimpleNamespace(cases=cases)
        monkeypatch.setitem(
            sys.modules, f"warpwright._bench.suites.{name.replace('-', '_')}", module
        )

    return register


def case(name, ours, error=0.0, **peers):
    sides = {peer: lambda figure=figure: figure for peer, figure in peers.items()}
    return Case(name, lambda: ours, sides, lambda: (error, 1e-3), flop=10**12, measure="seconds")


def test_the_speed_up_is_over_the_best_peer(cli, suite):
    suite(lambda: [case("a", 0.002, slow=0.1, quick=0.004), case("b", 0.001, slow=0.008)])
    status, out, _ = cli("bench", "made-up")
    assert status == 0
    assert "a 2.0 0.0% 500 100.0 0.0% 10 4.0 0.0% 250 2.000" in " ".join(out.split())
    assert "geometric mean 4.000, least 2.000" in out

    report = json.loads(cli("bench", "made-up", "--json", "--only", "b").out)
    [row] = report["suites"]["made-up"]["cases"]
    assert (row["name"], row["speedup"], row["sides"]["slow"]["median"]) == ("b", 8.0, 0.008)


@pytest.mark.parametrize("error", [1.0, math.nan])
def test_a_case_that_fails_its_check_gets_no_figure(cli, suite, error):
    suite(lambda: [case("a", 0.002, error, peer=0.1)])
    status, out, err = cli("bench", "made-up", "--json")
    assert (status, out) == (1, "")
    assert "made-up is wrong at a" in err

    suite(lambda: [case("b", 0.002)], "sound")
    status, out, _ = cli("bench", "made-up", "sound", "--json")
    report = json.loads(out)
    assert (status, report["failures"], list(report["suites"])) == (1, ["made-up"], ["sound"])


def test_options_replace_a_suites_defaults(cli, suite):
    suite(lambda shapes=((1, 2),): [case(f"is {shape}", 1.0) for shape in shapes])
    assert "is (1, 2)" in cli("bench", "made-up").out
    assert "is (3, 4)" in cli("bench", "made-up", "--shape", "3x4").out


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("made-up --shape 8x8x8", "has 2 sizes, not 3"),
        ("made-up --shape 0x8", "is not a shape"),
        ("made-up --layout nn", "takes no --layout"),
        ("made-up --only zebra", "no case has 'zebra'"),
        ("--shape 8x8", "name one"),
        ("--rounds 1", "--rounds"),
        ("mat", "no suite 'mat'; choose from"),
        ("matmul", "needs a GPU"),
    ],
)
def test_bench_refuses_what_it_cannot_time(cli, suite, monkeypatch, argv, cause):
    monkeypatch.setattr("warpwright._base.devices.current_gpu", lambda: None)
    suite(lambda shapes=((1, 2),): [case("a", 1.0)])
    status, out, err = cli("bench", "--json", *argv.split())
    assert (status, out) == (2, "")
    assert cause in err


@pytest.mark.gpu
def test_bench_times_matmul_beside_cublas(cli):
    argv = ["matmul", "--shape", "256x384x128", "--dtype", "float16", "--rounds", "3", "--json"]
    report = json.loads(cli("bench", *argv).out)
    [row] = report["suites"]["matmul"]["cases"]
    assert (report["gpu"], row["name"]) == (current_gpu().name, "256x384x128")
    assert row["speedup"] == row["sides"]["cuBLAS"]["median"] / row["sides"]["Warpwright"]["median"]


@pytest.mark.gpu
def test_bench_will_not_time_a_wrong_product(cli, monkeypatch):
    def all_but_the_last_row(a, b, out):
        out[:-1] = a[:-1] @ b

    monkeypatch.setattr("warpwright.ops.matmul", all_but_the_last_row)
    status, out, err = cli("bench", "matmul", "--shape", "256x256x256", "--json")
    assert (status, out) == (1, "")
    assert "matmul is wrong at 256x256x256" in err


def test_tuning_makes_an_op_take_the_fastest_right_choice(cli, suite, monkeypatch, tmp_path):
    times = {"by rule": 3.0, "quick": 2.0, "wrong": 1.0, "unsuited": 0.5}
    gpu, other = (SimpleNamespace(name=name) for name in ("B200", "H100"))

    def plan(gpu, size):
        return tuning.choose("op", gpu, size, "by rule", lambda: list(times))

    op = tuning.cached(lambda: plan(gpu, 8))

    def check():
        if op() == "unsuited":
            raise ArgumentError
        return float(op() == "wrong"), 0.0

    def pretend_to_time(calls, rounds):
        return {name: Timing((call(),) * rounds) for name, call in calls.items()}

    monkeypatch.setattr("warpwright._tuning.timing.time_interleaved", pretend_to_time)
    monkeypatch.setenv("WARPWRIGHT_CACHE_DIR", str(tmp_path))
    suite(lambda: [Case("a", lambda: times[op()], {}, check)])
    assert op() == "by rule"
    status, out, err = cli("bench", "made-up", "--tune", "--json")
    assert (status, "a: wrong is wrong" in err) == (0, True)
    assert json.loads(out)["suites"]["made-up"]["cases"][0]["sides"]["Warpwright"]["median"] == 2
    assert [op(), plan(gpu, 9), plan(other, 8), plan(None, 8)] == ["quick", *["by rule"] * 3]

    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "0")
    assert cli("bench", "made-up", "--tune").status == 2


def test_a_saved_report_is_drawn_with_its_roofline(cli, suite):
    suite(lambda: [replace(case("a <wide> one", 0.002, rival=0.003), bytes=10**9)])
    report = json.loads(cli("bench", "made-up", "--json").out)
    Path("saved.json").write_text(json.dumps(report | {"roofs": {"bytes": 3e12, "flop": 7e14}}))
    assert cli("bench", "--from", "saved.json", "--plot", "plots").status == 0

    def words(name):
        return [
            text.strip() for text in ElementTree.parse(f"plots/{name}.svg").getroot().itertext()
        ]

    assert {"a <wide> one", "1.50"} <= set(words("made-up"))
    assert "made-up, beside rival: 1.50" in words("summary")
    assert any("3.00 TB/s" in text and "700 TFLOP/s" in text for text in words("roofline"))

    Path("saved.json").write_text("[]")
    assert "is not what" in cli("bench", "--from", "saved.json", "--plot", "plots").err


def test_the_launch_suites_kernel_adds_through_three_tensor_maps(run, random, poisoned):
    a, b, d = random(TILE, "float16"), random(TILE, "float16"), poisoned(TILE, "float16")
    arguments = run(add_tile, a, b, d)._artifact.arguments
    assert (d == a + b).all()
    assert sum(isinstance(each, _runtime.TensorMapRecipe) for each in arguments) == 3
