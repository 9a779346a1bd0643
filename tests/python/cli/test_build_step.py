"""`warpwright compile` as a build system runs it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import warpwright as ww

KERNEL = """
from parts.values import checked

@T.jit
def größe(x: T.Buffer(("n", 32), "int32"), new: T.int32, extra: T.constexpr = 0):
    assert n % 2 == 0
    T.device_entry()
    x[T.cta_id([n]), T.thread_id([32])] = checked(new) + extra
"""

HELPER = """
@T.inline
def checked(value):
    assert value > 0, "a message brings the name of its file into the code"
    return value
"""

CHOICE = """
def fill(target, wide="none"):
    @T.prim_func
    def fill(x: T.Buffer((32,), "int64" if target == wide else "int32")):
        T.device_entry()
        x[T.thread_id([32])] = 90 if target.has("wgmma") else 100

    return fill
"""


@pytest.fixture
def project(save):
    save("src/k.py", KERNEL)
    save("my #1 $lib/parts/__init__.py", "")
    save("my #1 $lib/parts/values.py", HELPER)
    yield ["compile", "src/k.py", "-I", "my #1 $lib"]
    for name in ("parts", "parts.values"):
        sys.modules.pop(name, None)


def test_imports_are_found_through_include_folders(cli, project):
    assert "No module named 'parts'" in cli(*project[:2]).err
    assert cli(*project).status == 0


def test_make_follows_the_depfile_to_a_helper(cli, project, tmp_path):
    def is_current(*pretend):
        command = ["make", "--question", "--no-builtin-rules", "out put.ptx", *pretend]
        status = subprocess.run(command, check=False).returncode
        return {0: True, 1: False}[status]

    assert cli(*project, "-o", "out put.ptx", "--depfile", "k.d") == (0, "", "")
    Path("Makefile").write_text("out\\ put.ptx: ; true\ninclude k.d\n")
    helper = tmp_path / "my #1 $lib/parts/values.py"
    assert is_current()
    for path in (helper, tmp_path / "src/k.py", ww._compiler.__file__):
        assert not is_current(f"--what-if={path}")
    helper.unlink()
    assert not is_current()


def test_the_bytes_are_the_same_from_any_folder_and_process(cli, project, tmp_path, monkeypatch):
    there = Path(shutil.copytree(tmp_path, tmp_path / "elsewhere ü"))
    monkeypatch.setenv("WARPWRIGHT_CACHE_MB", "0")
    cli(*project, "-Dextra=1")  # what a process has compiled before must leave no trace
    assert cli(*project, "--emit", "kernel", "-o", "k.wwk").status == 0
    again = [there / "src/k.py", "-I", there / project[-1], "--emit", "kernel", "-o", "k.wwk"]
    subprocess.run([sys.executable, "-m", "warpwright", "compile", *again], cwd=there, check=True)
    assert (there / "k.wwk").read_bytes() == Path("k.wwk").read_bytes()
    for stage in ("ptx", "llvm"):
        text = cli(*project, "--emit", stage).out
        assert ('"parts/values.py"' in text, tmp_path.name in text) == (True, False)


def test_the_signature_describes_the_launch_and_its_entry_ignores_constexprs(cli, project):
    signature = json.loads(cli(*project, "--emit", "signature", "-D", "extra=3").out)
    assert f".entry {signature['entry']}(" in cli(*project).out
    assert signature["entry"] == "gr_c3_b6_c3_9fe"
    x, new = signature["parameters"]
    assert (x["shape"], x["strides"], x["written"]) == (["n", 32], [32, 1], True)
    assert new == {"name": "new", "kind": "scalar", "dtype": "int32"}
    assert (signature["grid"], signature["block"]) == (["n", 1, 1], [32, 1, 1])
    assert signature["requirements"] == ["n % 2 == 0"]
    assert signature["arguments"][0] == {"kind": "passed", "parameter": "x"}


def test_a_warning_fails_only_with_werror_and_then_writes_nothing(cli, save):
    source = """
    @T.prim_func
    def pick(x: T.Buffer((1,), "int32")):
        T.device_entry()
        T.thread_id([1])
        pair = T.alloc_local((2,), "int32")
        pair[x[0]] = 1
        x[0] = pair[0]
    """
    save("lax.py", source)
    save("strict.py", source)
    Path("out").write_text("earlier")
    status, _, err = cli("compile", "strict.py", "--Werror", "-o", "out", "--depfile", "out.d")
    assert (status, Path("out").read_text(), Path("out.d").exists()) == (1, "earlier", False)
    assert err.startswith("strict.py:7: warning: ")
    warning = err.splitlines(keepends=True)[0].replace("strict", "lax")
    assert cli("compile", "lax.py", "-o", "out") == (0, "", warning)

    save("lax.py", source.replace("pair[x[0]]", "pair[0]"))
    assert cli("compile", "lax.py", "--Werror", "-o", "out") == (0, "", "")


def test_one_file_holds_a_kernel_for_each_target(cli, save):
    save("k.py", CHOICE)
    argv = ["compile", "k.py", "--target=sm_90a", "--target=sm_100a", "--emit=kernel", "-ok.wwk"]
    assert cli(*argv) == (0, "", "")
    x = np.zeros((2, 32), "int32")
    ww.load("k.wwk", "sm_90a")(x[0])
    ww.load("k.wwk", "sm_100a")(x[1])
    assert x[:, 0].tolist() == [90, 100]

    status, _, err = cli(*argv, "-Dwide=sm_100a")
    assert (status, "sm_100a's (int64 tensor of rank 1)" in err) == (1, True)


def test_a_constexpr_is_given_the_target_unless_it_has_a_default(cli, save):
    source = """
@T.jit
def limit(x: T.Buffer((1,), "int32"), *, target: T.constexpr{}):
    T.device_entry()
    T.thread_id([1])
    x[0] = {}
"""
    save("asks.py", source.format("", "target.shared_bytes"))
    for target in map(ww.Target, ("sm_80", "sm_90a")):
        assert str(target.shared_bytes) in cli("compile", "asks.py", "--target", target).out
    save("own.py", source.format("=54321", "target"))
    assert "54321" in cli("compile", "own.py").out


def test_a_header_keeps_names_from_becoming_cpp(cli, project):
    header = cli(*project, "--emit", "header", "--namespace", "a::b").out
    assert (
        "launch(\n    const ww::Tensor<ww::DType::int32, 2>& x_,\n    std::int32_t new_," in header
    )
    assert header.isascii()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("--depfile k.d", "-o"),
        ("--depfile k.d -o ./k.d", "another file"),
        ("--target sm_80 --target sm_90a", "more than one --target"),
        ("--emit kernel", "name a file"),
        ("--namespace a", "goes with --emit header"),
        ("--emit header --namespace a::int", "cannot be a C++ namespace"),
        ("--emit header --namespace a{}", "cannot be a C++ namespace"),
        ("-o k.ptx --depfile src/k.py", "would overwrite"),
    ],
)
def test_options_that_do_not_go_together_are_wrong_usage(cli, project, argv, cause):
    status, out, err = cli(*project, *argv.split())
    assert (status, out, cause in err) == (2, "", True)


def test_each_command_gives_the_version(cli):
    assert (
        cli("--version") == cli("compile", "--version") == (0, f"warpwright {ww.__version__}\n", "")
    )
