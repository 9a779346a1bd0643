import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FILL = """
@T.prim_func
def fill(X: T.Buffer((32,), "int32")):
    T.device_entry()
    T.cta_id([1])
    i = T.thread_id([32])
    X[i] = 4242
"""

FILL_WITH = """
@T.jit
def fill_with(X: T.Buffer((32,), "int32"), value: T.constexpr, extra: T.constexpr = 0):
    T.device_entry()
    T.cta_id([1])
    i = T.thread_id([32])
    X[i] = value + extra
"""

FACTORY = """
def make_fill(value, dtype="int32", negate=False):
    constant = -value if negate else value

    @T.prim_func
    def fill(X: T.Buffer((32,), dtype)):
        T.device_entry()
        T.cta_id([1])
        i = T.thread_id([32])
        X[i] = constant

    return fill
"""


def instructions(ptx):
    return [line for line in ptx.splitlines() if not re.match(r"\s*(\.file|\.loc|//|$)", line)]


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("ptx", ".entry fill"),
        ("sass", "STG"),
        ("llvm", "define "),
        ("ir", "def fill("),
        ("stages", "# ---- after "),
    ],
)
def test_each_text_stage_goes_to_standard_output(cli, save, stage, sign):
    save("k.py", FILL)
    status, out, err = cli("compile", "k.py", "--emit", stage)
    assert (status, err) == (0, "")
    assert sign in out


def test_a_cubin_goes_only_to_a_file(cli, save):
    save("k.py", FILL)
    assert cli("compile", "k.py", "--emit", "cubin")[:2] == (2, "")
    assert cli("compile", "k.py", "--emit", "cubin", "-o", "k.cubin") == (0, "", "")
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF")


def test_the_target_is_blackwell_unless_another_is_named(cli, save):
    save("k.py", FILL)
    assert ".target sm_100a" in cli("compile", "k.py").out
    assert ".target sm_90a" in cli("compile", "k.py", "--target", "sm_90a").out


def test_defines_fill_constexprs(cli, save):
    save("k.py", FILL_WITH)
    assert "1234" in cli("compile", "k.py", "-D", "value=1200", "-Dextra=34").out


def test_defines_fill_the_arguments_of_a_function_that_returns_a_kernel(cli, save):
    save("k.py", FACTORY)
    out = cli("compile", "k.py", "-Dvalue=1234", "-Ddtype=int64", "-Dnegate=false").out
    assert re.search(r"st\.global\.\w64", out)
    assert "1234" in out
    assert "-1234" not in out


def test_a_kernel_is_chosen_by_name(cli, save):
    save("k.py", FILL + FILL_WITH)
    assert ".entry fill(" in cli("compile", "k.py:fill").out


def test_a_files_own_kernel_is_preferred_to_one_that_it_imports(cli, save):
    save("neighbour_kernels.py", FILL_WITH)
    save("k.py", "from neighbour_kernels import fill_with\n" + FILL)
    assert ".entry fill(" in cli("compile", "k.py").out


@pytest.mark.parametrize(
    ("source", "argv", "complaint"),
    [
        (FILL, ["absent.py"], "cannot read absent.py"),
        (FILL, ["."], "cannot read ."),
        (FILL, ["k.py:other"], "defines nothing named other"),
        (FILL, ["k.py:T"], "neither a kernel nor a function"),
        (FILL, ["k.py", "--target", "sm_1"], "sm_1 is not a target"),
        (FILL, ["k.py", "--emit", "exe"], "invalid choice"),
        (FILL, ["k.py", "-D", "n"], "NAME=VALUE"),
        (FILL, ["k.py", "-D", "n=1"], "it has no constexpr"),
        (FILL, ["k.py", "-o", "absent/k.ptx"], "cannot write absent/k.ptx"),
        (FILL, ["k.py", "-o", "./k.py"], "would overwrite"),
        (FILL_WITH, ["k.py"], "value"),
        (FILL_WITH, ["k.py", "-D", "valu=1"], "its constexprs are value, extra"),
        (FACTORY, ["k.py"], "'value'"),
        (FILL + FILL_WITH, ["k.py"], "has the kernels fill, fill_with"),
        ("x = 1", ["k.py"], "has no kernel"),
    ],
)
def test_wrong_usage_has_status_2(cli, save, source, argv, complaint):
    save("k.py", source)
    status, out, err = cli("compile", *argv)
    assert (status, out) == (2, "")
    assert complaint in err


