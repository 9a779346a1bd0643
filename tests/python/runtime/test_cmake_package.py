"""The examples in examples/cpp, built against an installed copy of the libraries."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from native_code import ROOT, build_mock_driver

import warpwright as ww
from warpwright._base.devices import current_gpu

BUILD = ROOT / os.environ.get("WARPWRIGHT_BUILD", "build/release")

AWKWARD_KERNEL = """
from warpwright import lang as T

@T.jit
def gemm(größe: T.Buffer(("n",), "int64"), new: T.int64, stream: T.uint64, dtype: T.constexpr):
    T.device_entry()
    T.thread_id([1])
    größe[n - 1] = new + T.int64(stream)
"""

ON_EACH_MOCK_GPU = """
#include <kernels/gemm.h>
#include <iostream>

int main(int, char** words) {
  for (const int device : {0, 1, 0, 2, ww::kCpu}) try {
    const ww::Tensor<ww::DType::int64, 1> x{(void*)64, device, {5}};
    kernels::gemm::launch(x, 7, ~0ULL, (void*)9);
    std::cout << kernels::gemm::kernel().on(device).artifact().target << '\\n';
  } catch (const ww::ArgumentError& error) {
    std::cout << error.what() << '\\n';
  }
  for (const char* path : {words[1], words[0]}) try {
    std::cout << ww::cuda::ExportedKernel::open(path).artifacts()[0].entry << '\\n';
  } catch (const ww::FormatError& error) {
    std::cout << error.what() << '\\n';
  }
}
"""


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    """Copies an example, and configures it with the tools that built the libraries."""
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip(f"needs the libraries that `make test` builds in {BUILD}")
    cache = (BUILD / "CMakeCache.txt").read_text()
    settings = dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))
    root = tmp_path_factory.mktemp("a folder")
    call(settings["CMAKE_COMMAND"], "--install", BUILD, "--prefix", root / "elsewhere")
    prefix = (root / "elsewhere").rename(root / "prefix")

    def configure(name, replaced=()):
        source = tmp_path_factory.mktemp("a project")
        shutil.copytree(ROOT / "examples" / "cpp" / name, source, dirs_exist_ok=True)
        for file, text in replaced:
            (source / file).write_text(text, encoding="utf-8")
        kept = ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM", "CMAKE_EXE_LINKER_FLAGS", "fmt_DIR")
        call(
            settings["CMAKE_COMMAND"],
            *("-S", source, "-B", source / "build", "-G", settings["CMAKE_GENERATOR"]),
            *(f"-D{each}={settings[each]}" for each in kept),
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DWARPWRIGHT_COMMAND={sys.executable};-m;warpwright",
        )
        return source, lambda *more: call(
            settings["CMAKE_COMMAND"], "--build", source / "build", *more
        )

    return configure


def test_an_embedded_gemm_runs_with_no_llvm_and_follows_its_helper(configure):
    source, build = configure("embedded")
    assert "Compiling the kernel gemm" in build()
    program = source / "build" / "embedded"
    places = [gpu.name] if (gpu := current_gpu()) else ["simulated sm_90a", "simulated sm_100a"]
    assert call(program).splitlines() == [f"{at}: 0 of 27200 elements are wrong" for at in places]
    assert b"N4llvm" not in program.read_bytes()
    assert "Compiling" not in build()

    header = next(source.glob("build/*/kernels/gemm.h"))
    before = header.read_text()
    helper = source / "activation.py"
    helper.write_text(helper.read_text().replace("0.0", "1.0"))
    build("--target", "kernels")
    assert header.read_text() != before


def test_each_gpu_gets_its_own_target_or_a_refusal(configure, monkeypatch):
    source, build = configure(
        "embedded", [("kernels.py", AWKWARD_KERNEL), ("main.cpp", ON_EACH_MOCK_GPU)]
    )
    build()
    build_mock_driver(source)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(source), prepend=os.pathsep)
    program = source / "build" / "embedded"
    assert call(program, ROOT / "tests/python/runtime/stored/format1.wwk").splitlines() == [
        "sm_90a",
        "sm_100a",
        "sm_90a",
        "gemm: GPU 2 (Mock A100, sm_80) runs none of the exported targets: sm_90a sm_100a",
        "gemm: no tensor is on a GPU; only the simulator takes CPU tensors",
        "add_tile",
        f"{program}: not a Warpwright kernel file",
    ]


def test_a_kernel_from_the_cpp_builder_runs_in_python(configure):
    source, build = configure("builder")
    build()
    assert "def axpy(a: T.float32" in call(source / "build" / "builder", source / "axpy.wwk")
    x, y = np.arange(200, dtype="float32"), np.ones(200, "float32")
    ww.load(source / "axpy.wwk")(2.0, x, y)
    assert (y == 1 + 2 * x).all()
