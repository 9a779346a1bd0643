import json
import math
import sys
from types import SimpleNamespace

import pytest

from warpwright._devices import current_gpu
from warpwright.cli._suites import SUITES, Case, Suite


@pytest.fixture
def suite(monkeypatch):
    """Registers a suite named `made-up`, which needs no GPU."""

    def register(cases):
        monkeypatch.setitem(SUITES, "made-up", Suite("for a test", needs=(), rounds=3))
        module = SimpleNamespace(cases=cases)
        monkeypatch.setitem(sys.modules, "warpwright.cli._suites.made_up", module)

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
    monkeypatch.setattr("warpwright._devices.current_gpu", lambda: None)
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
