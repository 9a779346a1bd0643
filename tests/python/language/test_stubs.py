"""Editors and type checkers know the instructions and tile operations."""

import re
import subprocess
import sys

import pytest

from warpwright.lang._stubs import stubs

USES = """\
from warpwright import lang as T
from warpwright.lang import tile as Tx

def uses(bar: T.Expr, tile: T.Tile) -> None:
    T.ptx.mbarrier.arrive(bar, remote=1, pred=T.ptx.elect_sync())
    T.ptx.mbarrier.arrive.expect_tx(bar, 128)
    T.ptx.inline("trap;", volatile=True)
    Tx.wg.cast(tile, tile)
    Tx.copy(tile, tile)
    T.ptx.mbarrier.arive(bar)  # wrong
    T.ptx.mbarrier.init(bar)  # wrong
    T.ptx.shfl_sync("sideways", bar, 1)  # wrong
    T.cuda.cta_sync(0)  # wrong
    Tx.cta.copy(tile, source=tile)  # wrong
    Tx.transpose(tile)  # wrong
"""


def test_the_stubs_match_the_compilers_tables():
    for path, text in stubs().items():
        assert path.read_text("utf-8") == text, "run `python -m warpwright.lang._stubs`"


def test_a_type_checker_finds_exactly_the_wrong_calls(tmp_path):
    pytest.importorskip("mypy", reason="needs mypy")
    (tmp_path / "uses.py").write_text(USES)
    (tmp_path / "warpwright").symlink_to(next(iter(stubs())).parents[1])
    options = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
    command = [sys.executable, "-m", "mypy", *options, "uses.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    flagged = set(map(int, re.findall(r"^uses.py:(\d+): error", report.stdout, re.MULTILINE)))
    assert flagged == {i for i, line in enumerate(USES.splitlines(), 1) if "# wrong" in line}
