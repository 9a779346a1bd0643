"""Random kernels of arithmetic and control flow, whose text Python can run too."""

import random
from contextlib import contextmanager

import ml_dtypes
import numpy as np
from numpy_language import FLOATS, INTEGERS, TYPES

CTAS = 2
INPUTS = 2  # of each type, for each thread
OUTPUTS = 8
# A call with an effect shows the order of evaluation, and what short circuits skip.
COUNTED = """\
@T.inline
def counted(out, row):
    out[row, 0] += 1
    now: T.let = out[row, 0]
    return now
"""


def _edges(dtype):
    limits = np.iinfo(dtype)
    near = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1, -2, -1]
    return [value for value in [*near, 0, 1, 2, 127, 256] if limits.min <= value <= limits.max]


class ScalarProgram:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.threads = self.pick(7, 32, 40)
        self.integers = list(dict.fromkeys(["int32", *self.random.sample(INTEGERS, 2)]))
        self.floats = self.random.sample(FLOATS, self.pick(0, 0, 1, 2))
        self.dtypes = self.integers + self.floats
        self.has_effects = self.chance(0.3)
        self.lines = [COUNTED] if self.has_effects else []
        self.indent = 1
        self.names = 0
        self.indices = ["tx", "bx", "T.lane_id()", "T.warp_id()"]  # their ranges are known
        self.variables = [("n", "int32", False)]  # name, dtype, whether it can change
        self.arrays = []  # name, dtype, length
        self.source = self._kernel()

    def arguments(self):
        generator = np.random.default_rng(self.seed)
        rows = CTAS * self.threads
        tensors = []
        for dtype in self.dtypes:
            kind, shape = TYPES[dtype], (rows, INPUTS)
            if dtype in FLOATS:
                limits = ml_dtypes.finfo(kind)
                edges = [0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
                wide = generator.normal(0, 30, shape).astype(kind)
            else:
                edges = _edges(dtype)
                wide = generator.integers(0, 2**64, shape, "uint64").astype(kind)
            small = generator.integers(-9, 10, shape).astype(kind)
            edge = np.array(edges, kind)[generator.integers(0, len(edges), shape)]
            which = generator.integers(0, 3, shape)
            tensors.append(np.where(which == 0, wide, np.where(which == 1, small, edge)))
            tensors.append(np.ones((rows, OUTPUTS), kind))
        return [*tensors, np.int32(generator.integers(-5, 70))]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def literal(self, dtype, nonzero=False):
        if dtype in FLOATS:
            return self.pick(0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 0.1, -3.7, 1e-3, 257.0, 6e4)
        small = [1, 2, 3, 4, 5, 7, 8, 12, 16, 31, 32, 64, 100]
        value = self.pick(*(_edges(dtype) if self.chance(0.25) else small))
        if value > 0 and dtype.startswith("int") and self.chance(0.15):
            value = -value
        return value or int(nonzero)

    def leaf(self, dtype):
        named = [name for name, its, _ in self.variables if its == dtype]
        arrays = [(name, length) for name, its, length in self.arrays if its == dtype]
        if self.has_effects and self.chance(0.2):
            return self.pick(f"T.{dtype}(counted(out_int32, row))", f"T.{dtype}(out_int32[row, 0])")
        if named and self.chance(0.45):
            return self.pick(*named[-5:])
        if arrays and self.chance(0.3):
            return self.element(*self.pick(*arrays))
        if self.chance(0.15):
            return f"T.{dtype}({self.literal(dtype)})"
        if self.chance(0.45):
            return f"T.{dtype}({self.index(self.pick(0, 0, 1, 2))})"
        return f"in_{dtype}[row, {self.random.randrange(INPUTS)}]"

    def element(self, name, length):
        if self.chance(0.5):
            return f"{name}[{self.random.randrange(length)}]"
        return f"{name}[{self.index(1)} % {length}]"

    def index(self, depth):
        """An int32 of the sort that addresses are made of, which the simplifier rewrites."""
        if depth == 0:
            return self.pick(*self.indices, *self.indices[4:], "tx", "n")
        a, b = self.index(depth - 1), self.index(self.random.randrange(depth))
        k, j = (self.pick(2, 3, 4, 6, 8, 16, 32, 64) for _ in range(2))
        return self.pick(
            f"({a} * {k} + {b})",
            f"({a} * {self.literal('int32')} + {b} % {k})",
            f"({a} * {k * j} + {b} % {k}) // {k}",
            f"({a} // {k} * {j} + {a} % {k})",
            f"({a} // {k} * {k} + {a} % {k})",
            f"({a} - {b})",
            f"({a} + {self.literal('int32')})",
            f"({k} - {a})",
            f"({a} // {self.pick(k, k, -k)})",
            f"({a} % {self.pick(k, k, -k)})",
            f"({a} ^ {b})",
            f"({a} | {b})",
            f"({a} & {self.pick(k - 1, -k)})",
            f"({a} {self.pick('<<', '>>')} {self.pick(1, 2, 3, 5, 27)})",
            f"T.{self.pick('min', 'max')}({a}, {self.pick(b, k)})",
            f"T.{self.pick('ceildiv', 'truncdiv', 'truncmod')}({a}, {k})",
        ).join("()")

    def value(self, dtype, depth):
        if depth <= 0 or self.chance(0.1):
            return self.leaf(dtype)
        if self.chance(0.15):
            return self.converted(dtype, depth - 1)
        a, b = self.value(dtype, depth - 1), self.value(dtype, self.random.randrange(depth))
        if self.chance(0.12):
            condition = self.condition(depth - 1)
            return self.pick(f"({a} if {condition} else {b})", f"T.Select({condition}, {a}, {b})")
        if self.chance(0.12):
            return self.pick(f"T.min({a}, {b})", f"T.max({a}, {b})", f"T.abs({a})", f"(-{a})")
        if self.chance(0.08):
            return self.lane(dtype, a, b)
        if dtype not in FLOATS:
            return self.integer_operation(dtype, a, b)
        if self.chance(0.7):
            return f"({a} {self.pick(*'+-*/')} {b})"
        unary = self.pick("sqrt", "floor", "ceil", "round")
        return self.pick(f"T.fma({a}, {b}, {self.leaf(dtype)})", f"T.{unary}({a})")

    def lane(self, dtype, a, b):
        """One lane of an operation on vectors."""
        count = self.pick(2, 4)
        left, right = (
            ", ".join(self.random.sample([x, *(self.leaf(dtype) for _ in range(count - 1))], count))
            for x in (a, b)
        )
        operator = self.pick(*"+-*", *("/" if dtype in FLOATS else "&^"))
        return f"(T.vector({left}) {operator} T.vector({right}))[{self.random.randrange(count)}]"

    def integer_operation(self, dtype, a, b):
        kind = self.pick("plain", "plain", "plain", "divide", "divide", "shift")
        if kind == "plain":
            if self.chance(0.4):
                a, b = self.random.sample([a, self.literal(dtype)], 2)
            return f"({self.pick('', '', '', '~')}({a} {self.pick(*'++--**&|^')} {b}))"
        if kind == "shift":
            count = self.pick(
                self.pick(0, 1, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 70),
                f"({b} & {self.pick(7, 31, 127)})",
                f"({self.leaf('int32')} & {self.pick(31, 0x107)})",
            )
            return f"T.shift_{self.pick('left', 'right')}({a}, {count})"
        form = self.pick(
            "({} // {})", "({} % {})",
            "T.truncdiv({}, {})", "T.truncmod({}, {})", "T.ceildiv({}, {})",
        )  # fmt: skip
        if self.chance(0.2):
            b = self.pick(f"in_{dtype}[row, 0]", f"T.{dtype}({self.index(0)})")
            return f"({form.format(a, b)} if {b} != 0 else {a})"
        divisor = self.literal(dtype, nonzero=True)
        return form.format(a, self.pick(divisor, divisor, f"({b} | 1)", f"(({b} & 15) + 1)"))

    def converted(self, dtype, depth):
        if self.chance(0.15):
            return f"T.{dtype}({self.condition(depth)})"
        source = self.pick(*self.dtypes)
        value = self.value(source, depth)
        if source in FLOATS and dtype not in FLOATS:  # out of range, the result is unspecified
            low = 0.0 if dtype.startswith("u") else -100.0
            value = f"T.min(T.max({value}, {low}), 100.0)"
        elif source not in FLOATS and TYPES[source](0).nbytes == TYPES[dtype](0).nbytes:
            return self.pick(f"T.{dtype}({value})", f'T.reinterpret("{dtype}", {value})')
        return f"T.{dtype}({value})"

    def condition(self, depth):
        if depth > 0 and self.chance(0.35):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick(f"(not {a})", f"({a} {self.pick('and', 'or', *'&|^', '==')} {b})")
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        if self.chance(0.5):
            index, bound = self.index(self.pick(0, 0, 1, 2)), self.pick(0, 1, 2, 3, 8, 31, 32)
            chained = f"({bound - 4} <= {index} < {bound})"
            return self.pick(chained, *[f"({index} {relation} {bound})"] * 3)
        dtype = self.pick(*self.dtypes)
        other = self.value(dtype, depth - 1)
        if dtype not in FLOATS and self.chance(0.5):
            other = self.literal(dtype)
        return f"({self.value(dtype, depth)} {relation} {other})"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    @contextmanager
    def block(self, heading, *indices):
        outer = self.indices, self.variables, self.arrays
        self.indices, self.variables, self.arrays = map(list, outer)
        self.indices += indices
        self.emit(heading)
        self.indent += 1
        yield
        self.indent -= 1
        self.indices, self.variables, self.arrays = outer

    def statements(self, depth, in_loop=False):
        for _ in range(self.pick(1, 2, 3)):
            if depth > 0 and self.chance(0.25):
                self.loop(depth - 1)
            elif depth > 0 and self.chance(0.35):
                self.branch(depth - 1, in_loop)
            elif in_loop and self.chance(0.2):
                with self.block(f"if {self.condition(1)}:"):
                    self.emit(self.pick("break", "continue"))
            elif self.chance(0.35):
                self.declare(self.pick(*self.dtypes))
            else:
                self.assign(self.pick(*self.dtypes))

    def declare(self, dtype):
        name = self.fresh("v")
        if self.chance(0.2):
            length, index = self.pick(1, 2, 3, 4), self.fresh("i")
            self.emit(f'{name} = T.alloc_local(({length},), "{dtype}")')
            with self.block(f"for {index} in {self.pick('range', 'T.unroll')}({length}):", index):
                self.emit(f"{name}[{index}] = {self.value(dtype, 1)}")
            self.arrays.append((name, dtype, length))
            return
        annotation = self.pick(": T.let", ": T.let", f": T.{dtype}", "")
        value = self.value(dtype, 2)
        if not annotation:  # a bare scope id would only be named
            value += f" + in_{dtype}[row, 0]"
        self.emit(f"{name}{annotation} = {value}")
        self.variables.append((name, dtype, annotation != ": T.let"))

    def assign(self, dtype):
        places = [name for name, its, changes in self.variables if its == dtype and changes]
        places += [self.element(name, n) for name, its, n in self.arrays if its == dtype]
        places.append(f"out_{dtype}[row, {self.random.randrange(OUTPUTS)}]")
        if self.chance(0.15):
            first, second = self.pick(*places), self.pick(*places)
            self.emit(f"{first}, {second} = {self.pick(second, self.value(dtype, 1))}, {first}")
        self.emit(f"{self.pick(*places)} {self.pick('=', '=', '+=', '-=')} {self.value(dtype, 3)}")

    def branch(self, depth, in_loop):
        for keyword in self.pick(["if"], ["if", "else"], ["if", "elif", "else"]):
            with self.block("else:" if keyword == "else" else f"{keyword} {self.condition(2)}:"):
                self.statements(depth, in_loop)
                self.record("int32", self.index(2))

    def loop(self, depth):
        index, kind = self.fresh("i"), self.pick("while", "range", "range", "constant", "grid")
        start, step = self.pick(0, 0, 1, -3), self.pick(1, 1, 2, 3, -1, -2)
        indices = [index]
        if kind == "while":
            self.emit(f"{index}: T.int32 = T.int32(0)")
            heading = f"while {index} < {self.pick(2, 4)} and {self.condition(1)}:"
        elif kind == "range":
            start = self.pick(start, f"{self.index(1)} % 8")
            count = self.pick(3, f"{self.value('int32', 1)} % 5")
            step = self.pick(
                step, step, f"({self.index(1)} % 3 + 1)", f"({self.index(0)} % 2 * 3 - 2)"
            )
            heading = f"for {index} in range({start}, {start} + {count} * {step}, {step}):"
        elif kind == "grid":
            indices.append(self.fresh("i"))
            heading = f"for {', '.join(indices)} in T.grid(2, {self.pick(1, 2, 3)}):"
        else:
            bounds = f"{start}, {start + step * self.pick(0, 1, 2, 3)}, {step}"
            hinted = f"T.serial({bounds}, unroll={self.chance(0.5)})"
            heading = f"for {index} in {self.pick(f'T.unroll({bounds})', hinted)}:"
        with self.block(heading, *indices):
            if kind == "while":
                self.emit(f"{index} += 1")
            self.statements(depth, in_loop="T.grid" not in heading and "T.unroll" not in heading)
            self.record("int32", self.index(2))

    def record(self, dtype, value):
        place = f"out_{dtype}[row, {self.random.randrange(OUTPUTS)}]"
        self.emit(f"{place} = {value}" if dtype in FLOATS else f"{place} = {place} * 3 + {value}")

    def _kernel(self):
        rows = CTAS * self.threads
        parameters = [
            f'    {name}_{dtype}: T.Buffer(({rows}, {columns}), "{dtype}"),'
            for dtype in self.dtypes
            for name, columns in (("in", INPUTS), ("out", OUTPUTS))
        ]
        self.lines += ["@T.prim_func", "def kernel(", *parameters, "    n: T.int32,", "):"]
        self.emit("T.device_entry()")
        self.emit(f"bx = T.cta_id([{CTAS}])")
        self.emit(f"tx = T.thread_id([{self.threads}])")
        self.emit(f"row: T.let = bx * {self.threads} + tx")
        if self.threads % 32:
            self.indices[2:] = "tx", "row"
        for dtype in self.dtypes:
            self.declare(dtype)
        self.statements(2)
        self.statements(2)
        for name, dtype, _ in self.variables:
            self.record(dtype, name)
        for name, dtype, length in self.arrays:
            self.record(dtype, self.element(name, length))
        for dtype in self.dtypes:
            self.record(dtype, self.value(dtype, 3))
        return "\n".join(self.lines) + "\n"
