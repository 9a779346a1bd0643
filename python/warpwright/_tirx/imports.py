"""The `tvm` package as TIRx programs see it, and the import hook that serves it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import warpwright
from warpwright import lang, layout, pipeline, scheduler
from warpwright._base.errors import Error
from warpwright._frontend.names import did_you_mean
from warpwright._tirx import (
    buffers,
    collectives,
    host,
    instructions,
    spellings,
    tensor_cores,
    tiles,
    transform,
)


def use_as_tvm() -> None:
    """Makes `import tvm` give Warpwright's TIRx, for the rest of this process.

    Call it before anything imports tvm. Without it, an installed TVM is left alone.
    """
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if "tvm" in sys.modules:
        raise Error(
            "tvm has been imported already, and its objects do not mix with Warpwright's; "
            "restart Python, and call use_as_tvm() first"
        )
    tensor_cores.extend_layouts()
    buffers.extend_classes()
    sys.meta_path.insert(0, _Importer())


def _named(owner: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _public(module: ModuleType) -> dict[str, Any]:
    return _named(module, module.__all__)


def _extended(path: str, namespace: object, more: Mapping[str, Any]) -> ModuleType:
    own = {name: value for name, value in vars(namespace).items() if name[0] != "_"}
    return _Module(path, {**own, **more})


@cache
def _contents() -> dict[str, dict[str, Any]]:
    """The names in each module. A package that only holds others need not be listed."""
    language = {
        **_public(lang),
        **_public(spellings),
        **_public(tensor_cores),
        **_named(layout, ["R", "S", "TileLayout"]),
        **collectives.SHUFFLES,
        "cuda": _extended("T.cuda", lang.cuda, {**collectives.CUDA, "printf": lang.printf}),
        "ptx": _extended("T.ptx", lang.ptx, instructions.PTX),
    }
    del language["tile"]
    scopes = {
        name: _Module(f"Tx.{name}", tiles.operations(getattr(lang.tile, name)))
        for name in ("thread", "warp", "wg", "warpgroup", "cta")
    }
    schedulers = _public(scheduler) | _named(spellings, ["ClusterPersistentScheduler2D"])
    return {
        "tvm": {
            "__version__": f"0.26.0+warpwright.{warpwright.__version__}",
            **_named(host, ["DataType", "IRModule", "compile", "cuda"]),
        },
        "tvm.backend.cuda.lang.pipeline": _public(pipeline),
        "tvm.backend.cuda.lang.tile_scheduler": schedulers,
        "tvm.backend.cuda.op": {
            "ptx_bar_arrive": lang.ptx.bar.arrive,
            "ptx_bar_sync": lang.ptx.bar.sync,
        },
        "tvm.backend.cuda.tile_primitive.gemm_async.tcgen05": _named(
            tensor_cores, ["sf_smem_layout", "sf_tmem_layout"]
        ),
        "tvm.backend.cuda.tile_primitive.tma_utils": _named(
            layout, ["SwizzleMode", "mma_shared_layout"]
        ),
        "tvm.backend.loader": {"load": lambda backend: None},
        "tvm.ir": _named(spellings, ["PointerType", "PrimType"]),
        "tvm.runtime": _named(host, ["empty", "tensor"]),
        "tvm.script.tirx": language,
        "tvm.script.tirx.tile": {**tiles.operations(lang.tile.thread), **scopes},
        "tvm.target": _named(host, ["Target"]),
        "tvm.testing": _named(host, ["assert_allclose"]),
        "tvm.tirx": {"all": spellings.all_of, "any": spellings.any_of},
        "tvm.tirx.bench": _named(host, ["bench"]),
        "tvm.tirx.cuda.iket": _named(spellings, ["IketProfiler"]),
        "tvm.tirx.lang.pipeline": _public(pipeline),
        "tvm.tirx.lang.tile_scheduler": schedulers,
        "tvm.tirx.layout": _public(layout),
        "tvm.tirx.transform": _public(transform),
    }


def _children(package: str) -> set[str]:
    prefix = f"{package}."
    inside = (path.removeprefix(prefix) for path in _contents() if path.startswith(prefix))
    return {path.partition(".")[0] for path in inside}


def _lacking(path: str) -> str:
    return f"{path} is not among the TIRx names that Warpwright provides"


class _Module(ModuleType):
    def __init__(self, path: str, names: Mapping[str, Any]) -> None:
        super().__init__(path)
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name in _children(self.__name__):
            __import__(path)
            return sys.modules[path]
        if self.__name__ == "tvm.script.tirx" and name[0] != "_" and hasattr(lang, name):
            return getattr(lang, name)  # a vector type
        raise AttributeError(_lacking(path), name=name, obj=self)


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tvm":
            return None
        if name not in _contents() and not _children(name):
            self._refuse(name)
        return ModuleSpec(name, self, is_package=True)

    def _refuse(self, name: str) -> NoReturn:
        package, _, last = name.rpartition(".")
        hint = did_you_mean(last, [*_children(package), *_contents().get(package, ())])
        # Given a name=, `from package import name` would replace the message with Python's own.
        raise ModuleNotFoundError(f"{_lacking(name)}; {hint}" if hint else _lacking(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name, _contents().get(spec.name, {}))

    def exec_module(self, module: ModuleType) -> None:
        """It is complete as it was created."""
