"""cp.async, bulk copies, TMA, and the moves of 8 x 8 matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value
from warpwright._tirx.intrinsics.operands import (
    cache_policy_of,
    constant,
    dotted,
    in_cluster,
    multicast_mask,
    numbered,
    only_if,
    pointer_to,
    read,
    shared,
    words_holding,
    write,
)
from warpwright._tirx.intrinsics.table import spelled

_tensor = T.ptx.cp_async.bulk.tensor
_global = partial(pointer_to, "global")


def _map(address: Any) -> Expr:
    return pointer_to("tensor_map", address)


@spelled("ptx.cp_async")
def cp_async(
    dst_ptr: Any, src_ptr: Any, cp_size: int, *, cache_hint: str = "",
    cache_policy: Value | None = None, prefetch_size: int = -1, predicate: Value = -1,
    fill_mode: str = "",
) -> None:  # fmt: skip
    """Where `predicate` fails, it copies nothing or, with `fill_mode="zero"`, zeros."""
    holds = None if constant(predicate) == -1 else T.bool(predicate)
    fills = holds is not None and fill_mode == "zero"
    taken = T.if_then_else(holds, cp_size, 0) if fills else None
    with only_if(None if fills else holds):
        policy = cache_policy_of(cache_hint, cache_policy)
        T.ptx.cp_async(shared(dst_ptr), _global(src_ptr), cp_size, taken, policy)


@spelled("ptx.cp_async.mbarrier.arrive")
def arrive_on_landing(bar: Any, noinc: bool = False, space: str = "shared") -> None:
    if noinc:
        T.ptx.inline("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", shared(bar))
    else:
        T.ptx.cp_async.mbarrier.arrive(shared(bar))


spelled("ptx.cp_async.mbarrier.arrive.noinc")(partial(arrive_on_landing, noinc=True))


@spelled("ptx.cp_async_bulk_g2s_cta", "ptx.cp_async_bulk_g2s_cluster")
def bulk_load(
    dst_ptr: Any, src_ptr: Any, num_bytes: Value, mbarrier_ptr: Any, *, cache_hint: str = "",
    cache_policy: Value | None = None, multicast: bool = False, cta_mask: Value = 0,
) -> None:  # fmt: skip
    dst, barrier = in_cluster(dst_ptr), in_cluster(mbarrier_ptr)
    if not multicast and dst.dtype == barrier.dtype == "shared pointer":
        T.ptx.cp_async.bulk.load(dst, _global(src_ptr), num_bytes, barrier)
        return
    masks = [T.uint16(cta_mask)] if multicast else []
    text = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    text += (
        f"{dotted(multicast and 'multicast::cluster')} [%0], [%1], %2, [%3]{', %4' * multicast};"
    )
    T.ptx.inline(text, dst, _global(src_ptr), T.uint32(num_bytes), barrier, *masks)


@spelled("ptx.cp_async_bulk_s2g")
def bulk_store(
    dst_ptr: Any, src_ptr: Any, num_bytes: Value, *, cache_hint: str = "",
    cache_policy: Value | None = None,
) -> None:  # fmt: skip
    T.ptx.cp_async.bulk.store(_global(dst_ptr), shared(src_ptr), num_bytes)


@spelled("ptx.cp_async.bulk.s2c", "ptx.cp_async_bulk_s2s_cluster")
def bulk_to_peer(dst_ptr: Any, src_ptr: Any, size: Value, mbar: Any) -> None:
    T.ptx.cp_async.bulk.to_peer(in_cluster(dst_ptr), shared(src_ptr), size, in_cluster(mbar))


def _checked(dim: int, coords: tuple[Value, ...]) -> tuple[Value, ...]:
    if len(coords) != dim:
        raise CompileError(f"this copy has {dim} dimensions, but {len(coords)} coordinates")
    return coords


@spelled("ptx.cp_async.bulk.tensor.g2s_cluster")
def tensor_load(
    dim: int, dst_ptr: Any, mbar: Any, tensormap_addr: Any, cta_mask: Value, cta_group: int,
    cache_hint: Any, *coords: Any, cache_policy: Value | None = None, load_mode: str = "tile",
    mbar_is_shared_addr: bool = False, multicast: bool | None = None,
) -> None:  # fmt: skip
    if not isinstance(cache_hint, str):  # as TVM prints it, with every option in its place
        has_policy, load_mode, _, multicast = coords[:4]
        cache_hint, cache_policy, coords = "", cache_hint if has_policy else None, coords[4:]
    if load_mode not in ("tile", "tile_gather4"):
        raise CompileError(f"load_mode is {load_mode!r}", fix='use "tile" or "tile_gather4"')
    mask = multicast_mask(cta_mask) if multicast is None else cta_mask if multicast else None
    load = _tensor.load if load_mode == "tile" else _tensor.gather4
    corner = _checked(dim, coords) if load_mode == "tile" else coords
    policy = cache_policy_of(cache_hint, cache_policy)
    load(
        in_cluster(dst_ptr), _map(tensormap_addr), corner, in_cluster(mbar), mask, cta_group, policy
    )


@spelled("ptx.cp_async.bulk.tensor.g2s_cta")
def tensor_load_own(
    dim: int, dst_ptr: Any, mbar: Any, tensormap_addr: Any, *rest: Any, **options: Any
) -> None:
    tensor_load(dim, dst_ptr, mbar, tensormap_addr, 0, *rest, **options)


@spelled("ptx.cp_async.bulk.tensor.s2g")
def tensor_store(
    dim: int, src_ptr: Any, tensormap_addr: Any, cache_hint: str, *coords: Value,
    cache_policy: Value | None = None,
) -> None:  # fmt: skip
    policy = cache_policy_of(cache_hint, cache_policy)
    _tensor.store(_map(tensormap_addr), _checked(dim, coords), shared(src_ptr), policy)


@spelled("ptx.cp_async.bulk.tensor.s2g_reduce")
def tensor_reduce(
    dim: int, src_ptr: Any, tensormap_addr: Any, cache_hint: str, red_op: Any, *coords: Value,
    cache_policy: Value | None = None,
) -> None:  # fmt: skip
    policy = cache_policy_of(cache_hint, cache_policy)
    _tensor.reduce(_map(tensormap_addr), _checked(dim, coords), shared(src_ptr), red_op, policy)


@spelled("ptx.cp_async.bulk.tensor.prefetch")
def tensor_prefetch(
    dim: int, tensormap_addr: Any, cache_hint: str, *coords: Value,
    cache_policy: Value | None = None,
) -> None:  # fmt: skip
    corner = map(T.int32, _checked(dim, coords))
    text = f"cp.async.bulk.prefetch.tensor.{len(coords)}d.L2.global [%0, {{{numbered(1, dim)}}}];"
    T.ptx.inline(text, _map(tensormap_addr), *corner)


@spelled("ptx.prefetch_tensormap")
def prefetch_tensormap(tensormap_addr: Any, space: str = "") -> None:
    T.ptx.prefetch_tensormap(_map(tensormap_addr))


def _check_matrices(num: int, handles: tuple[Expr, ...]) -> None:
    if len(handles) != num:
        raise CompileError(f"{num} matrices take {num} addresses of registers, not {len(handles)}")


@spelled("ptx.ldmatrix")
def ldmatrix(trans: bool, num: int, dtype: str, smem_ptr: Any, *dst_handles: Expr) -> None:
    _check_matrices(num, dst_handles)
    if dotted(dtype) != ".b16":
        raise CompileError(f'T.ptx.ldmatrix loads ".b16", not {dtype!r}', fix="use T.ptx.inline")
    words = T.alloc_local((num,), "uint32")
    T.ptx.ldmatrix(words, shared(smem_ptr), trans)
    for i, handle in enumerate(dst_handles):
        write(handle, words[i])


@spelled("ptx.stmatrix")
def stmatrix(
    trans: bool, num: int, dtype: str, smem_ptr: Any, *src_handles: Expr, shape: str = "m8n8",
    space: str = "shared",
) -> None:  # fmt: skip
    _check_matrices(num, src_handles)
    words = [read(handle, "uint32") for handle in src_handles]
    if dotted(shape, dtype) == ".m8n8.b16":
        T.ptx.stmatrix(shared(smem_ptr), words_holding(words), trans)
        return
    T.cuda.warp_sync()
    name = "stmatrix.sync.aligned" + dotted(shape, f"x{num}", trans and "trans", "shared", dtype)
    T.ptx.inline(f"{name} [%0], {{{numbered(1, num)}}};", shared(smem_ptr), *words)
