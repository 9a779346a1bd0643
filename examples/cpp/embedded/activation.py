"""A helper: edit it, and the next build compiles the kernels again."""

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.inline
def relu(tile, at):
    Tx.wg.maximum(tile, tile, 0.0)
