"""Runs programs written for TIRx: the `tvm` modules that they import, made of Warpwright."""

from warpwright._tirx.imports import use_as_tvm

__all__ = ["use_as_tvm"]
