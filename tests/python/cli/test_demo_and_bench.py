import json

import pytest

from warpwright._devices import current_gpu


def test_the_demo_compiles_assembles_runs_and_checks(cli):
    status, out, err = cli("demo")
    assert (status, err) == (0, "")
    assert "step10_launch_control" in out
    assert "PTX for sm_100a" in out
    assert " 0 bytes spilled" in out
    assert "agrees with NumPy" in out


@pytest.mark.parametrize("argv", [["--shape", "8x8"], ["--shape", "0x8x8"], ["--rounds", "1"]])
def test_bench_refuses_what_it_cannot_time(cli, argv):
    status, out, err = cli("bench", *argv)
    assert (status, out) == (2, "")
    assert argv[0] in err


def test_bench_gives_no_figures_without_a_gpu(cli, monkeypatch):
    monkeypatch.setattr("warpwright._devices.current_gpu", lambda: None)
    status, out, err = cli("bench")
    assert (status, out) == (2, "")
    assert "needs a GPU" in err


@pytest.mark.gpu
def test_bench_reports_both_sides_as_a_table_or_as_json(cli):
    argv = ["bench", "--shape", "256x384x128", "--dtype", "float16", "--rounds", "3"]
    assert "\n256x384x128 " in cli(*argv).out

    report = json.loads(cli(*argv, "--json").out)
    [result] = report["results"]
    assert (report["gpu"], result["shape"]) == (current_gpu().name, [256, 384, 128])
    assert result["speedup"] == result["cublas"]["seconds"] / result["warpwright"]["seconds"]


@pytest.mark.gpu
def test_bench_will_not_time_a_wrong_result(cli, monkeypatch):
    def all_but_the_last_row(a, b, out):
        out[:-1] = a[:-1] @ b

    monkeypatch.setattr("warpwright.ops.matmul", all_but_the_last_row)
    status, out, err = cli("bench", "--shape", "256x256x256")
    assert (status, out) == (1, "")
    assert "ops.matmul is wrong at 256x256x256" in err
