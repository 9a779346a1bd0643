"""What TIRx's layouts have beyond ours: more methods, run-time strides, and repetition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from warpwright import _compiler, layout
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import as_sequence
from warpwright._frontend.values import Expr, type_name
from warpwright.layout import Axis, ComposeLayout, Iter, TCol, TileLayout, TLane, m

_MEMORY_AXES = m, TLane, TCol
_apply_to_constants = TileLayout.apply


def _is_run_time(value: object) -> bool:
    return isinstance(value, Expr) and value._formula.constant is None


def _position(shard: Sequence[Iter], index: Any) -> dict[str, Any]:
    """The first digit does not wrap."""
    point: dict[str, Any] = {}
    for place, (extent, stride, axis) in reversed(list(enumerate(shard))):
        point[axis] = point.get(axis, 0) + (index % extent if place else index) * stride
        index = index // extent
    return point


def _flat_index(coord: Sequence[Any], shape: Sequence[Any]) -> Any:
    index, *rest = coord
    for digit, extent in zip(rest, shape[1:] if rest else (), strict=True):
        index = index * extent + digit
    return index


@dataclass(frozen=True)
class Strided:
    """A layout in memory whose extents or strides are known only at run time."""

    shard: tuple[Iter, ...]

    def apply(self, *coord: Any, shape: Sequence[Any] | None = None) -> dict[str, Any]:
        return _position(self.shard, _flat_index(coord, shape or [i.extent for i in self.shard]))


class _Shard:
    def __getitem__(self, spec: Any) -> Any:
        is_pair = isinstance(spec, slice)
        extents = as_sequence(spec.start if is_pair else spec)
        strides = spec.stop if is_pair else [prod(extents[i + 1 :]) for i in range(len(extents))]
        if not any(map(_is_run_time, (*extents, *as_sequence(strides)))):
            return layout.S[spec]
        return Strided(
            tuple(Iter(*each, m) for each in zip(extents, as_sequence(strides), strict=True))
        )


S = _Shard()


def with_shard(like: TileLayout, shard: Sequence[Iter]) -> TileLayout:
    own = like._layout
    return TileLayout._of(_compiler.Layout(shard, own.replica, own.offset, own.swizzle))


def placement(shape: Any, given: Any, strides: Any = None) -> dict[str, Any]:
    """The `layout=` and `strides=` of a buffer that TIRx gives these.

    A layout's first digit does not wrap, so it repeats over a larger buffer.
    """
    extents = as_sequence(shape)
    if isinstance(given, Strided):
        if [repr(each.extent) for each in given.shard] != list(map(repr, extents)):
            raise CompileError("a layout with run-time strides needs one for each dimension")
        return {"layout": None, "strides": [each.stride for each in given.shard]}
    if isinstance(given, TileLayout) and not any(
        isinstance(n, str) or _is_run_time(n) for n in extents
    ):
        first, *rest = given.canonicalize().shard
        rounds, spare = divmod(prod(map(int, extents)), given.size() // first.extent)
        if rounds != first.extent and not spare and first.axis in _MEMORY_AXES:
            given = with_shard(given, [first._replace(extent=rounds), *rest])
    return {"layout": given, "strides": strides}


def unswizzled(self: TileLayout) -> TileLayout:
    return TileLayout.from_iters(self.shard, self.replica, self.offset)


def _apply(self: TileLayout, *coord: Any, shape: Sequence[int] | None = None) -> dict[str, Any]:
    if not any(map(_is_run_time, coord)):
        return _apply_to_constants(self, *coord, shape=shape)
    point = _position(self.shard, _flat_index(coord, shape or [i.extent for i in self.shard]))
    point |= {axis: point.get(axis, 0) + steps for axis, steps in self.offset.items()}
    base, bits, shift, is_inner = self._layout.swizzle
    if bits:
        low = (1 << bits) - 1 << base
        point[m] ^= point[m] >> shift & low if is_inner else (point[m] & low) << shift
    return point


def _tile_to(self: TileLayout, to_shape: Sequence[int], current_shape: Sequence[int]) -> TileLayout:
    counts = [whole // part for whole, part in zip(to_shape, current_shape, strict=True)]
    return self.tile(TileLayout(layout.S[counts]), counts, current_shape)


def broadcast(self: TileLayout, num: int, position: int = -1, axis: str = m) -> TileLayout:
    """With one more digit, at `position`, along which nothing moves."""
    shard = list(self.shard)
    shard.insert(position % (len(shard) + 1), Iter(num, 0, axis))
    return with_shard(self, shard)


def _rescaled(self: TileLayout, shard: list[Iter], more_bits: int) -> TileLayout:
    tile = TileLayout.from_iters(shard, self.replica, self.offset)
    base, bits, shift, is_inner = self._layout.swizzle
    return ComposeLayout(base + more_bits, bits, shift, tile, is_inner) if bits else tile


def _unpack(self: TileLayout, num: int) -> TileLayout:
    """With each element as `num` smaller ones, side by side."""
    shard = [each._replace(stride=each.stride * num) for each in self.shard]
    return _rescaled(self, [*shard, Iter(num, 1, m)], num.bit_length() - 1)


def _pack(self: TileLayout, num: int) -> TileLayout:
    """With every `num` neighbours as one element."""
    *outer, inner = self.shard
    if inner.stride != 1 or inner.extent % num:
        raise ValueError(f"{self} does not end in runs of {num} neighbours")
    shard = [i._replace(stride=i.stride // num) if i.axis == inner.axis else i for i in outer]
    shard.append(inner._replace(extent=inner.extent // num))
    return _rescaled(self, shard, 1 - num.bit_length())


def storage(self: TileLayout) -> TileLayout:
    """What one thread holds."""
    shard = [each for each in self.shard if each.axis in _MEMORY_AXES]
    offset = {axis: steps for axis, steps in self.offset.items() if axis in _MEMORY_AXES}
    return TileLayout.from_iters(shard, (), offset)


def _permute_dims(self: TileLayout, perm: Sequence[int]) -> TileLayout:
    return _permute_by_groups(self, range(len(self.shard) + 1), perm)


def _permute_by_groups(self: TileLayout, seps: Sequence[int], perm: Sequence[int]) -> TileLayout:
    """`seps` are where the runs start, as `group` gives them."""
    if sorted(perm) != list(range(len(seps) - 1)):
        raise ValueError(f"{perm} is not an order of {len(seps) - 1} groups")
    return with_shard(self, [each for g in perm for each in self.shard[seps[g] : seps[g + 1]]])


def _new_layout(cls: type, terms: object = None, *rest: object, **named: object) -> Any:
    return terms if isinstance(terms, Strided) else object.__new__(cls)


def _swizzle_field(at: int) -> property:
    return property(lambda self: self._layout.swizzle[at])


def extend_classes() -> None:
    swizzle = ("per_element", "swizzle_len", "atom_len", "swizzle_inner")
    additions: dict[type, dict[str, Any]] = {
        TileLayout: {
            "__new__": staticmethod(_new_layout),
            "apply": _apply,
            "broadcast": broadcast,
            "pack": _pack,
            "permute_by_groups": _permute_by_groups,
            "permute_dims": _permute_dims,
            "storage": storage,
            "tile_to": _tile_to,
            "unpack": _unpack,
        },
        ComposeLayout: {
            "tile_layout": property(unswizzled),
            **{name: _swizzle_field(at) for at, name in enumerate(swizzle)},
        },
        Axis: {
            "get": staticmethod(Axis),
            "is_memory": lambda self: self in _MEMORY_AXES,
            "is_thread": lambda self: self not in _MEMORY_AXES,
            "name": property(str),
            **{name: axis for name, axis in vars(layout).items() if isinstance(axis, Axis)},
        },
    }
    for owner, members in additions.items():
        for name, member in members.items():
            setattr(owner, name, member)


def mma_atom_shape(dtype: object, swizzle_mode: int, shape: Sequence[int] = ()) -> list[int]:
    """Eight rows, as wide as the swizzle."""
    columns = (128 << swizzle_mode) // _compiler.bits_of(type_name(dtype))
    return [*[1] * (len(shape) - 2), 8, columns]


def mma_atom_layout(dtype: object, swizzle_mode: int) -> TileLayout:
    shape = mma_atom_shape(dtype, swizzle_mode)
    return layout.mma_shared_layout(dtype, swizzle_mode, shape).canonicalize()


def tmem_datapath_layout(datapath: str, rows: int, cols: int, sub_slab: int = 0) -> TileLayout:
    """`sub_slab` moves 64 rows to the lanes that they otherwise leave out."""
    plain = layout.tmem_datapath_layout(datapath, rows, cols)
    if sub_slab not in ((0, 1) if datapath in "CF" else (0,)):
        raise ValueError(f"datapath {datapath} has no sub_slab {sub_slab}")
    return TileLayout.from_iters(plain.shard, (), {TLane: 16 * sub_slab})


def tcgen05_atom_layout(instr_shape: str, tensor_shape: Sequence[int], dtype: object) -> TileLayout:
    """Under "32x32b", 64 rows fold their columns as datapath B does."""
    rows, columns = tensor_shape
    if (instr_shape, rows) != ("32x32b", 64):
        return layout.tcgen05_atom_layout(instr_shape, tensor_shape, dtype)
    thread = layout.tid_in_wg
    return TileLayout(layout.S[(64, 2, columns // 2) : (1 @ thread, 64 @ thread, 1)])


def tmem_mma_operand_layout(
    operand: str, shape: Sequence[int], dtype: object, *, M: int, cta_group: int, ws: bool = False,
    sparse: bool = False, group: Sequence[int] | None = None,
) -> TileLayout:  # fmt: skip
    """Of the "A" or "D" of a tcgen05.mma. A dimension of 2 picks a half of the lanes, and `group`
    splits the columns into (blocks, 2, the rest)."""
    rows = M // cta_group
    if sparse or rows not in (64, 128) or operand not in ("A", "D"):
        raise ValueError(f"there is no dense tcgen05.mma with {rows} rows and an operand {operand}")
    is_folded = rows == 64 and (ws or cta_group == 2)
    columns, lanes, halves = 1 @ TCol, 1 @ TLane, 64 @ TLane
    match (*shape[:1], *group) if group else tuple(shape):
        case (height, width) if height == rows and operand == "D":
            return tmem_datapath_layout("B" if is_folded else "F" if rows == 64 else "D", *shape)
        case (height, width) if height == rows:
            copies = layout.R[1 + is_folded : halves]
            return TileLayout(layout.S[(rows, width) : (lanes, columns)] + copies).canonicalize()
        case (2, 64, width) if is_folded:
            return TileLayout(layout.S[(2, 64, width) : (halves, lanes, columns)])
        case (64, 2, width) if is_folded:
            return TileLayout(layout.S[(64, 2, width) : (lanes, halves, columns)])
        case (64, blocks, 2, width) if is_folded:
            return TileLayout(
                layout.S[(64, blocks, 2, width) : (lanes, width @ TCol, halves, columns)]
            )
    raise ValueError(f"{tuple(shape)} is no shape for {operand} of a tcgen05.mma with M = {M}")


def sf_smem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> TileLayout:
    """As `scale_shared_layout`, with each scale seen `sf_reuse` times."""
    return broadcast(layout.scale_shared_layout((pipe_depth or 1, rows, SF_K)), sf_reuse)


def sf_tmem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> TileLayout:
    """As `scale_tmem_layout`, for any number of scales, each seen `sf_reuse` times."""
    in_cell = next(n for n in (4, 2, 1) if SF_K % n == 0)
    cells, groups = rows // 32, SF_K // in_cell
    extents = pipe_depth or 1, cells, 32, groups, in_cell, sf_reuse
    strides = 4 * cells * groups @ TCol, 4 @ TCol, 1 @ TLane, 4 * cells @ TCol, 1 @ TCol, 0 @ TCol
    return TileLayout(layout.S[extents:strides] + layout.R[4 : 32 @ TLane])
