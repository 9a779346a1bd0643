"""Each chapter runs as a script, and each of its exercises fails as shipped and passes once solved.

`make site` runs the chapters a second time, as notebooks.
"""

import re
import runpy
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parent.parent.parent / "tutorials"
CHAPTERS = sorted(TUTORIALS.glob("[0-9]*.py"))
EXERCISE = re.compile(r'with exercise\("([\d.]+)"')
_, *SECTIONS = re.split(r"(?m)^## (.*)\n", (TUTORIALS / "solutions.md").read_text())
SOLUTIONS = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))


def solved(cell, number):
    for diff in re.findall(r"```diff\n(.*?)```", SOLUTIONS[number], re.DOTALL):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert cell.count(old) == 1, f"solution {number} does not fit its exercise"
        cell = cell.replace(old, new)
    return cell


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.stem)
def test_a_chapter_runs_and_its_solutions_solve_its_exercises(
    chapter, tmp_path, monkeypatch, capsys
):
    cells, expected = [], []
    for cell in re.split(r"(?m)^(?=# %%)", chapter.read_text()):
        cells.append(cell)
        for number in EXERCISE.findall(cell):
            cells.append(solved(cell, number))
            expected += [(number, "not solved"), (number, "solved")]
    assert expected, "a chapter ends with an exercise"

    script = tmp_path / chapter.name
    script.write_text("".join(cells))
    monkeypatch.syspath_prepend(TUTORIALS)
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    verdicts = re.findall(r"Exercise ([\d.]+) is (solved|not solved)", output)
    assert verdicts == expected, output[output.find("Exercise") :]


def test_every_solution_has_its_exercise_in_the_same_order():
    numbers = [number for chapter in CHAPTERS for number in EXERCISE.findall(chapter.read_text())]
    assert list(SOLUTIONS) == numbers


def test_the_contents_list_every_chapter():
    listed = re.findall(r"\]\((\d+_\w+\.py)\)", (TUTORIALS / "README.md").read_text())
    assert listed == [chapter.name for chapter in CHAPTERS]