@pytest.mark.parametrize(
    ("source", "place", "cause"),
    [
        (FILL.replace("4242", "unknown"), "k.py:7:", "unknown"),
        ("def broken(:\n", "k.py:2:", "syntax"),
        ("import no_such_module\n", "k.py:2:", "ModuleNotFoundError"),
        ("def f():\n    return 1 // 0\nf()\n", "k.py:3:", "ZeroDivisionError"),
        ("import sys\nsys.exit(0)\n", "k.py:3:", "__main__"),
        ("lane = T.thread_id([32])\n", "k.py:2:", "belongs inside a kernel"),
        (FILL + "fill()\n", "k.py:8:", "ArgumentError: fill"),
    ],
)
def test_a_mistake_in_the_file_has_status_1_and_a_place(cli, save, source, place, cause):
    save("k.py", source)
    status, out, err = cli("compile", "k.py")
    assert (status, out) == (1, "")
    assert err.startswith(place)
    assert cause in err


def test_what_the_file_prints_stays_off_standard_output(cli, save):
    save("k.py", FILL + 'print("loading")\nif __name__ == "__main__":\n    print("running")\n')
    status, out, err = cli("compile", "k.py")
    assert (status, err) == (0, "loading\n")
    assert "loading" not in out


@pytest.mark.parametrize(
    ("name", "source", "options"),
    [
        ("k.py", FILL, {"newline": "\r\n"}),
        ("k.py", FILL, {"encoding": "utf-8-sig"}),
        ("k.py", FILL.replace("    ", "\t"), {}),
        ("k.py", FILL.replace(" i =", " größe =").replace("[i] =", "[größe] =") + "# 行\n", {}),
        ("my kernels/ü:1.py", FILL, {}),
        ("copy.py", FILL, {}),
    ],
)
def test_files_compile_alike_however_they_were_saved(cli, save, name, source, options):
    save("clean.py", FILL)
    save(name, source, **options)
    status, out, err = cli("compile", name)
    assert (status, err) == (0, "")
    assert instructions(out) == instructions(cli("compile", "clean.py").out)


@pytest.mark.parametrize("command", ["compile", "run"])
@pytest.mark.parametrize(
    ("comment", "encoding", "message"),
    [
        ("café", "utf-16", "k.py:1: error: the file is UTF-16"),
        ("café", "cp1252", "k.py:3: error: the byte 0xe9 is not UTF-8"),
        ("\0", "utf-8", "k.py:3: error: the line has a NUL character"),
    ],
)
def test_a_file_that_python_cannot_decode_is_named(cli, save, command, comment, encoding, message):
    save("k.py", f"x = 1\n# {comment}\n{FILL}", encoding=encoding)
    status, _, err = cli(command, "k.py")
    assert status == 1
    assert err.startswith(message)


def test_a_file_in_a_package_can_import_relatively(cli, save):
    save("their_package/__init__.py", "")
    save("their_package/constants.py", "VALUE = 777")
    save("their_package/k.py", "from .constants import VALUE\n" + FILL.replace("4242", "VALUE"))
    assert "777" in cli("compile", "their_package/k.py").out


def test_an_output_is_replaced_whole_or_left_alone(cli, save):
    save("good.py", FILL)
    save("bad.py", FILL.replace("4242", "unknown"))
    Path("k.ptx").write_text("earlier")
    with open("k.ptx") as reader:
        assert cli("compile", "bad.py", "-o", "k.ptx").status == 1
        assert Path("k.ptx").read_text() == "earlier"
        assert cli("compile", "good.py", "-o", "k.ptx") == (0, "", "")
        assert reader.read() == "earlier"
    assert Path("k.ptx").read_text() == cli("compile", "good.py").out
    assert sorted(os.listdir()) == ["bad.py", "good.py", "k.ptx"]


def test_the_module_runs_as_a_program(save, tmp_path):
    save("k.py", "1 // 0")
    command = [sys.executable, "-m", "warpwright", "compile", tmp_path / "k.py"]
    plain = subprocess.run(command, capture_output=True, text=True, check=False)
    traced = subprocess.run([*command, "--traceback"], capture_output=True, text=True, check=False)
    assert (plain.returncode, plain.stdout) == (1, "")
    assert "Traceback" not in plain.stderr
    assert "Traceback" in traced.stderr
