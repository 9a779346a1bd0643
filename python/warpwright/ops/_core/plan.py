"""The allocations, copies and launches of a call: recorded once from Arrays, and run many times."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import count
from operator import itemgetter, setitem
from random import SystemRandom
from typing import Any

from warpwright._base.devices import Gpu
from warpwright._jit.compile import compile
from warpwright._launch.compiled import CompiledKernel
from warpwright._runtime import Views
from warpwright.ops._core.arrays import FP4_PAIRS, Array, has_tma_rows
from warpwright.ops._core.call import Call, Number
from warpwright.ops._core.rules import Refusal

Step = Callable[[list[Any]], object]  # of the call's values, and then the plan's own

# For a kernel that tells its own words from what else an uncleared workspace holds. Each run has a
# new one of 56 bits, since a run that is interrupted leaves its marks in freed memory.
new_mark = count(1 + SystemRandom().getrandbits(55)).__next__


class Kernel:
    """A kernel with its constexprs. With a user's function, it follows the constants of that."""

    def __init__(self, family: Any, target: str, gpu: Gpu | None, constexprs: Any) -> None:
        self._family, self._target, self._gpu, self._constexprs = family, target, gpu, constexprs
        self._kernel: Any = None
        self.compiled: CompiledKernel | Any = None

    def build(self) -> CompiledKernel:
        if self.compiled is None or self._kernel._is_stale():
            kernel = self._family.specialize(**dict(self._constexprs))
            compiled = compile(kernel, self._target)
            if self._gpu:
                compiled._load(self._gpu)
            self._kernel, self.compiled = kernel, compiled
        return self.compiled


_kernel = lru_cache(maxsize=1024)(Kernel)


class Plan:
    """A variant records its steps here, in order. New Arrays are allocated at their first use."""

    def __init__(self, call: Call, target: str, gpu: Gpu | None) -> None:
        self.target, self.gpu = target, gpu
        self.sm_count = gpu.sm_count if gpu else 132  # to simulate, work is cut up as for an H100
        self.own = call.own  # the arguments of the user's functions, which a kernel takes last
        self.kernels: list[Kernel] = []
        self.steps: list[Step] = []
        self.constants: list[Any] = []  # the values after the call's
        self.used_with_out: list[Array] = []  # by the steps from the first that writes `out`
        self.own_positions: list[tuple[Kernel, int, Array]] = []
        self._call, self._slots = call, call.slots.copy()
        self._checks = 0
        self._deliveries: list[tuple[Array, Array]] = []

    def launch(self, family: Any, /, *arguments: Any, **constexprs: object) -> None:
        """Runs a @T.jit kernel. A function among the arguments gives a new number for each run."""
        kernel, follows = self.kernel(family, **constexprs), bool(self._call.functions)
        views: list[Any] = [None] * len(arguments)
        for i, each in enumerate(arguments):
            if self.own and each in self.own:  # the launch itself checks it, and tells torch
                self.own_positions.append((kernel, i, each))
            elif type(each) is Array:
                offset = each.address - (each.root or each).address
                dtype = "uint8" if each.dtype == FP4_PAIRS else each.dtype
                views[i] = dtype, offset, each.shape, each.strides
        if self.gpu is None:
            self.compute(
                lambda *seen: (kernel.build() if follows else kernel.compiled)(*seen), *arguments
            )
            return
        slots, seen = self._slots_of(arguments), Views(views)
        pick = itemgetter(*slots) if len(slots) > 1 else lambda values: (values[slots[0]],)

        def launch(values: list[Any]) -> None:
            compiled = kernel.build() if follows else kernel.compiled
            compiled._launcher.launch_views(pick(values), seen)

        self.steps.append(launch)

    def kernel(self, family: Any, /, **constexprs: object) -> Kernel:
        """Builds a kernel along with the plan, though the plan may not launch it."""
        self.kernels.append(_kernel(family, self.target, self.gpu, tuple(constexprs.items())))
        return self.kernels[-1]

    def compute(self, function: Callable[..., object], *arguments: Any) -> None:
        """Calls `function` with the library's own arrays."""
        getters = self.getters(arguments)
        self.steps.append(lambda values: function(*[get(values) for get in getters]))

    def check(self, function: Callable[..., object], *arguments: Any) -> None:
        """On the CPU, lets `function` refuse the arguments' data before anything is written."""
        op = self._call.op

        def check(*values: Any) -> None:
            try:
                function(*values)
            except Refusal as refusal:
                raise op.error(refusal) from None

        if self.gpu is None:
            self.compute(check, *arguments)
            self.steps.insert(self._checks, self.steps.pop())
            self._checks += 1

    def copy(self, to: Array, source: Array | float) -> Array:
        """Copies an array, or fills with a number. It gives `to`."""
        both = [x.as_bytes() if type(x) is Array and to.itemsize == 1 else x for x in (to, source)]
        self.compute(setitem, both[0], ..., both[1])
        return to

    def readable(self, array: Array, suits: Callable[[Array], object] = has_tma_rows) -> Array:
        """The array if it suits, and otherwise a copy with aligned rows."""
        return array if suits(array) else self.copy(array.padded_like(), array)

    def writable(self, result: Array, suits: Callable[[Array], object]) -> Array:
        """The result if it suits, and otherwise aligned rows that are copied to it at the end."""
        if suits(result):
            return result
        self._deliveries.insert(0, (result, result.padded_like()))
        return self._deliveries[0][1]

    def rows_of(self, array: Array, suits: Callable[[Array], object] = bool) -> Array:
        """`readable`, with all the leading dimensions as one."""
        count = array.ndim - 1
        return self.readable(array, lambda x: (rows := x.merged(count)) and suits(rows)).merged(
            count
        )

    def rows_for(self, result: Array, suits: Callable[[Array], object] = bool) -> Array:
        """`writable`, in the same way."""
        count = result.ndim - 1
        return self.writable(result, lambda x: (rows := x.merged(count)) and suits(rows)).merged(
            count
        )

    def release(self, array: Array) -> None:
        """Frees a workspace before the next is allocated."""
        slot = self._slots[array.root or array]
        self.steps.append(lambda values: setitem(values, slot, None))

    def finish(self) -> None:
        for result, written in self._deliveries:
            self.copy(result, written)

    def getters(self, arguments: Any) -> list[Step]:
        """For each argument, what finds it among a run's values."""
        view = self._call.library.view

        def getter(x: Any, slot: int) -> Step:
            if type(x) is not Array or x.root is None:
                return itemgetter(slot)
            offset = x.address - x.root.address
            return lambda values: view(values[slot], x, offset)

        return list(map(getter, arguments, self._slots_of(arguments)))

    def _slots_of(self, arguments: Any) -> list[int]:
        out = self._call.out
        if out:
            roots = [x.root or x for x in arguments if type(x) is Array]
            if self.used_with_out or out in roots:
                self.used_with_out += roots
        return list(map(self._slot, arguments))

    def _slot(self, x: Any) -> int:
        kind, slot = type(x), len(self._call.slots) + len(self.constants)
        if kind is Array or kind is Number:
            x = x if kind is Number else x.root or x
            if x in self._slots:
                return self._slots[x]
            self._slots[x] = slot
            allocate, first = self._call.library.allocator(x), self._call.first
            self.steps.append(lambda values: setitem(values, slot, allocate(values[first])))
        elif callable(x):
            self.steps.append(lambda values: setitem(values, slot, x()))
        self.constants.append(x)
        return slot
