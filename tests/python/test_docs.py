"""The manual's examples run, and its generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", ["README.md", "docs/language.md"])
def test_a_pages_examples_run_in_order(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert any("assert" in example for example in examples)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples))
    runpy.run_path(str(script))


def test_the_instruction_reference_matches_the_compilers_tables():
    tool = runpy.run_path(str(ROOT / "tools" / "instruction_reference.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/instruction_reference.py"
