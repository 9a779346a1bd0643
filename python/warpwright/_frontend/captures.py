"""What a kernel has read from outside itself, which decides when it must be read again."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from warpwright._frontend.snapshots import ATOMS, Snapshot, package_of


class Captures:
    """`config.SCALE` or `TABLE["scale"]` depends on that one part. Any other use of an object, such
    as calling it or passing it on, depends on the whole of it."""

    def __init__(self) -> None:
        self.objects: dict[int, object] = {}  # that came from outside, and may have a state
        self._wholes: dict[int, object] = {}
        self._parts: dict[tuple[int, object], tuple[object, Callable[[], object]]] = {}

    def add(self, value: object) -> None:
        if type(value) not in ATOMS and package_of(value) != "warpwright":
            self.objects[id(value)] = value

    def read_name(self, namespace: Mapping[str, Any], name: str, value: object) -> None:
        if (id(namespace), name) not in self._parts:
            self._read_part(namespace, name, partial(namespace.get, name), value)

    def read_attribute(self, owner: object, name: str, value: object) -> None:
        if inspect.getattr_static(owner, name, None) is value:
            self._read_part(owner, f".{name}", partial(getattr, owner, name, None), value)
        else:  # a method or a property
            self.read_whole(owner)

    def read_item(self, owner: Any, key: object, value: object) -> None:
        if type(owner) is dict and type(key) in ATOMS:
            self._read_part(owner, key, partial(owner.get, key), value)
        else:
            self.read_whole(owner)

    def read_whole(self, value: object) -> None:
        self._wholes[id(value)] = value

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot()
        for owner, read in self._parts.values():
            snapshot.watch_result(owner, read)
        return snapshot.watch(self._wholes.values())

    def _read_part(
        self, owner: object, key: object, read: Callable[[], object], value: object
    ) -> None:
        self._parts[id(owner), key] = owner, read
        self.add(value)
