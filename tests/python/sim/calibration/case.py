"""A kernel with fixed inputs, whose output is compared bit for bit."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401 (it teaches NumPy the narrow floats' names)
import numpy as np
from handwritten import kernel


@dataclass(frozen=True)
class Case:
    name: str
    body: str
    tensors: Callable[[], dict[str, np.ndarray]]  # the kernel writes the one named "out"
    options: dict = field(default_factory=dict)
    # Blanks the bits that the manual leaves open.
    settle: Callable[[np.ndarray], np.ndarray] = lambda out: out

    def prepare(self):
        tensors = self.tensors()
        specs = {name: f"{x.dtype.name}{list(x.shape)}" for name, x in tensors.items()}
        return kernel(self.body, specs, outputs=["out"], **self.options), tensors

    def simulate(self):
        compiled, tensors = self.prepare()
        run = compiled.simulate(*tensors.values(), ignore=["barrier-skipped"])
        assert run.findings == []
        return self.settle(tensors["out"])

    def run_on(self, gpu):
        compiled, tensors = self.prepare()
        compiled._run_on_copies(gpu, *tensors.values())
        return self.settle(tensors["out"])


def digest(out):
    return hashlib.sha256(out.tobytes()).hexdigest()[:16]


def noise(count, seed=0):
    """Random 64-bit words that, unlike NumPy's, will be the same in every version."""
    return np.frombuffer(hashlib.shake_128(bytes([seed])).digest(8 * count), np.uint64).copy()


def small(shape, dtype, seed=0):
    """Integers from -2 to 2, which make matrix products exact."""
    values = (noise(int(np.prod(shape)), seed) % 5).astype(np.float32) - 2
    return values.reshape(shape).astype(dtype)


def words(*shape):
    return np.zeros(shape, np.uint32)


def copy_loop(load, store, size, threads):
    """All threads run `load` and `store` for each word, with %d0 = %r1 = its offset."""
    return f"""{{
        shl.b32 %r1, %t, 2;
        more: cvt.u64.u32 %d0, %r1; add.u32 %r2, %r1, %smem;
        {load} {store}
        add.u32 %r1, %r1, {4 * threads};
        setp.lt.u32 %p0, %r1, {size};
        @%p0 bra more;
    }}"""


def fill_shared(size, threads=32, source=None):
    """From a tensor, or else with a marker; ready for the async proxy."""
    load = f"add.u64 %d0, %d0, %{source}; ld.global.b32 %r0, [%d0];"
    load = load if source else "mov.b32 %r0, 0xEEEEEEEE;"
    loop = copy_loop(load, "st.shared.b32 [%r2], %r0;", size, threads)
    return f"{loop} fence.proxy.async; bar.sync 0;"


def dump_shared(size, threads=32):
    """To row %cta of `out`."""
    store = f"GLOBAL(%d0, %d0, %cta, {size}); add.u64 %d0, %d0, %out; st.global.b32 [%d0], %r0;"
    return copy_loop("ld.shared.b32 %r0, [%r2];", store, size, threads)
