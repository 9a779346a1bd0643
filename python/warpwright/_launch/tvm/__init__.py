"""Modules that Apache TVM builds for CUDA, run in the simulator.

TVM compiles the device code as far as PTX. Its own host code then runs as it always does: it checks
the arguments, works out each launch's shape and asks for tensor maps. Only the functions that it
would find in TVM's CUDA runtime are ours.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest import mock


@contextmanager
def simulate_tvm(*, reachable: Sequence[object] = (), **options: Any) -> Iterator[None]:
    """Inside the block, `tvm.compile` for CUDA gives a module that runs here, on CPU tensors.

        with ww.simulate_tvm():
            module = tvm.compile(kernel, {"kind": "cuda", "arch": "sm_100a"}, tir_pipeline="tirx")
            module(a, b, d)

    Args:
        reachable: Tensors that only bare pointers lead to. Each launch reads the list afresh.
        options: Those of `CompiledKernel.simulate`, for every launch.
    """
    from warpwright._launch.tvm.modules import Device

    device = Device(reachable, options)
    builder = import_module("tvm.tirx.build")
    link = device.linker(builder.tir_to_runtime)
    with mock.patch.object(builder, "tir_to_runtime", link), device.standing_in({}):
        yield
