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
from warpwright._base.errors import CompileError, Error
from warpwright._frontend.names import did_you_mean
from warpwright._tirx import (
    allocation,
    buffers,
    functions,
    host,
    intrinsics,
    layouts,
    schedulers,
    spellings,
    tensor_maps,
    testing,
    tiles,
    transform,
)
from warpwright._tirx.absent import absent, lacking

# TVM has these packages under two names.
_ALIASES = {
    "tvm.tirx.cuda": "tvm.backend.cuda",
    "tvm.tirx.lang": "tvm.backend.cuda.lang",
}
# TVM's own IR and compiler. Any name in these can be imported, and raises when it is used.
_INTERNALS = (
    "tvm.arith",
    "tvm.backend.cuda.intrinsics",
    "tvm.backend.cuda.lang.alloc_pool",
    "tvm.backend.cuda.tile_primitive",
    "tvm.ir",
    "tvm.script.ir_builder",
    "tvm.tirx.bench",
    "tvm.tirx.exec_scope",
    "tvm.tirx.expr",
    "tvm.tirx.expr_functor",
    "tvm.tirx.operator",
    "tvm.tirx.stmt",
    "tvm.tirx.stmt_functor",
    "tvm.tirx.tile_primitive",
)
# The functions of `T` that `tvm.tirx` has too.
_OF_TIRX = (
    "And", "Cast", "FloatImm", "IntImm", "Not", "Or", "Select", "ceildiv", "const", "floordiv",
    "floormod", "if_then_else", "max", "min", "reinterpret", "truncdiv", "truncmod",
)  # fmt: skip
_ADVICE = "to use TVM's own IR or compiler, run the program with TVM, inside ww.simulate_tvm()"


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
    layouts.extend_classes()
    buffers.extend_classes()
    sys.meta_path.insert(0, _Importer())


def _named(owner: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _public(module: ModuleType) -> dict[str, Any]:
    return _named(module, module.__all__)


@cache
def _contents() -> dict[str, dict[str, Any]]:
    """The names in each module. A package that only holds others need not be listed."""
    ptx, cuda = intrinsics.namespace("ptx"), intrinsics.namespace("cuda")
    layout_names = (
        _public(layout)
        | {"Layout": layout.TileLayout}
        | _named(
            layouts, ["S", "tcgen05_atom_layout", "tmem_datapath_layout", "tmem_mma_operand_layout"]
        )
    )
    language = {
        **_public(lang),
        **_public(allocation),
        **_public(functions),
        **_public(tensor_maps),
        **spellings.EXPRESSIONS,
        **intrinsics.collectives.SHUFFLES,
        **{name: layout_names[name] for name in ("ComposeLayout", "Iter", "R", "S", "TileLayout")},
        "cuda": cuda,
        "ptx": ptx,
    }
    del language["tile"]
    scopes = {
        name: _Module(f"Tx.{name}", tiles.operations(getattr(lang.tile, name)))
        for name in ("thread", "warp", "wg", "warpgroup", "cta")
    }
    pipelines = _public(pipeline) | _named(schedulers, ["Pipeline", "TCGen05Bar"])
    tile_schedulers = _public(scheduler) | _named(
        schedulers, ["ClusterLaunchControlScheduler", "ClusterPersistentScheduler2D"]
    )
    pools = _named(allocation, ["SMEMPool", "TMEMPool"])
    roles = _named(schedulers, ["WarpRole", "WarpgroupRole"])
    scales = _named(layouts, ["sf_smem_layout", "sf_tmem_layout"])
    types = _named(spellings, ["PointerType", "PrimType"])
    return {
        "tvm": {
            "__version__": f"0.26.0+warpwright.{warpwright.__version__}",
            **_named(host, ["DataType", "IRModule", "compile", "cuda"]),
            **_named(host, ["get_global_func", "register_global_func"]),
        },
        "tvm.backend.cuda.iket": _named(spellings, ["IketProfiler"]),
        "tvm.backend.cuda.lang": pipelines | tile_schedulers | pools | roles,
        "tvm.backend.cuda.lang.alloc_pool": pools,
        "tvm.backend.cuda.lang.pipeline": pipelines,
        "tvm.backend.cuda.lang.tile_scheduler": tile_schedulers,
        "tvm.backend.cuda.lang.warp_role": roles,
        "tvm.backend.cuda.op": intrinsics.flattened("ptx", ptx)
        | intrinsics.flattened("cuda", cuda),
        "tvm.backend.cuda.tile_primitive.copy._common": _named(
            intrinsics.memory, ["copy_ptx_form", "copy_ptx_ld_return_type"]
        ),
        "tvm.backend.cuda.tile_primitive.gemm_async": scales,
        "tvm.backend.cuda.tile_primitive.gemm_async.tcgen05": scales,
        "tvm.backend.cuda.tile_primitive.tma_utils": {
            **_named(layout, ["SwizzleMode", "mma_shared_layout"]),
            **_named(layouts, ["mma_atom_layout", "mma_atom_shape"]),
        },
        "tvm.backend.loader": {"load": lambda backend: None},
        "tvm.error": {"DiagnosticError": CompileError, "InternalError": Error},
        "tvm.ir": types | _named(host, ["IRModule"]),
        "tvm.ir.type": types,
        "tvm.runtime": _named(host, ["DataType", "Executable", "Tensor", "empty", "tensor"]),
        "tvm.script.tirx": language,
        "tvm.script.tirx.tile": {**tiles.operations(lang.tile.thread), **scopes},
        "tvm.target": _named(host, ["Target"]),
        "tvm.testing": _public(testing),
        "tvm.tirx": {
            **{name: language[name] for name in _OF_TIRX},
            "BufferAccessKind": buffers.BufferAccessKind,
            "PrimFunc": functions.PrimFunc,
            "all": spellings.all_of,
            "any": spellings.any_of,
        },
        "tvm.tirx.bench": {
            "bench": absent("tvm.tirx.bench.bench", "time the call with ww.benchmark")
        },
        "tvm.tirx.layout": layout_names,
        "tvm.tirx.transform": _public(transform),
    }


def _canonical(path: str) -> str:
    for alias, name in _ALIASES.items():
        if f"{path}.".startswith(f"{alias}."):
            return name + path.removeprefix(alias)
    return path


def _is_internal(path: str) -> bool:
    return f"{_canonical(path)}.".startswith(tuple(f"{each}." for each in _INTERNALS))


def _children(package: str) -> set[str]:
    prefix = f"{_canonical(package)}."
    paths = *_contents(), *_ALIASES, *_INTERNALS
    return {
        each.removeprefix(prefix).partition(".")[0] for each in paths if each.startswith(prefix)
    }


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
        is_node = self.__name__ == "tvm.tirx" and name[0].isupper()
        if is_node or (_is_internal(path) and not name.startswith("__")):
            return absent(path, _ADVICE)
        raise AttributeError(lacking(path), name=name, obj=self)


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tvm":
            return None
        if _canonical(name) not in _contents() and not _children(name) and not _is_internal(name):
            self._refuse(name)
        return ModuleSpec(name, self, is_package=True)

    def _refuse(self, name: str) -> NoReturn:
        package, _, last = name.rpartition(".")
        hint = did_you_mean(last, [*_children(package), *_contents().get(_canonical(package), ())])
        # Given a name=, `from package import name` would replace the message with Python's own.
        raise ModuleNotFoundError(f"{lacking(name)}; {hint}" if hint else lacking(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name, _contents().get(_canonical(spec.name), {}))

    def exec_module(self, module: ModuleType) -> None:
        """It is complete as it was created."""
