"""Runs ops on JAX arrays, which can be neither sliced in place nor allocated empty."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from warpwright.ops._core import driver
from warpwright.ops._core.declaration import Declaration


def call(op: Declaration, given: dict[str, Any]) -> Any:
    """Runs on NumPy's or CuPy's views of the arrays, and gives the results back to JAX."""
    leaves = jax.tree.leaves(given)
    if any(isinstance(x, jax.core.Tracer) for x in leaves):
        raise op.error("JAX cannot trace it; call it outside jit and grad")
    if given.get("out") is not None:
        raise op.error("JAX arrays cannot be written, so it takes no out")
    device, *others = {each for x in leaves if isinstance(x, jax.Array) for each in x.devices()}
    if others:
        raise op.error(f"the arrays are on {device} and {others[0]}, not on one")

    def through(view: Callable[[Any], Any]) -> Any:
        return driver.run(
            op, jax.tree.map(lambda x: view(x) if isinstance(x, jax.Array) else x, given)
        )

    if device.platform == "cpu":
        return jax.device_put(through(np.asarray), device)
    try:
        import cupy
    except ImportError:
        raise op.error("needs CuPy to allocate for JAX arrays on a GPU; install it") from None
    with cupy.cuda.Device(device.local_hardware_id):
        results = through(cupy.from_dlpack)
        # JAX may reuse an argument's memory as soon as this returns.
        cupy.cuda.get_current_stream().synchronize()
        return jax.tree.map(jax.dlpack.from_dlpack, results)
