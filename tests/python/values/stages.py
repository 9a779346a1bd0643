"""Runs what the compiler prints."""

from from_text import HEADER, execute

TILE_PASSES = ["fuse_tiles", "place_operands", "lay_out_tiles", "place_temporaries"]


def read_back(kernel, target, stage, like=None):
    """The kernel that the listing after this pass defines."""
    return execute(HEADER + kernel.stages(target, like=like)[stage])[kernel.name]
