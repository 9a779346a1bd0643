"""What importing the package loads, and what it can share a process with."""

import ast
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import warpwright as ww

# Each of these two makes PTX with its own copy of LLVM.
OURS = """
import warpwright
from warpwright.kernels.gemm.hopper import gemm
assert "wgmma" in warpwright.compile(gemm.specialize(), target="sm_90a").ptx
"""

TRITONS = """
import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 32), 1.0)

source = triton.compiler.ASTSource(fill, {"x": "*fp32"})
assert "st.global" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(script):
        (tmp_path / "script.py").write_text(script)
        command = [sys.executable, tmp_path / "script.py"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return run


def test_importing_the_package_loads_nothing_else(run):
    modules = run("import sys, warpwright; print(*sys.modules)").split()
    heavy = ("warpwright.", "numpy", "torch", "rich")
    assert [name for name in modules if name.startswith(heavy)] == []


def test_every_public_name_works_without_torch(run):
    script = "import sys; sys.modules['torch'] = None\nimport warpwright\n"
    names = run(script + "print(*(n for n in dir(warpwright) if getattr(warpwright, n)))" + OURS)
    assert {"compile", "lang", "load_ptx", "ops"} <= set(names.split())


@pytest.mark.parametrize("order", [(OURS, TRITONS), (TRITONS, OURS)], ids=["first", "last"])
def test_it_compiles_in_one_process_with_torch_and_triton(run, order):
    pytest.importorskip("triton")
    assert run("".join(order) + "print('both compiled')") == "both compiled\n"


def test_type_checkers_see_every_lazy_name():
    tree = ast.parse(Path(ww.__file__).read_text())
    imported = {
        alias.name: node.module.removeprefix("warpwright.")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("warpwright.")
        for alias in node.names
    }
    assert imported == ww._HOMES


def test_the_wheel_carries_the_licence_of_each_library_in_it():
    installed = next(metadata.distributions(name="warpwright"), None)
    if installed is None:
        pytest.skip("needs the package to be installed from its wheel")
    notices = {file.stem: file.read_text() for file in installed.files if "licenses" in file.parts}
    assert set(notices) >= {"LLVM", "fmt", "nlohmann-json", "pybind11", "xxHash", "zstd"}
    assert "TERMS AND CONDITIONS" in notices["LLVM"]
    assert all("copyright" in text.lower() for text in notices.values())
