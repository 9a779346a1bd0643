"""`T.ptx` and `T.cuda` with TIRx's names and signatures.

Each function is written with the language's own instruction where it has one, so that the compiler
checks it, and otherwise with `T.ptx.inline`.
"""

from warpwright._tirx.intrinsics import (
    arithmetic,
    barriers,
    collectives,
    copies,
    descriptors,
    memory,
    tensor_cores,
)
from warpwright._tirx.intrinsics.table import flattened, namespace

__all__ = [
    "arithmetic",
    "barriers",
    "collectives",
    "copies",
    "descriptors",
    "flattened",
    "memory",
    "namespace",
    "tensor_cores",
]
