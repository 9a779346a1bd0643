"""Counter-based random numbers: the same seed and counters give the same bits in any thread."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value, cast, lifted, node
from warpwright.lang import _arithmetic as base
from warpwright.lang._functions import cos
from warpwright.lang._series import let

# Philox4x32-10's constants, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


def _words(value: Value) -> Iterator[Any]:
    """The low word first. A literal is one word if it fits one."""
    given = node(value)
    if isinstance(given, int) and -(2**63) <= given < 2**64:
        count = 1 if -(2**31) <= given < 2**32 else 2
        yield from (cast((given >> 32 * i) % 2**32, "uint32") for i in range(count))
    elif isinstance(given, _compiler.Expr) and given.dtype.removeprefix("u") in (
        "int8",
        "int16",
        "int32",
        "int64",
    ):
        yield cast(value, "uint32")
        if given.dtype.endswith("64"):
            yield cast(value >> 32, "uint32")  # type: ignore[operator]
    else:
        raise CompileError(
            f"a seed or a counter is an integer of at most 64 bits, and {value} is not"
        )


def _padded(words: list[Any], count: int) -> list[Any]:
    return [let(word) for word in words] + [cast(0, "uint32")] * (count - len(words))


@lifted
def philox(seed: Any, *counters: Any) -> Any:
    """Four random uint32, by Philox4x32-10. The counters take up to 128 bits in all."""
    words = [word for counter in counters for word in _words(counter)]
    if not 1 <= len(words) <= 4:
        raise CompileError(
            f"the counters take {32 * len(words)} bits, but must take from 32 to 128",
            fix="pass up to four int32, or two int64",
        )
    state, key = _padded(words, 4), _padded(list(_words(seed)), 2)
    for _ in range(_ROUNDS):
        first, second = (let(cast(state[2 * i], "uint64") * _MULTIPLIERS[i]) for i in range(2))
        state = [
            let(cast(second >> 32, "uint32") ^ state[1] ^ key[0]),
            cast(second, "uint32"),
            let(cast(first >> 32, "uint32") ^ state[3] ^ key[1]),
            cast(first, "uint32"),
        ]
        key = [let(word + step) for word, step in zip(key, _KEY_STEPS, strict=True)]
    return tuple(state)


def _fraction(word: Expr) -> Any:
    return cast(word >> 8, "float32") * 2.0**-24


@lifted
def rand(seed: Any, *counters: Any) -> Any:
    """A float32 that is uniform in [0, 1), from the first word of T.philox."""
    return _fraction(philox(seed, *counters)[0])


@lifted
def randn(seed: Any, *counters: Any) -> Any:
    """A float32 of the standard normal distribution, from the first two words of T.philox."""
    radius, angle, _, _ = philox(seed, *counters)
    return base.sqrt(-2 * base.log(1 - _fraction(radius))) * cos(math.tau * _fraction(angle))
