"""Runs ops on JAX arrays, which can be neither sliced in place nor allocated empty."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from warpwright._base.errors import ArgumentError


def call_on_views(
    op: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], out: object
) -> Any:
    """Calls `op` on NumPy's or CuPy's views of the arrays, and gives its results back to JAX."""
    leaves = jax.tree.leaves((args, options))
    if any(isinstance(x, jax.core.Tracer) for x in leaves):
        raise ArgumentError(f"{op.__name__}: JAX cannot trace it; call it outside jit and grad")
    if out is not None:
        raise ArgumentError(f"{op.__name__}: JAX arrays cannot be written, so it takes no out")
    device, *others = {each for x in leaves if isinstance(x, jax.Array) for each in x.devices()}
    if others:
        raise ArgumentError(
            f"{op.__name__}: the arrays are on {device} and {others[0]}, not on one"
        )

    def through(view: Callable[[Any], Any]) -> Any:
        viewed = jax.tree.map(lambda x: view(x) if isinstance(x, jax.Array) else x, (args, options))
        return op(*viewed[0], **viewed[1])

    if device.platform == "cpu":
        return jax.device_put(through(np.asarray), device)
    try:
        import cupy
    except ImportError:
        raise ArgumentError(
            f"{op.__name__}: needs CuPy to allocate for JAX arrays on a GPU; install it"
        ) from None
    with cupy.cuda.Device(device.local_hardware_id):
        results = through(cupy.from_dlpack)
        # JAX may reuse an argument's memory as soon as this returns.
        cupy.cuda.get_current_stream().synchronize()
        return jax.tree.map(jax.dlpack.from_dlpack, results)
