"""Large products beside cuBLAS, at sizes that the other suites do not have."""

import random
from collections.abc import Iterator

from warpwright._bench.suites import Case, matmul


def cases(dtype: str = "bfloat16", layout: str = "nt") -> Iterator[Case]:
    generator = random.Random(0)

    def size() -> int:
        return 128 * generator.randint(20, 80)

    cubes = [(n, n, n) for n in (2560, 3072, 3584, 4608, 5120, 6144, 7168)]
    return matmul.cases([*cubes, *((size(), size(), size()) for _ in range(17))], dtype, layout)
