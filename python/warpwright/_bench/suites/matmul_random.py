"""Products of random sizes beside cuBLAS, to none of which the tiling rule's rates were fitted."""

import random
from collections.abc import Iterator

from warpwright._bench.suites import Case, matmul

_COUNT = 100  # of each kind
_TOKENS = 2, 4, 24, 48, 96, 160, 192, 320, 384, 640, 768, 1000, 1536, 3000, 5000
_WIDTHS = 256, 512, 768, 1280, 1536, 2560, 3584, 5120, 7168, 11008, 13824, 18944


def cases(dtype: str = "bfloat16", layout: str = "nt") -> Iterator[Case]:
    generator = random.Random(0)

    def size(least: int, most: int) -> int:
        return 8 * round(least / 8 * float((most / least) ** generator.random()))

    layers = [
        (generator.choice(_TOKENS), generator.choice(_WIDTHS), generator.choice(_WIDTHS))
        for _ in range(_COUNT)
    ]
    irregular = [(size(8, 6000), size(64, 16384), size(64, 65536)) for _ in range(_COUNT)]
    return matmul.cases([*layers, *irregular], dtype, layout)
