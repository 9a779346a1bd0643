"""Access patterns for shared memory. As a script, this runs each on the GPU, for a profiler."""

import numpy as np
from handwritten import kernel, registers

from calibration.case import noise
from warpwright._base.devices import current_gpu

LANE = np.arange(32)
# The element that each lane accesses.
PATTERNS = {
    "adjacent": LANE,
    "stride 2": 2 * LANE,
    "stride 3": 3 * LANE,
    "stride 8": 8 * LANE,
    "stride 32": 32 * LANE,
    "broadcast": 0 * LANE,
    "pairs": LANE // 2,
    "pairs, stride 2": LANE // 2 * 2,
    "quads, stride 8": LANE // 4 * 8,
    "alternating": LANE % 2 * 32,
    "alternating pairs": LANE // 4 * 2 + LANE % 2,
    "repeated eights": LANE % 8,
    "repeated halves": LANE % 16,
    "scattered": (noise(32) % 256).astype(int),
    "scattered pairs": (noise(32, 1) % 256).astype(int)[LANE // 2],
}
# Each one's statement, and the bytes of an element.
ACCESSES = {
    "ld.b16": ("ld.volatile.shared.u16 %r4, [%r1];", 2),
    "ld.b32": ("ld.volatile.shared.b32 %r4, [%r1];", 4),
    "ld.b64": (f"ld.volatile.shared.v2.b32 {registers(4, 2)}, [%r1];", 8),
    "ld.b128": (f"ld.volatile.shared.v4.b32 {registers(4, 4)}, [%r1];", 16),
    "st.b32": ("st.volatile.shared.b32 [%r1], %r4;", 4),
    "st.b64": (f"st.volatile.shared.v2.b32 [%r1], {registers(4, 2)};", 8),
    "st.b128": (f"st.volatile.shared.v4.b32 [%r1], {registers(4, 4)};", 16),
    "ldmatrix": (f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {registers(4, 4)}, [%r1];", 16),
    "stmatrix": (f"stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r1], {registers(4, 4)};", 16),
}


def launches():
    """Each launch's name, kernel and arguments."""
    for access, (statement, size) in ACCESSES.items():
        body = f"""GLOBAL(%d0, %x, %t, 16); ld.global.v4.b32 {registers(4, 4)}, [%d0];
            SHARED(%r1, %r4, {size}); {statement} st.global.v4.b32 [%d0], {registers(4, 4)};"""
        compiled = kernel(body, {"x": "uint32[32, 4]"})
        for pattern, elements in PATTERNS.items():
            yield f"{access}, {pattern}", compiled, elements.repeat(4).reshape(32, 4).astype("u4")


if __name__ == "__main__":
    for _, compiled, x in launches():
        compiled._run_on_copies(current_gpu(), x)
