import numpy as np
import pytest
from mistakes import HANGS, LAUNCH_FAILURES, WRONG_VALUES
from seeding import BLACKWELL_GEMM, EXCHANGE, GEMMS, HOPPER, PRODUCTS, edited_copy, runs

import warpwright as ww
from warpwright.cli import main

SEEDS = range(12)

KINDS = {
    "deadlock": {"deadlock"},
    "race": {
        "barrier-bytes", "barrier-overrun", "data-race", "missing-proxy-fence",
        "named-barrier-clash", "peer-lifetime", "register-in-flight", "tmem-load-wait",
    },
    "out-of-bounds": {"misaligned", "out-of-bounds"},
    "uninitialized": {"barrier-uninitialized", "unwritten-memory", "unwritten-register"},
    "misuse": {"divergent-collective", "tmem-allocation", "tmem-in-use", "tmem-lanes"},
}  # fmt: skip


@pytest.mark.parametrize(
    ("target", "kernel"), [*GEMMS.items(), *PRODUCTS.items(), *EXCHANGE.items()]
)
def test_without_a_mistake_each_kernel_is_right_and_clean(target, kernel, tmp_path):
    for run, output, expected in runs(edited_copy(kernel, {}, tmp_path), target, SEEDS):
        assert not run.findings, run.findings[0]
        np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize(
    ("mistake", "target"),
    [
        pytest.param(mistake, target, id=f"{mistake.name}, {target}")
        for mistake in HANGS + WRONG_VALUES + LAUNCH_FAILURES
        for target in mistake.kernels
    ],
)
def test_a_mistake_is_named_under_every_seed(mistake, target, tmp_path):
    path = edited_copy(mistake.kernels[target], mistake.edits, tmp_path)
    for run, _, _ in runs(path, target, SEEDS):
        causes = [each for each in run.findings if each.name not in mistake.symptoms]
        assert causes, f"seed {run.seed} finds only {[each.name for each in run.findings]}"
        finding = causes[0]
        report = f"seed {run.seed}:\n{finding}"

        assert finding.name == mistake.rule, report
        assert finding.name in KINDS[finding.kind], report
        # Hardware orders a use of a loaded register by itself, so that one is only a warning.
        assert (finding.level == "error") == (finding.name != "tmem-load-wait"), report
        lines = [place.source for place in finding.places if place.file == str(path)]
        assert any(mistake.at in line for line in lines), report
        prose = "\n".join(line for line in str(finding).splitlines() if " | " not in line)
        assert [words for words in mistake.says if words not in prose] == [], report
        if finding.name == "deadlock":  # it lists no warp that only pads a role's warpgroup
            assert len({bool(place.role) for place in finding.places}) == 1, report
        # A call stops at the first error, so that must give the advice too, whatever its rule.
        first = next(iter(run.errors), finding)
        assert mistake.says[-1] in finding.fix, report
        assert mistake.says[-1] in first.fix, f"seed {run.seed}:\n{first}"


@pytest.mark.parametrize(
    ("edits", "at", "cause"),
    [
        ({"T.cuda.warpgroup_sync(1)": "T.cuda.cta_sync()"}, "T.cuda.cta_sync()", "math"),
        (
            {
                '"loader")': '"loader", registers=120)',
                "warps=4)": "warps=4, registers=144)",
                "T.device_entry()": 'T.device_entry(); T.attr({"min_ctas_per_sm": 2})',
            },
            "registers=144",
            "registers in all",
        ),
    ],
    ids=["a CTA barrier under a role", "budgets beyond the register file"],
)
def test_what_roles_make_plain_is_refused_at_compile_time(edits, at, cause, tmp_path):
    path = edited_copy("hopper_gemm", edits, tmp_path)
    with pytest.raises(ww.CompileError) as refusal:
        next(runs(path, HOPPER, SEEDS))
    assert cause in refusal.value.cause
    assert at in path.read_text().splitlines()[refusal.value.line - 1]


@pytest.mark.parametrize(("target", "kernel"), GEMMS.items())
def test_the_check_command_names_a_mistake_in_a_file(target, kernel, tmp_path, capfd, monkeypatch):
    def check(edits):
        path = edited_copy(kernel, edits, tmp_path)
        status = main(
            [
                "check",
                f"{path}:kernel",
                "--target",
                target,
                "--reference",
                "expected",
                "--inputs",
                "inputs",
            ]
        )
        return path, status, *capfd.readouterr()

    monkeypatch.syspath_prepend(tmp_path)  # so that what the command adds is undone
    path, status, _, err = check({"phase=1": "phase=0"})
    source = [line.strip() for line in path.read_text().splitlines()]
    line = 1 + source.index("empty.wait(filling.stage, filling.phase)")
    assert status == 1
    assert f"{kernel}.py:{line}:" in err
    assert "[deadlock]" in err
    assert "initial phases" in err

    _, status, out, err = check({})
    assert (status, err) == (0, "")
    assert "agrees with the reference" in out


def test_a_count_that_one_warp_can_fill_is_blamed_even_where_it_shows_as_a_race(tmp_path):
    edits = {"unloaded.init(128)": "unloaded.init(32)"}
    path = edited_copy(BLACKWELL_GEMM["sm_100a"], edits, tmp_path)
    for run, _, _ in runs(path, "sm_100a", range(20)):
        assert "too low" in run.errors[0].fix, f"seed {run.seed}:\n{run.errors[0]}"
