"""What we declare of others' ABIs agrees with their own headers."""

import os
import sys
from pathlib import Path

import pytest
from native_code import compile_cpp


@pytest.mark.parametrize(
    ("source", "header", "folder"),
    [
        ("driver_abi_check.cpp", "cuda.h", "nvidia/cu13/include"),
        ("dlpack_abi_check.cpp", "ATen/dlpack.h", "torch/include"),
    ],
)
def test_our_declarations_agree_with_the_header(source, header, folder):
    candidates = [Path(packages, folder) for packages in sys.path]
    candidates.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    include = next((path for path in candidates if (path / header).exists()), None)
    if include is None:
        pytest.skip(f"{header} is not installed")
    result = compile_cpp(source, "-fsyntax-only", f"-isystem{include}")
    assert result.returncode == 0, result.stderr
