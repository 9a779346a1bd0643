"""A @T.jit kernel never runs on a value that has changed since it was read."""

import os
import sys
import threading
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest

from warpwright import lang as T
from warpwright import ops
from warpwright.lang import tile as Tx


class Base:
    SCALE = 2


class Settings(Base):
    @classmethod
    def scale(cls):
        return cls.SCALE


class Slotted:
    __slots__ = ("scale",)

    @property
    def twice(self):
        return 2 * self.scale


config, options, slotted = ModuleType("config"), SimpleNamespace(), Slotted()
TABLE, NESTED, ARRAY, FACTOR = {}, {}, np.zeros(2), None
FROZEN, VALUES, WEAK = MappingProxyType(TABLE), TABLE.values(), weakref.ref(Base)
CONTEXT, LOCAL = ContextVar("scale"), threading.local()


def set_all(value):
    global FACTOR
    FACTOR = config.SCALE = options.scale = slotted.scale = Base.SCALE = ARRAY[1] = value
    TABLE["scale"], os.environ["WARPWRIGHT_TEST_SCALE"] = value, str(value)
    NESTED.setdefault("rows", [[0]])[0][0] = LOCAL.scale = value
    CONTEXT.set(value)
    vars(config).update(OVERRIDE=value) if value != 2 else vars(config).pop("OVERRIDE", None)


def factor():
    return FACTOR


def through_a_module():
    return (lambda: config.SCALE)()


def scale_in(module):
    return module.SCALE


def imported_late():
    from user_settings import SCALE

    return SCALE


def overridden():
    return getattr(config, "OVERRIDE", 2)


def by_default(table=TABLE):
    return table["scale"]


@T.inline
def inline_by_default(table=TABLE):
    return table["scale"]


READERS = {
    "attribute": lambda: config.SCALE,
    "item": lambda: TABLE["scale"],
    "nested": lambda: NESTED["rows"][0][0],
    "method": lambda: TABLE.get("scale"),
    "inherited": lambda: Settings.SCALE,
    "classmethod": lambda: Settings.scale(),
    "property": lambda: slotted.twice / 2,
    "getattr": lambda: vars(options)["scale"],
    "array": lambda: ARRAY[1],
    "helper": lambda: factor(),
    "module": lambda: through_a_module(),
    "default": lambda: by_default(),
    "partial": partial(by_default, TABLE),
    "environment": lambda: int(os.getenv("WARPWRIGHT_TEST_SCALE")),
    "passed module": partial(scale_in, config),
    "import": imported_late,
    "new attribute": overridden,
    "proxy": lambda: FROZEN["scale"],
    "view": lambda: sum(VALUES),
    "weak": lambda: WEAK().SCALE,
    "context": lambda: CONTEXT.get(),
    "thread": lambda: LOCAL.scale,
}


@pytest.fixture(autouse=True)
def _twos(monkeypatch):
    monkeypatch.setenv("WARPWRIGHT_TEST_SCALE", "")
    monkeypatch.setitem(sys.modules, "user_settings", config)
    set_all(2)


@T.jit
def written_out(out: T.Buffer((1,)), way: T.constexpr):
    T.device_entry()
    T.thread_id([1])
    readers = {
        "attribute": lambda: config.SCALE,
        "item": lambda: TABLE["scale"],
        "nested": lambda: NESTED["rows"][0][0],
        "method": lambda: TABLE.get("scale"),
        "inherited": lambda: Settings.SCALE,
        "classmethod": lambda: Settings.scale(),
        "property": lambda: slotted.twice / 2,
        "getattr": lambda: vars(options)["scale"],
        "array": lambda: ARRAY[1],
        "helper": lambda: factor(),
        "module": lambda: through_a_module(),
        "default": lambda: inline_by_default(),
        "partial": partial(by_default, TABLE),
        "environment": lambda: int(os.environ["WARPWRIGHT_TEST_SCALE"]),
        "passed module": lambda: scale_in(config),
        "import": lambda: imported_late(),
        "new attribute": lambda: getattr(config, "OVERRIDE", 2),
        "proxy": lambda: FROZEN["scale"],
        "view": lambda: sum(VALUES),
        "weak": lambda: WEAK().SCALE,
        "context": lambda: CONTEXT.get(),
        "thread": lambda: LOCAL.scale,
    }
    out[0] = readers[way]()


@T.jit
def by_plain_python(out: T.Buffer((1,)), way: T.constexpr):
    T.device_entry()
    T.thread_id([1])
    out[0] = READERS[way]()


@pytest.mark.parametrize("way", READERS)
@pytest.mark.parametrize("kernel", [written_out, by_plain_python])
def test_a_change_is_seen_however_the_value_was_reached(kernel, way):
    out = np.zeros(1, "float32")
    for value in (2, 10, 2):
        set_all(value)
        kernel(out, way=way)
        assert out[0] == value
        assert kernel.specialize(way=way) is kernel.specialize(way=way)


@dataclass(eq=False)
class Mutable:
    scale: float
    calls: int = 0


@dataclass(frozen=True)
class Frozen:
    scale: float


@T.jit
def scaled(out: T.Buffer((1,)), given: T.constexpr):
    T.device_entry()
    T.thread_id([1])
    out[0] = given.scale * TABLE["scale"]


def test_a_mutable_constexpr_is_read_again_only_for_a_part_that_was_used():
    out, given = np.zeros(1, "float32"), Mutable(1.5)
    first = scaled.specialize(given=given)
    given.calls, given.scale, TABLE["other"] = 1, float("1.5"), 5
    assert scaled.specialize(given=given) is first
    given.scale = 4
    scaled(out, given=given)
    assert out[0] == 8


def test_constexprs_that_only_python_takes_as_equal_are_kept_apart():
    out = np.zeros(1, "float32")
    for zero in (0.0, -0.0):
        scaled(out, given=Frozen(zero))
        assert str(out[0]) == str(zero)


def test_an_epilogue_and_a_mask_are_read_again():
    @T.inline
    def scale(tile, at):
        Tx.wg.mul(tile, tile, config.SCALE)

    @T.inline
    def first_keys(batch, head, query, key):
        return key < factor()

    a = np.eye(8, dtype="float16")
    q = np.zeros((1, 16, 1, 64), "float16")
    v = q + np.arange(16, dtype="float16")[:, None, None]
    for value in (2, 10):
        set_all(value)
        assert ops.matmul(a, a, epilogue=scale, target="sm_90a")[0, 0] == value
        assert ops.attention(q, q, v, mask=first_keys, target="sm_90a").max() == (value - 1) / 2


def test_an_assertion_in_a_test_file_does_not_lead_into_pytest():
    def width():
        assert width is not None
        return 32

    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([width()])

    watched = kernel._reading.captured.objects.values()
    assert not any(isinstance(each, pytest.Config) for each in watched)
