"""Random programs on tile values, which run both as kernels and as NumPy.

Every value is a small integer, so each dtype and each order of summing gives the same result.
`python value_programs.py FIRST STOP [TARGET]` tries a range of seeds.
"""

import random
import sys
import warnings
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace

import numpy as np
from from_text import define

import warpwright as ww
from warpwright._base.dtypes import numpy_dtype

SIZES = [2, 3, 8, 16, 16, 17, 24, 32, 32, 48, 64, 64, 64, 80, 100, 128, 128]
DTYPES = ["float16", "float16", "bfloat16", "float32", "int32", "int8"]
# The largest magnitudes that an operand and an accumulator may have, to be exact in every dtype.
SMALL, LARGE = 9, 2**22
MOST_PER_THREAD = 96


@dataclass
class Tile:
    name: str
    shape: tuple
    dtype: str
    bound: int


class Program:
    def __init__(self, seed):
        self.random = self.r = random.Random(seed)
        self.scope, self.groups, self.threads = self.r.choice(
            [("cta", 1, n) for n in (32, 64, 96, 128, 128, 128, 256, 256, 384)]
            + [("wg", 2, 128), ("warp", 3, 32)]
        )
        fitting = [n for n in SIZES if n * n <= self.threads * MOST_PER_THREAD]
        self.sizes = [self.r.choice(fitting) for _ in range(3)]
        self.parameters, self.arrays, self.lines, self.tiles = [], {}, [], []
        self.depth, self.count, self.index = 1, 0, "0"
        self.load()
        for _ in range(self.r.randint(2, 7)):
            self.statement()
        for tile in self.tiles[-3:]:
            self.store(tile)

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def tensor(self, shape, dtype, is_input=True):
        """One slice for each group. Its sizes are constants, or known to be round, or unknown."""
        name, kind = self.name("X"), self.r.choice(["fixed", "round", "any", "turned"])
        if kind in ("round", "fixed") and self.r.random() < 0.7:
            shape = (*shape[:-1], -(-shape[-1] // 16) * 16)
        shape = (self.groups, *shape)
        values = np.random.default_rng(self.count).integers(-4, 5, shape)
        array = (values if is_input else np.full(shape, 77)).astype(numpy_dtype(dtype))
        sizes = shape if kind == "fixed" else tuple(f"{name}_{d}" for d in range(len(shape)))
        options = ""
        if kind == "turned" and len(shape) == 3:
            array = np.ascontiguousarray(array.swapaxes(1, 2)).swapaxes(1, 2)
            options = f', strides=("{name}_s", 1, "{name}_t")'
        self.parameters.append(f'{name}: T.Buffer({sizes}, "{dtype}"{options})')
        self.arrays[name] = array
        return name

    def view(self, shape, dtype, is_input=True, moves=None):
        """A slice that may pass the tensor's edges, and move along with the loop."""
        starts = [self.r.choice([0, 0, 0, 16, 5]) for _ in shape]
        laps = [3 if d == moves else 1 for d in range(len(shape))]
        extents = [
            max(s + n * k + self.r.choice([0, 0, 7, -1, -n // 2]), 1)
            for s, n, k in zip(starts, shape, laps, strict=True)
        ]
        name = self.tensor(extents, dtype, is_input)
        starts = [
            f"{self.index} * {n} + {s}" if k > 1 else s
            for s, n, k in zip(starts, shape, laps, strict=True)
        ]
        slices = (f"{s} : {s} + {n}" for s, n in zip(starts, shape, strict=True))
        return f"{name}[g, {', '.join(slices)}]"

    def make(self, text, shape, dtype, bound):
        tile = Tile(self.name("t"), tuple(shape), dtype, bound)
        self.say(f"{tile.name} = {text}")
        self.tiles.append(tile)
        return tile

    def shape(self):
        return [self.r.choice(self.sizes) for _ in range(self.r.choice([1, 2, 2, 2]))]

    def load(self, shape=None, dtype=None):
        shape, dtype = shape or self.shape(), dtype or self.r.choice(DTYPES)
        view = self.view(shape, dtype, moves=self.r.randrange(len(shape)))
        fill = self.r.choice([0, 0, 0, 0, 3])
        if self.r.random() < 0.2:
            stored = self.view(shape, self.r.choice(DTYPES))
            return self.make(f'S.load({stored}, fill={fill}, dtype="{dtype}")', shape, dtype, 4)
        return self.make(f"S.load({view}, fill={fill})", shape, dtype, 4)

    def small(self, tile, dtype):
        text = tile.name if tile.bound <= SMALL else f'({tile.name}.astype("int32") % 19 - 9)'
        return text if tile.dtype == dtype and text == tile.name else f'{text}.astype("{dtype}")'

    def operand(self, shape, dtype, exactly=False):
        """Something small that broadcasts to `shape`, or has it."""
        choices = []
        for tile in self.tiles:
            text = self.small(tile, dtype)
            forms = [(text, tile.shape), (f"{text}.T", tile.shape[::-1])]
            if len(tile.shape) == 1:
                forms += [
                    (f"{text}[:, None]", (*tile.shape, 1)),
                    (f"{text}[None, :]", (1, *tile.shape)),
                ]
            for form, own in forms:
                fits = len(own) <= len(shape) and all(
                    a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
                )
                choices += [form] * (own == tuple(shape) if exactly else fits)
        if choices and self.r.random() < 0.7:
            return self.r.choice(choices)
        if len(shape) == 2 and self.r.random() < 0.4:
            return self.load(shape[::-1], dtype).name + ".T"
        return self.load(shape, dtype).name

    def statement(self):
        kinds = [self.combine, self.combine, self.reduce, self.reduce, self.multiply, self.multiply]
        kinds += [self.scan, self.gather] + [self.loop, self.loop, self.branch, self.reload] * (
            self.depth == 1
        )
        self.r.choice(kinds)()

    def combine(self):
        shape, dtype = self.r.choice(self.tiles).shape, self.r.choice(DTYPES)
        a, b = self.operand(shape, dtype, exactly=True), self.operand(shape, dtype)
        places = (
            f"S.arange({shape[0]})" + "[:, None]" * (len(shape) - 1) + f" + S.arange({shape[-1]})"
        )
        forms = [
            f"{a} + {b}",
            f"{b} * {a} - 3",
            f"T.max({a}, {b})",
            f"T.where({a} < {b}, {a}, -{b})",
            f"T.where(({places}) % 3 == 0, {a}, {b})",
            f"abs({a}) + ({b} > 0)",
        ]
        self.make(f'({self.r.choice(forms)}).astype("{dtype}")', shape, dtype, 90)

    def reduce(self):
        tile = self.r.choice(self.tiles)
        axis = self.r.choice([None, *range(-len(tile.shape), len(tile.shape))])
        operation = self.r.choice(["sum", "sum", "max", "min", "argmax"])
        text = self.small(tile, tile.dtype)
        keepdims = self.r.random() < 0.5
        shape = np.zeros(tile.shape).sum(axis, keepdims=keepdims).shape
        text = f"{text}.{operation}(axis={axis}, keepdims={keepdims})"
        text = text if shape else f"S.full({tile.shape}, {text})"
        self.make(
            f'{text}.astype("float32")', shape or tile.shape, "float32", SMALL * prod(tile.shape)
        )

    def scan(self):
        tile = self.r.choice(self.tiles)
        text = f"{self.small(tile, tile.dtype)}.cumsum({self.r.randrange(len(tile.shape))})"
        self.make(f'{text}.astype("int32")', tile.shape, "int32", SMALL * max(tile.shape))

    def product(self, m, n):
        k, dtype = self.r.choice(self.sizes), self.r.choice(DTYPES)
        a, b = self.operand((m, k), dtype, exactly=True), self.operand((k, n), dtype, exactly=True)
        is_rounded = dtype == "float32" and self.r.random() < 0.5
        return f"Tx.dot({a}, {b}, tf32=True)" if is_rounded else f"{a} @ {b}", dtype

    def multiply(self):
        shape = self.r.choices(self.sizes, k=2)
        text, dtype = self.product(*shape)
        self.make(text, shape, "int32" if "int" in dtype else "float32", LARGE)

    def gather(self):
        rows, columns = self.r.choices(self.sizes, k=2)
        dtype = self.r.choice(DTYPES)
        picks = self.operand((rows,), "int32", exactly=True)
        source = self.tensor((7, columns + self.r.choice([0, -1])), dtype)
        self.make(f"S.load({source}[g, {picks}, 0:{columns}], fill=2)", (rows, columns), dtype, 4)

    def block(self, header, change):
        shape = self.r.choices(self.sizes, k=2)
        start = self.r.choice([f'S.zeros({shape}, "float32")', None]) or self.operand(
            shape, "float32", True
        )
        total = self.make(start, shape, "float32", LARGE)
        outer = list(self.tiles)
        self.say(header)
        self.depth += 1
        for _ in range(self.r.randint(0, 2)):
            self.statement()
        for _ in range(self.r.randint(1, 2)):
            change(total)
        self.depth, self.tiles, self.index = self.depth - 1, outer, "0"

    def change(self, total):
        if self.r.random() < 0.7:
            self.say(f"{total.name} += {self.product(*total.shape)[0]}")
        else:
            self.say(f"{total.name} = {self.operand(total.shape, 'float32')} - {total.name}")

    def loop(self):
        rounds = self.r.choice(["n", "n", "3", "1, n", "n - 5", "n, 0, -2"])
        form = self.r.choice(
            ["range({})", *(f"T.pipelined({{}}, stages={s})" for s in (1, 2, 2, 3, 4))]
        )
        self.index = "0"
        index = self.name("k")

        def say(line, plain=self.say):
            plain(line)
            self.index = index if line.startswith("for") else self.index

        self.say = say
        self.block(f"for {index} in {form.format(rounds)}:", self.change)
        del self.say

    def branch(self):
        self.block(f"if n {self.r.choice('<>')} 2:", self.change)

    def reload(self):
        tile = self.r.choice(self.tiles)
        name = self.tensor(tile.shape, "float32")
        whole = ", ".join(f"0:{n}" for n in tile.shape)
        self.say(f"S.store({name}[g, {whole}], {tile.name})")
        self.make(
            f"S.load({name}[g, {whole.replace('0:', '1:1 + ')}])", tile.shape, "float32", LARGE
        )

    def store(self, tile):
        dtype = self.r.choice(["float32", "int32"] + ["float16"] * 2 * (tile.bound <= 2048))
        is_turned = self.r.random() < 0.2
        view = self.view(tile.shape[:: -1 if is_turned else 1], dtype, is_input=False)
        operation = "atomic_add" if dtype != "float16" and self.r.random() < 0.15 else "store"
        self.say(f"S.{operation}({view}, {tile.name}{'.T' * is_turned})")

    @property
    def source(self):
        group = {
            "cta": "0 * T.thread_id([{0} * {1}])",
            "wg": "T.warpgroup_id([{0}])",
            "warp": "T.warp_id([{0}])",
        }
        opening = [
            "T.device_entry()",
            f"g = {group[self.scope].format(self.groups, self.threads)}",
            f"S = Tx.{self.scope}",
        ]
        lines = [
            f"def kernel({', '.join(self.parameters)}, n: T.int32):",
            *(f"    {x}" for x in opening),
        ]
        return "\n".join(["@T.prim_func", *lines, *self.lines, ""])


class Memory:
    """A tensor whose slices may pass its edges."""

    def __init__(self, array, key=()):
        self.array, self.key = array, key

    def __getitem__(self, key):
        return Memory(self.array[key[0]], key[1:])

    def places(self):
        ranges = [
            np.arange(k.start, k.stop) if isinstance(k, slice) else k.astype(int) for k in self.key
        ]
        at = np.meshgrid(*ranges, indexing="ij")
        inside = np.all(
            [(i >= 0) & (i < n) for i, n in zip(at, self.array.shape, strict=True)], axis=0
        )
        return tuple(i[inside] for i in at), inside


class Exact(np.ndarray):
    """float64, whatever it is converted to."""

    def astype(self, dtype):
        return self if isinstance(dtype, str) else np.asarray(self).astype(dtype)


def _exact(values):
    return np.array(values, "float64").view(Exact)


def _load(view, fill=0, dtype=None):
    at, inside = view.places()
    tile = np.full(inside.shape, float(fill))
    tile[inside] = view.array[at]
    return _exact(tile)


def _store(view, tile, keeps=0):
    at, inside = view.places()
    view.array[at] = keeps * view.array[at] + np.broadcast_to(tile, inside.shape)[inside]


def by_numpy(program, n):
    arrays = {name: array.astype("float64") for name, array in program.arrays.items()}
    group = SimpleNamespace(
        load=_load, store=_store, atomic_add=lambda view, tile: _store(view, tile, keeps=1),
        zeros=lambda shape, dtype: _exact(np.zeros(shape)), arange=lambda n: _exact(np.arange(n)),
        full=lambda shape, value: _exact(np.full(shape, value)),
    )  # fmt: skip
    language = SimpleNamespace(
        max=np.maximum,
        where=lambda *operands: _exact(np.where(*operands)),
        pipelined=lambda *bounds, stages: range(*bounds),
    )
    body = "\n".join(line[4:] for line in program.lines)
    # A tile is a value, so `+=` changes no other name's.
    body = "\n".join(
        f"{a} = {a.strip()} + {b}" if b else a
        for a, _, b in (x.partition(" += ") for x in body.splitlines())
    )
    for g in range(program.groups):
        names = {
            "S": group,
            "T": language,
            "Tx": SimpleNamespace(dot=lambda a, b, tf32: a @ b),
            "g": g,
            "n": n,
        }
        exec(body, names | {name: Memory(array) for name, array in arrays.items()})
    return arrays


def compare(seed, run):
    """`run(kernel, *arguments)` runs it. One that needs too much shared memory is passed over."""
    program = Program(seed)
    n = program.random.choice([0, 1, 3, 3, 4, 7])
    expected = by_numpy(program, n)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "this (load does not run ahead|product is left)")
            run(define(program.source), *program.arrays.values(), n)
    except ww.CompileError as error:
        if "bytes of shared memory" not in str(error):
            raise
        return False
    for name, array in program.arrays.items():
        same = np.array_equal(array.astype("float64"), expected[name])
        assert same, f"{name} differs, with seed {seed} and n = {n}:\n{program.source}"
    return True


def _simulate(kernel, *arguments):
    target = sys.argv[3] if sys.argv[3:] else "sm_90a"
    findings = ww.compile(kernel, target).simulate(*arguments, threads=1).findings
    assert not findings, str(findings[0])


if __name__ == "__main__":
    warnings.simplefilter("error")
    failures = ran = 0
    for seed in range(*map(int, sys.argv[1:3])):
        try:
            ran += compare(seed, _simulate)
        except (AssertionError, ww.Error, ww.CompileWarning) as failure:
            failures += 1
            print(f"seed {seed}: {str(failure).splitlines()[0]}", flush=True)
    print(ran, "right,", failures, "failures")
    sys.exit(failures > 0)
