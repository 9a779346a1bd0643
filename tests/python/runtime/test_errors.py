import pickle

import pytest

import warpwright as ww


def test_a_compile_error_shows_the_line_the_notes_the_callers_and_the_fix(tmp_path):
    path = tmp_path / "gemm.py"
    path.write_text("def load():\n    Tx.copy_async(a, b)\nload()\n")
    error = ww.CompileError(
        "no instruction can perform this copy",
        fix="pad the rows of A",
        notes=["tma: rows of A are 2008 bytes apart"],
        frames=[(str(path), 2, 5, "load"), (str(path), 3, 1, "gemm")],
    )

    assert (error.file, error.line, error.column) == (str(path), 2, 5)
    assert str(error).splitlines() == [
        f"{path}:2:5: error: no instruction can perform this copy",
        "    2 |     Tx.copy_async(a, b)",
        "      |     ^^^^^^^^^^^^^",
        "  tma: rows of A are 2008 bytes apart",
        f"  called from {path}:3:1, in gemm",
        "    3 | load()",
        "  fix: pad the rows of A",
    ]


def test_the_caret_allows_for_tabs_and_wide_characters(tmp_path):
    path = tmp_path / "wide.py"
    path.write_text("\t行 = oops\n", encoding="utf-8")
    error = ww.CompileError("unknown name", frames=[(str(path), 1, 6, "f")])
    assert str(error).splitlines()[2] == "      | " + " " * 9 + "^^^^"


def test_a_compile_error_can_learn_its_place_later():
    error = ww.CompileError("too much shared memory")
    assert (error.file, str(error)) == (None, "error: too much shared memory")
    error.frames = (("<gone>", 7, 0, "f"),)
    assert str(error) == "<gone>:7: error: too much shared memory"


@pytest.mark.parametrize(
    "error",
    [
        ww.CompileError("cause", fix="fix", frames=[("f.py", 1, 2, "f")], notes=["note"]),
        ww.KernelError("two warps race", kind="race", findings=["finding"]),
        ww.ArgumentError("A is read-only"),
        ww.DriverError("out of memory"),
        ww.ToolError("no ptxas"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_share_a_base_and_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, ww.Error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
