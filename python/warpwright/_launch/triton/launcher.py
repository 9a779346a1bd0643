"""One of Triton's compiled kernels, launched on the active simulated GPU."""

import math
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import triton
from triton.compiler import ASTSource
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from warpwright import _runtime, _simulator
from warpwright._launch.triton.arguments import Arguments, Slot
from warpwright._launch.triton.stream import Outline
from warpwright._runtime import Formula

WARP = 32
_LONGEST_FILE_NAME = 150  # in Triton's cache


class Launcher:
    """Triton makes one for each kernel that it has compiled, and calls it at each launch."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source = source
        self._metadata = metadata
        self._artifacts: dict[object, _runtime.Artifact] = {}

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: object,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Any,
        exit_hook: Any,
        *values: object,
    ) -> None:
        grid = (int(x) * self._metadata.num_ctas, int(y), int(z))
        ctas = max(math.prod(grid), 0)
        arguments = Arguments(self._metadata)
        for (name, kind), value in zip(self._source.signature.items(), values, strict=True):
            arguments.add(str(name), kind, value)
        arguments.add_scratch("global_scratch", _allocation._allocator.get(), ctas)
        arguments.add_scratch("profile_scratch", _allocation._profile_allocator.get(), ctas)

        if enter_hook is not None:
            enter_hook(launch_metadata)
        if ctas > 0:
            self._run(arguments, grid)
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _run(self, arguments: Arguments, grid: tuple[int, int, int]) -> None:
        stream = triton.runtime.driver.active.stream
        tensors = arguments.memory.tensors()
        key = (tuple(arguments.slots), stream.outlines(tensors, self._metadata.launch_pdl))
        if key not in self._artifacts:
            self._artifacts[key] = self._artifact(*key, words=len(arguments.words))
        stream.run(self._artifacts[key], tensors, [*arguments.words, *grid])

    def _artifact(
        self, slots: tuple[Slot, ...], tensors: tuple[Outline, ...], words: int
    ) -> _runtime.Artifact:
        """It takes the tensors, in any shape and strides; then the words; then the grid."""
        symbols: list[_runtime.Symbol] = []

        def new_symbol(name: str) -> int:
            symbols.append(_runtime.Symbol(name, "int64"))
            return len(symbols) - 1

        def sizes(name: str, rank: int) -> list[Formula]:
            return [Formula.symbol(new_symbol(f"{name}[{axis}]")) for axis in range(rank)]

        def argument(slot: Slot) -> Any:
            parts = [_runtime.PassedArgument(i + len(tensors) * is_word) for is_word, i in slot]
            if len(parts) == 1:
                return parts[0]
            fields = [_runtime.StructField(8 * i, part) for i, part in enumerate(parts)]
            return _runtime.StructArgument(8 * len(parts), fields)

        parameters = []
        for name, dtype, rank, read_early in tensors:
            shape, strides = sizes(f"{name}.shape", rank), sizes(f"{name}.strides", rank)
            kind = _runtime.TensorParameter(dtype, shape, strides, 1, True, read_early)
            parameters.append(_runtime.Parameter(name, kind))
        for number in range(words):
            parameters.append(
                _runtime.Parameter(f"word {number}", _runtime.ScalarParameter("int64"))
            )
        grid = [new_symbol(f"grid[{axis}]") for axis in range(3)]
        for symbol in grid:
            extent = _runtime.ScalarParameter("int64", symbol)
            parameters.append(_runtime.Parameter(symbols[symbol].name, extent))

        metadata = self._metadata
        return _runtime.Artifact(
            entry=metadata.name,
            target=_simulator.read_entry(self._ptx, metadata.name)["target"],
            ptx=self._ptx,
            symbols=symbols,
            parameters=parameters,
            arguments=[argument(slot) for slot in slots],
            grid=[Formula.symbol(symbol) for symbol in grid],
            cluster=(metadata.num_ctas, 1, 1),
            block=(metadata.num_warps * WARP, 1, 1),
            shared_bytes=metadata.shared,
            starts_early=metadata.launch_pdl,
            cooperative=metadata.launch_cooperative_grid,
        )

    @cached_property
    def _ptx(self) -> str:
        """Triton hands a launcher no code, but has put it in its cache."""
        name = self._source.name[:_LONGEST_FILE_NAME]
        files = get_cache_manager(self._metadata.hash).get_group(f"{name}.json")
        ptx = Path(files[f"{name}.ptx"]).read_text()
        if not isinstance(self._source, ASTSource):
            return ptx
        # The cache goes by a kernel's text, and may hold the PTX of a copy in another file.
        path = os.fsencode(self._source.fn.fn.__code__.co_filename)
        own = "".join(f"\\{byte:03o}" for byte in path)
        return re.sub(r'(?m)^(\s*\.file\s+1\s+)".*"', lambda old: f'{old[1]}"{own}"', ptx)
