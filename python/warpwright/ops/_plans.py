"""Remembers what an op made of a call, since checking one takes longer than launching it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from warpwright._runtime import geometry_of
from warpwright.ops import _tuning
from warpwright.ops._arrays import L2_LINE_BYTES

_Plan = TypeVar("_Plan")
_MOST = 4096


class Plans(Generic[_Plan]):
    """Plans by their calls' options, and by all about their arrays but the data."""

    def __init__(self) -> None:
        self._known: dict[object, _Plan] = {}
        _tuning.MEMO_CLEARERS.append(self._known.clear)

    def find(
        self, arrays: Sequence[Any], options: tuple[object, ...]
    ) -> tuple[object, _Plan | None]:
        """The call's key, and its plan if one has been kept. An array may be None."""
        geometry, torch = geometry_of(tuple(arrays), L2_LINE_BYTES), sys.modules.get("torch")
        if geometry is None or torch is None:
            return None, None
        for array in arrays:  # only a call of plain torch tensors has a key
            if array is not None and (not isinstance(array, torch.Tensor) or array.is_neg()):
                return None, None
        key = geometry, options, *map(type, options)  # 2 and 2.0 are equal
        try:
            return key, self._known.get(key)
        except TypeError:  # an option cannot be hashed, and the checks will name it
            return None, None

    def keep(self, key: object, plan: _Plan) -> None:
        if key is not None:
            if len(self._known) >= _MOST:
                self._known.clear()
            self._known[key] = plan
