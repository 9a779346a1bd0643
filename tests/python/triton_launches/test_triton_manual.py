"""The manual's Triton example gives the report that the manual shows, and its fix works."""

import re
import runpy
from pathlib import Path

import pytest

import warpwright as ww

pytest.importorskip("triton")

PAGE = Path(__file__).parents[3] / "docs" / "checking.md"


def test_the_example_and_its_fix(tmp_path):
    section = PAGE.read_text().partition("## Triton and Gluon")[2]
    example, report = re.search(r"(?s)```python\n(.*?)```.*?```text\n(.*?)\n```", section).groups()
    script = tmp_path / "reverse.py"
    script.write_text(example)
    with pytest.raises(ww.KernelError) as caught:
        runpy.run_path(str(script))
    assert str(caught.value.findings[0]).replace(f"{tmp_path}/", "").startswith(report)

    mended = tmp_path / "mended.py"
    mended.write_text(example.replace("    tl.store(y", "    tl.debug_barrier()\n    tl.store(y"))
    runpy.run_path(str(mended))
