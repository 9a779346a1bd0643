"""The PTX simulator. runtime/sim/simulator.h says what each option means."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwright._runtime import Artifact, Launch

RULES: tuple[str, ...]

class PtxError(Exception):
    """Its arguments are the PTX line and the cause."""

def demangle(symbol: str) -> str: ...
def is_system_header(file: bytes) -> bool: ...
def read_entry(ptx: str, name: str | None) -> dict[str, Any]:
    """The "target", the names of the "entries" and, if it is there, the named or only "entry"."""

def encode_tensor_map(
    address: int,
    data_type: int,
    extents: Sequence[int],
    byte_strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    interleave: int,
    swizzle: int,
    fill: int,
    /,
) -> tuple[bytes, int]:
    """From cuTensorMapEncodeTiled's arguments, the map and the bytes that its tensor spans."""

class Simulator:
    variables: tuple[str, ...]
    def __init__(self, artifact: Artifact) -> None: ...
    def variable(self, name: str) -> NDArray[np.uint8] | None: ...
    def run(
        self,
        launch: Launch,
        *,
        check: bool,
        stop_at_error: bool,
        ignored: Sequence[int],
        seed: int,
        sm_count: int,
        threads: int,
        instruction_budget: int,
        trace: bool,
        on_progress: Callable[[int, int], object],
    ) -> dict[str, Any]: ...
