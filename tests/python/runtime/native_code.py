"""Compiling the C++ in native/."""

import os
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent / "native"
ROOT = FOLDER.parents[3]


def compile_cpp(name, *options):
    command = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT}", FOLDER / name, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def build_mock_driver(folder):
    path = folder / "libcuda.so.1"
    options = "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path
    result = compile_cpp("mock_driver.cpp", *options)
    assert result.returncode == 0, result.stderr
    return str(path)
