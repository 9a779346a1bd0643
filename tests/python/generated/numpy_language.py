"""The scalar part of the language on NumPy scalars, so that Python itself can run a kernel."""

import builtins
import itertools
import math
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
TYPES = {name: getattr(np, name, ml_dtypes.bfloat16) for name in INTEGERS + FLOATS}


def _wrapped(kind, value):
    return np.uint64(value % 2**64).astype(kind)


def _to_odd(kind, exact):
    """Rounds so that rounding again, to a narrower type, gives what rounding once would."""
    near = kind(float(exact))
    if not np.isfinite(near) or Fraction(float(near)) == exact or near.tobytes()[0] & 1:
        return near
    return np.nextafter(near, kind(math.inf if exact > float(near) else -math.inf))


def _rounded(kind, exact):
    if abs(exact) >= 2**1024 - 2**970:
        return kind(math.inf if exact > 0 else -math.inf)
    if kind is np.float64:
        return kind(float(exact))
    return kind(_to_odd(np.float64 if kind is np.float32 else np.float32, exact))


def _cast(kind, value):
    if issubclass(kind, np.integer):
        return _wrapped(kind, int(value))
    if isinstance(value, int | np.integer | np.bool_):
        return _rounded(kind, Fraction(int(value)))
    value = float(value)
    return _rounded(kind, Fraction(value)) if value and math.isfinite(value) else kind(value)


def _fma(a, b, c):
    x, y, z = map(float, (a, b, c))
    if not (math.isfinite(x) and math.isfinite(y)):
        return type(a)(x * y + z)
    if not math.isfinite(z):
        return c
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    return _rounded(type(a), exact) if exact else type(a)(x * y + z)


def _extreme(choose, a, b):
    """A NaN loses, and -0 is below +0."""
    b = type(a)(b)
    if a != a or b != b:
        return b if a != a else a
    return choose(a, b, key=lambda x: (x, math.copysign(1, x)))


def _on_integers(function):
    return lambda a, b: _wrapped(type(a), function(int(a), int(b)))


def _truncdiv(a, b):
    return math.trunc(Fraction(a, b))


def _range(*bounds):
    return map(np.int32, builtins.range(*map(int, bounds)))


def _language(cta, thread):
    return SimpleNamespace(
        **{name: partial(_cast, kind) for name, kind in TYPES.items()},
        prim_func=lambda function: function,
        inline=lambda function: function,
        vector=lambda *lanes: np.array(lanes, type(lanes[0])),
        Buffer=lambda shape, dtype: None,
        device_entry=lambda: None,
        cta_id=lambda extents: np.int32(cta),
        thread_id=lambda extents: np.int32(thread),
        lane_id=lambda: np.int32(thread % 32),
        warp_id=lambda: np.int32(thread // 32),
        alloc_local=lambda shape, dtype: np.empty(shape, TYPES[dtype]),
        reinterpret=lambda dtype, value: value.view(TYPES[dtype]),
        unroll=_range,
        serial=lambda *bounds, unroll: _range(*bounds),
        grid=lambda *extents: itertools.product(*map(_range, extents)),
        Select=lambda condition, a, b: a if condition else b,
        min=partial(_extreme, min),
        max=partial(_extreme, max),
        truncdiv=_on_integers(_truncdiv),
        truncmod=_on_integers(lambda a, b: a - b * _truncdiv(a, b)),
        ceildiv=_on_integers(lambda a, b: -(-a // b)),
        shift_left=_on_integers(lambda a, b: a << min(b, 64)),
        shift_right=_on_integers(lambda a, b: a >> b),
        abs=np.abs,
        sqrt=np.sqrt,
        floor=np.floor,
        ceil=np.ceil,
        round=np.rint,
        fma=_fma,
    )


def interpret(source, ctas, threads, args):
    """Runs the `kernel` that `source` defines, one thread after another."""
    names = {"T": _language(0, 0), "range": _range}
    exec(source, names)
    with np.errstate(all="ignore"):
        for cta, thread in itertools.product(range(ctas), range(threads)):
            names["T"] = _language(cta, thread)
            names["kernel"](*args)
