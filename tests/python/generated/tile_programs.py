"""Random chains of tile operations over random layouts and views, with what NumPy makes of them.

Each group of threads takes a tile of its own from global memory, hands it on through shared
memory, registers and tensor memory, and writes it to a window of the output. The first and last
windows may pass their tensors' edges, and a step's result may overlap its source.
"""

import random
from dataclasses import dataclass
from math import prod

import numpy as np

from warpwright._base.dtypes import BITS, numpy_dtype

SHIFT = 1  # the kernel's run-time argument, of which slices' starts are made
DTYPES = ["uint8", "int16", "float16", "float16", "bfloat16", "int32", "float32", "int64"]
OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum}
THREAD_AXES = {
    "thread": [[]],
    "warp": [[("laneid", 32)]],
    "wg": [[("tid_in_wg", 128)], [("laneid", 32), ("wid_in_wg", 4)]],
    "cta": [[("tx", 64)], [("laneid", 32), ("warpid", 2)]],
}


@dataclass
class Tile:
    text: str
    values: np.ndarray  # group, row, column
    dtype: str
    space: str
    layout: str = ""  # of a tile in registers


def _spelled(term, digits):
    extents = "".join(f"{extent}, " for extent, _, _ in digits)
    strides = "".join(f"{stride} @ {axis}, " for _, stride, axis in digits)
    return f"{term}[({extents}) : ({strides})]"


class TileProgram:
    def __init__(self, seed, target):
        self.random = random.Random(seed)
        self.generator = np.random.default_rng(seed)
        self.target = target
        self.scope = self.pick("thread", "warp", "wg", "wg", "cta")
        self.groups = 1 if self.scope == "cta" else self.pick(1, 2)
        self.size = {"thread": 1, "warp": 32, "wg": 128, "cta": 64}[self.scope]
        self.parameters = []
        self.tensors = []
        self.expected = []
        self.lines = []
        self.rules = set()  # family, rule, scope
        self.uses_tensor_memory = False
        special = {"wg": [self.product] * 2, "warp": [self.exchange]}.get(self.scope, [])
        self.pick(*[self.chain] * 6, self.product_by_threads, *special)()
        self.source = self._kernel()

    def arguments(self):
        return [*(tensor.copy() for tensor in self.tensors), SHIFT]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def emit(self, *lines):
        self.lines += lines

    def named(self, prefix, value):
        name = f"{prefix}{len(self.lines)}"
        self.emit(f"{name} = {value}")
        return name

    def call(self, family, rule, operation, *args, scope=None, indent=""):
        scope = scope or self.scope
        self.rules.add((family, rule, scope))
        self.emit(f'{indent}Tx.{scope}.{operation}({", ".join(args)}, dispatch="{rule}")')

    def numbers(self, shape, dtype, limit=100):
        low = 0 if dtype.startswith("u") else -limit
        return self.generator.integers(low, limit, (self.groups, *shape)).astype(numpy_dtype(dtype))

    # Places for a tile

    def window(self, shape, steps):
        """The shape of a buffer that holds the tile, and the slices to it, as text and values."""
        whole, texts, slices = [], [], []
        for extent, step in zip(shape, steps, strict=True):
            start = step * self.pick(0, 0, 1, 2)
            text = f"shift * {start}" if self.chance(0.5) else str(start)
            whole.append(start + extent + step * self.pick(0, 0, 1))
            texts.append(f"{text} : {text} + {extent}")
            slices.append(slice(start, start + extent))
        return whole, ", ".join(texts), slices

    def tensor(self, values, dtype, is_output=False, is_plain=False):
        """A window of a new parameter, which holds `values` at the start or else at the end."""
        vector = 128 // BITS[dtype]
        is_transposed = not is_plain and self.chance(0.15)
        steps = self.pick(1, 8), vector if is_plain else self.pick(1, 2, vector, vector)
        whole, text, slices = self.window(values.shape[1:], steps)
        before = self.numbers(whole, dtype)
        after = before.copy()
        after[:, slices[0], slices[1]] = values
        name = f"G{len(self.tensors)}"
        if is_transposed:
            before, after = (each.transpose(0, 2, 1).copy() for each in (before, after))
        self.parameters.append(f'{name}: T.Buffer({after.shape}, "{dtype}")')
        self.tensors.append(before if is_output else after)
        self.expected.append(after)
        if is_transposed:
            name = self.named("view", f"{name}.permute(0, 2, 1)")
        return Tile(f"{name}[group, {text}]", values, dtype, "global")

    def over_edges(self, values, dtype, is_output=False, fill=0):
        """A window that may pass any edge of a view, and the elements of it that are inside."""
        vector = 128 // BITS[dtype]
        steps = 1, self.pick(1, vector, vector)
        whole, sizes, texts, indices = [], [], [], []
        for extent, step in zip(values.shape[1:], steps, strict=True):
            start = step * self.pick(-1, 0, 0, 1)
            size = max(start + extent - self.pick(0, 1, 3, step, extent // 2), 1)
            whole.append(size + -size % step + step)
            sizes.append(self.pick(f"{size}", f"shift * {size}"))
            text = f"shift * {start}" if start < 0 or self.chance(0.3) else f"{start}"
            texts.append(f"{text} : {text} + {extent}")
            indices.append(
                np.array([i if 0 <= i < size else -1 for i in range(start, start + extent)])
            )
        rows, columns = np.broadcast_arrays(*np.ix_(*indices))
        inside = (rows >= 0) & (columns >= 0)
        before = self.numbers(whole, dtype)
        after = before.copy()
        after[:, rows[inside], columns[inside]] = values[:, inside]
        name = f"G{len(self.tensors)}"
        self.parameters.append(f'{name}: T.Buffer({after.shape}, "{dtype}")')
        self.tensors.append(before if is_output else after)
        self.expected.append(after)
        shape = f"({self.groups}, {', '.join(sizes)})"
        name = self.named(
            "view", f'T.decl_buffer({shape}, "{dtype}", {name}.data, strides={name}.strides)'
        )
        seen = np.where(inside, values, np.array(fill, values.dtype))
        return Tile(f"{name}[group, {', '.join(texts)}]", seen, dtype, "global")

    def shared(self, values, dtype, is_plain=False):
        vector = 128 // BITS[dtype]
        kind = self.pick("mma", "mma", "rows", *[] if is_plain else ["digits", "retyped"])
        is_transposed = not is_plain and self.chance(0.25)
        shape = values.shape[1:][:: -1 if is_transposed else 1]
        mode = self.pick(0, 1, 2, 3)
        while mode and is_plain and shape[1] % (vector << mode):
            mode -= 1
        steps = (8, vector << mode) if is_plain else (self.pick(1, 8), self.pick(1, vector, vector))
        (rows, columns), text, _ = self.window(shape, steps)
        if kind == "mma" or is_plain:
            rows, columns = rows + -rows % 8, columns + -columns % (vector << mode)
        elif kind == "retyped":
            columns += -columns % vector
        whole = self.groups, rows, columns
        layout = None
        if kind == "mma":
            layout = f'mma_shared_layout("{dtype}", {mode}, {whole})'
        elif kind == "digits":
            layout = self.memory_layout(whole)
        if kind == "retyped":
            raw = self.pick("uint8", "uint16", "uint32", "uint64")
            whole = self.groups, rows, columns * BITS[dtype] // BITS[raw]
            name = self.named("raw", f'T.alloc_shared({whole}, "{raw}")')
            name = self.named("shared", f'{name}.view("{dtype}")')
        else:
            name = self.named("shared", f'T.alloc_shared({whole}, "{dtype}", layout={layout})')
        if is_transposed:
            name = self.named("view", f"{name}.permute(0, 2, 1)")
            text = ", ".join(text.split(", ")[::-1])
        return Tile(f"{name}[group, {text}]", values, dtype, "shared")

    def factors(self, extent):
        inner = self.pick(*(k for k in (1, 2, 3, 4, 8, 16) if extent % k == 0))
        return [extent // inner, inner]

    def memory_layout(self, shape):
        """The digits of each dimension, nested in any order, with padding or a swizzle."""
        extents = [factor for extent in shape for factor in self.factors(extent)]
        order = self.random.sample(range(len(extents)), len(extents))
        if self.chance(0.5):
            order.sort(key=lambda digit: digit != len(extents) - 1)
        strides, stride = {}, 1
        for digit in order:
            strides[digit] = stride
            stride = stride * extents[digit] + (self.pick(1, 8) if self.chance(0.05) else 0)
        digits = [(extent, strides[digit], "m") for digit, extent in enumerate(extents)]
        layout = f"TileLayout({_spelled('S', digits)} + {self.pick(0, 0, 0, 1, 8)})"
        if self.chance(0.4):
            swizzle = f"{self.pick(0, 1, 2, 3)}, {self.pick(1, 2)}, {self.pick(2, 3)}"
            return f"ComposeLayout({swizzle}, {layout}, {self.chance(0.8)})"
        return layout

    def spread(self, shape, axes):
        """Deals the bits of some thread axes to the digits of a tile; the rest are replicas."""
        bits = [(2, 1 << k, axis) for axis, size in axes for k in range(size.bit_length() - 1)]
        self.random.shuffle(bits)
        dimensions = []
        for extent in shape:
            digits = []
            while bits and extent % 2 == 0 and self.chance(0.85):
                digits.append(bits.pop())
                extent //= 2
            for factor in self.factors(extent):
                digits.insert(self.pick(0, len(digits), len(digits)), (factor, None, "m"))
            dimensions.append(digits)
        return dimensions, bits

    def register_layout(self, dimensions, replicas):
        digits = [digit for dimension in dimensions for digit in dimension]
        own = [i for i, digit in enumerate(digits) if digit[2] == "m"][::-1]
        if self.chance(0.3):
            self.random.shuffle(own)
        stride = 1
        for i in own:
            digits[i] = digits[i][0], stride, "m"
            stride *= digits[i][0]
        terms = [_spelled("S", digits), *([_spelled("R", replicas)] if replicas else [])]
        return f"TileLayout({' + '.join(terms)})"

    def any_register_layout(self, shape):
        while True:
            dimensions, replicas = self.spread(shape, self.pick(*THREAD_AXES[self.scope]))
            if prod(n for digits in dimensions for n, _, axis in digits if axis == "m") <= 96:
                return self.register_layout(dimensions, replicas)

    def registers(self, values, dtype, layout=None):
        layout = layout or self.any_register_layout(values.shape[1:])
        name = self.named("held", f'T.alloc_local({values.shape[1:]}, "{dtype}", layout={layout})')
        return Tile(name, values, dtype, "local", layout)

    def tensor_memory(self, values, dtype):
        self.uses_tensor_memory = True
        rows, columns = values.shape[1:]
        shape = rows, self.groups * columns
        layout = f"tmem_datapath_layout({'D' if rows == 128 else 'F'!r}, *{shape})"
        name = self.named("columns", f'tmem.alloc({shape}, "{dtype}", layout={layout})')
        text = f"{name}[:, group * {columns} : group * {columns} + {columns}]"
        return Tile(text, values, dtype, "tmem")

    # Steps, each of which gives the tile that it made

    def copy(self, dst, src, rule=None, *options):
        rule = rule or ("registers" if "local" in (dst.space, src.space) else "memory")
        self.call("copy", rule, "copy", dst.text, src.text, *options)
        self.emit("T.cuda.cta_sync()")
        return dst

    def moved(self, tile):
        if tile.space == "local" or self.chance(0.5):
            return self.copy(self.shared(tile.values, tile.dtype), tile)
        return self.copy(self.registers(tile.values, tile.dtype), tile)

    def laid_out_anew(self, tile):
        if tile.space != "local":
            tile = self.copy(self.registers(tile.values, tile.dtype), tile)
        return self.copy(self.registers(tile.values, tile.dtype), tile, "relayout")

    def in_memory(self, tile):
        return self.moved(tile) if tile.space == "local" else tile

    def filled(self, values, dtype):
        fill = self.pick(0, 7)
        source = self.over_edges(values, dtype, fill=fill)
        place = self.pick(self.registers, self.shared)
        return self.copy(place(source.values, dtype), source, None, f"fill={fill}")

    def by_cp_async(self, values, dtype):
        fill = self.pick(None, 0, 7)
        if fill is None:
            source = self.tensor(values, dtype, is_plain=True)
        else:
            source = self.over_edges(values, dtype, fill=fill)
        tile = self.shared(source.values, dtype, is_plain=self.chance(0.7))
        self.call("copy_async", "ldgsts", "copy_async", tile.text, source.text, f"fill={fill}")
        self.emit("T.ptx.cp_async.commit_group()", "T.ptx.cp_async.wait_group(0)")
        self.emit("T.cuda.cta_sync()")
        return tile

    def by_tma(self, values, dtype):
        source = self.tensor(values, dtype, is_plain=True)
        tile = self.shared(values, dtype, is_plain=self.chance(0.8))
        landed = self.barrier("TMABar")
        self.emit(f"if tid % {self.size} == 0:", f"    {landed}.arrive(group, {values[0].nbytes})")
        arguments = tile.text, source.text, f"mbar={landed}.ptr_to([group])"
        self.call("copy_async", "tma", "copy_async", *arguments, scope="thread", indent="    ")
        self.emit(f"{landed}.wait(group, 0)")
        return tile

    def out_by_tma(self, tile):
        staged = self.copy(self.shared(tile.values, tile.dtype, is_plain=True), tile)
        out = self.tensor(tile.values, tile.dtype, is_output=True, is_plain=True)
        self.emit("T.ptx.fence.proxy_async()", "T.cuda.cta_sync()", f"if tid % {self.size} == 0:")
        arguments = out.text, staged.text
        self.call("copy_async", "tma", "copy_async", *arguments, scope="thread", indent="    ")
        self.emit("    T.ptx.cp_async.bulk.commit_group()")
        self.emit("    T.ptx.cp_async.bulk.wait_group(0, read=False)")

    def barrier(self, kind):
        name = self.named("barrier", f"{kind}(pool, {self.groups})")
        self.emit(f"{name}.init(1)", "T.ptx.fence.mbarrier_init()", "T.cuda.cta_sync()")
        return name

    def by_matrix_moves(self, tile):
        rows, columns = tile.values.shape[1:]
        warps = {"warp": [], "wg": [(4, 1, "wid_in_wg")], "cta": [(2, 1, "warpid")]}[self.scope]
        down = [(rows * 32 // self.size // 8, None, "m"), *warps, (8, 4, "laneid")]
        across = [(columns // 8, None, "m"), (4, 1, "laneid"), (2, None, "m")]
        layout = self.register_layout([down, across], [])
        first = self.copy(self.shared(tile.values, tile.dtype, self.chance(0.7)), tile)
        held = self.copy(self.registers(tile.values, tile.dtype, layout), first, "ldstmatrix")
        return self.copy(self.shared(tile.values, tile.dtype, self.chance(0.7)), held, "ldstmatrix")

    def tensor_memory_registers(self, values, dtype):
        shape = values.shape[1:]
        kinds = ["16x64b", "16x128b", "16x256b", *(["32x32b"] if shape[0] == 128 else [])]
        layout = f'tcgen05_atom_layout("{self.pick(*kinds)}", {shape}, "{dtype}")'
        return self.registers(values, dtype, layout)

    def out_of_tensor_memory(self, tile):
        taken = self.tensor_memory_registers(tile.values, tile.dtype)
        if self.chance(0.3):
            return self.copy(taken, tile, "tmem")
        self.call("copy_async", "tmem", "copy_async", taken.text, tile.text)
        self.emit("T.ptx.tcgen05.wait.ld()")
        return taken

    def through_tensor_memory(self, tile):
        tile = self.in_memory(tile)
        given = self.copy(self.tensor_memory_registers(tile.values, tile.dtype), tile)
        stored = self.tensor_memory(tile.values, tile.dtype)
        self.call("copy_async", "tmem", "copy_async", stored.text, given.text)
        self.emit("T.ptx.tcgen05.wait.st()")
        return self.out_of_tensor_memory(stored)

    def by_tcgen05_cp(self, tile):
        source = self.operand(tile.values, tile.dtype, is_transposed=False)
        self.emit("T.ptx.fence.proxy_async()")
        stored, done = self.tensor_memory(tile.values, tile.dtype), self.barrier("TCGen05Bar")
        self.emit("if tid % 128 == 0:")
        where = {"scope": "thread", "indent": "    "}
        self.call("copy_async", "tcgen05.cp", "copy_async", stored.text, source, **where)
        self.emit(f"    {done}.arrive(group)", f"{done}.wait(group, 0)")
        self.emit("T.ptx.tcgen05.fence.after_thread_sync()")
        return self.out_of_tensor_memory(stored)

    def like(self, tile, values, dtype):
        if tile.space == "local":
            return self.registers(values, dtype, tile.layout), "registers"
        if self.chance(0.3):
            return self.registers(values, dtype), "registers"
        return self.shared(values, dtype), "memory"

    def computed(self, tile):
        name = self.pick(*OPERATIONS)
        rows, columns = tile.values.shape[1:]
        if self.chance(0.3):
            text, other = self.pick(("3", 3), ("shift + 1", SHIFT + 1))
            text, other = f"T.{tile.dtype}({text})", np.array(other, tile.values.dtype)
        else:
            shape = self.pick((rows, columns), (1, columns), (rows, 1))
            place = self.pick(self.tensor, self.over_edges)
            operand = place(self.numbers(shape, tile.dtype, 4), tile.dtype)
            text, other = operand.text, operand.values
        values = OPERATIONS[name](tile.values, other)
        result, rule = self.like(tile, values, tile.dtype)
        self.call("elementwise", rule, name, result.text, tile.text, text)
        return result

    def converted(self, tile):
        dtype = self.pick(*(DTYPES if "int" in tile.dtype else ["float16", "bfloat16", "float32"]))
        wide = tile.values.astype("int64" if "int" in dtype else "float32")
        result, rule = self.like(tile, wide.astype(numpy_dtype(dtype)), dtype)
        self.call("elementwise", rule, "cast", result.text, tile.text)
        return result

    def overlapped(self, tile):
        """Moves the tile a little way within one buffer, which is reached through two views."""
        rows, columns = tile.values.shape[1:]
        whole = self.groups, rows + 2, columns + 8
        name = self.named("both", f'T.alloc_shared({whole}, "{tile.dtype}")')
        places = []
        for view in (name, self.pick(name, f"{name}.view({whole})")):
            row, column = self.pick(0, 1, "shift", "2 * shift"), self.pick(0, 0, 1, 8, "8 * shift")
            text = f"{view}[group, {row} : {row} + {rows}, {column} : {column} + {columns}]"
            places.append(Tile(text, tile.values, tile.dtype, "shared"))
        source, result = self.copy(places[0], tile), places[1]
        if self.chance(0.5):
            return self.copy(result, source)
        result.values = tile.values + tile.values
        self.call("elementwise", "memory", "add", result.text, source.text, source.text)
        return result

    def reduced(self, tile):
        """The terms are small integers, so a wide sum of them is exact in any order."""
        if self.chance(0.6) and tile.space != "local":
            tile = self.copy(self.registers(tile.values, tile.dtype), tile)
        name, axes = self.pick("sum", "sum", "max", "min"), self.pick((0,), (1,), (1,), (0, 1))
        wide = tile.values.astype("int64" if "int" in tile.dtype else "float32")
        totals = getattr(wide, name)(tuple(axis + 1 for axis in axes), keepdims=True)
        result = self.pick(self.shared, self.registers)(
            totals.astype(tile.values.dtype), tile.dtype
        )
        accumulates = self.chance(0.3)
        if accumulates:
            self.emit(f"Tx.{self.scope}.fill({result.text}, 5)")
            combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[name]
            result.values = combine(totals, 5).astype(tile.values.dtype)
        rule = "registers" if tile.space == "local" else "memory"
        self.call(
            "reduction", rule, name, result.text, tile.text, f"axes={axes}", f"accum={accumulates}"
        )
        return result

    def scanned(self, tile):
        if tile.space != "local":
            tile = self.copy(self.registers(tile.values, tile.dtype), tile)
        axis = self.pick(0, 1)
        sums = tile.values.cumsum(axis + 1, tile.values.dtype)
        result = self.registers(sums, tile.dtype, tile.layout)
        self.call("scan", "registers", "cumsum", result.text, tile.text, f"axis={axis}")
        return result

    # Whole programs

    def chain(self):
        dtype = self.pick(*DTYPES)
        steps = [self.moved, self.moved, self.computed, self.computed, self.converted]
        steps += [self.overlapped, self.laid_out_anew]
        steps = self.random.choices(steps, k=self.pick(0, 1, 2))
        shape = {
            "thread": (self.pick(1, 2, 3, 8), self.pick(1, 4, 6, 8)),
            "warp": (self.pick(1, 5, 8, 16), self.pick(3, 8, 16, 24, 64)),
        }.get(self.scope, (self.pick(7, 16, 32), self.pick(8, 16, 20, 32)))
        kind = self.pick("plain", "async", "async", "matrix", "reduction", "reduction", "tmem")
        load = self.pick(self.by_cp_async, self.by_tma) if kind == "async" else None
        if kind == "async":
            shape = self.pick(8, shape[0]), 128 // BITS[dtype] * self.pick(1, 1, 2)
            shape = (2, shape[1]) if self.scope == "thread" else shape
        elif kind == "matrix" and self.scope != "thread":
            dtype = self.pick("float16", "int16")
            shape = self.size // 4 * self.pick(1, 2), self.pick(8, 16, 24)
            steps.insert(0, self.by_matrix_moves)
        elif kind == "reduction":
            dtype = self.pick("int32", "float32", dtype)
            steps.insert(
                0, self.pick(self.reduced, self.scanned) if BITS[dtype] == 32 else self.reduced
            )
        elif kind == "tmem" and (self.scope, self.target) == ("wg", "sm_100a"):
            dtype = self.pick("float16", "int32", "float32")
            shape = self.pick(64, 128), self.pick(16, 32, 48)
            by_copy = shape[0] == 128 and self.chance(0.6)
            steps = [self.by_tcgen05_cp if by_copy else self.through_tensor_memory]
        values = self.numbers(shape, dtype)
        tile = (load or self.pick(self.tensor, self.filled))(values, dtype)
        for step in steps:
            with np.errstate(all="ignore"):
                tile = step(tile)
        if kind == "async" and self.chance(0.5) and tile.values[0, 0].nbytes % 16 == 0:
            self.out_by_tma(tile)
        else:
            place = self.pick(self.tensor, self.over_edges)
            self.copy(place(tile.values, tile.dtype, is_output=True), tile)

    def operand(self, values, dtype, is_transposed):
        values = values.transpose(0, 2, 1) if is_transposed else values
        rows, columns = values.shape[1:]
        vector = 128 // BITS[dtype]
        mode = self.pick(*(mode for mode in range(4) if columns % (vector << mode) == 0))
        (rows, columns), text, _ = self.window((rows, columns), (8, vector << mode))
        whole = self.groups, rows, columns
        layout = f'mma_shared_layout("{dtype}", {mode}, {whole})'
        name = self.named("operand", f'T.alloc_shared({whole}, "{dtype}", layout={layout})')
        tile = Tile(f"{name}[group, {text}]", values, dtype, "shared")
        return self.copy(tile, self.tensor(values, dtype)).text

    def product(self):
        dtype = self.pick("float16", "bfloat16", "float8_e4m3fn", "float32")
        m, n, k = self.pick(64, 128), self.pick(16, 32, 48), 256 // BITS[dtype] * self.pick(1, 2, 4)
        a, b = self.numbers((m, k), dtype, 4), self.numbers((n, k), dtype, 4)
        flips = [BITS[dtype] == 16 and self.chance(0.4) for _ in "ab"]
        operands = [self.operand(x, dtype, flip) for x, flip in zip((a, b), flips, strict=True)]
        operands += [f"transA={flips[0]}", f"transB={flips[1]}", "accum=again"]
        repeats = self.pick(1, 2)
        values = repeats * a.astype("float32") @ b.astype("float32").transpose(0, 2, 1) + 0
        loop = f"for again in {self.pick('range', 'T.unroll')}({repeats}):"
        self.emit("T.ptx.fence.proxy_async()", "T.cuda.cta_sync()")
        if self.chance(0.3):
            layout, is_hopper = f"wgmma_accumulator_layout({m, n})", self.target == "sm_90a"
            total = (
                self.registers(values, "float32", layout)
                if is_hopper
                else self.tensor_memory(values, "float32")
            )
            self.emit(loop)
            rule = "wgmma" if is_hopper else "tcgen05"
            self.call("gemm", rule, "gemm", total.text, *operands, "tf32=True", indent="    ")
            total = total if is_hopper else self.out_of_tensor_memory(total)
        elif self.target == "sm_90a":
            total = self.registers(values, "float32", f"wgmma_accumulator_layout({m, n})")
            self.emit("T.ptx.wgmma.fence()", loop)
            self.call("gemm_async", "wgmma", "gemm_async", total.text, *operands, indent="    ")
            self.emit("T.ptx.wgmma.commit_group()", "T.ptx.wgmma.wait_group(0)")
        else:
            total, done = self.tensor_memory(values, "float32"), self.barrier("TCGen05Bar")
            self.emit("if tid % 128 == 0:", f"    {loop}")
            where = {"scope": "thread", "indent": " " * 8}
            self.call("gemm_async", "tcgen05", "gemm_async", total.text, *operands, **where)
            self.emit(f"    {done}.arrive(group)", f"{done}.wait(group, 0)")
            self.emit("T.ptx.tcgen05.fence.after_thread_sync()")
            total = self.out_of_tensor_memory(total)
        self.copy(self.tensor(values, "float32", is_output=True), total)

    def product_by_threads(self):
        warps = self.size // 32
        rule = self.pick("fma", "mma") if warps else "fma"
        dtype = self.pick("float16", "bfloat16", "int8", "float32")
        m, n, k = 16 * warps or 2, self.pick(8, 16), 256 // BITS[dtype]
        a, b = self.numbers((m, k), dtype, 4), self.numbers((n, k), dtype, 4)
        operands = [self.copy(self.shared(x, dtype), self.tensor(x, dtype)).text for x in (a, b)]
        sums = "int32" if dtype == "int8" else "float32"
        values = a.astype(sums) @ b.astype(sums).transpose(0, 2, 1) + 0
        axis = {"warp": "m", "wg": "wid_in_wg", "cta": "warpid"}.get(self.scope)
        rows = [(warps, 1, axis), (2, 2, "m"), (8, 4, "laneid")]
        blocks = _spelled("S", [*rows, (n // 8, 4, "m"), (4, 1, "laneid"), (2, 1, "m")])
        total = self.registers(values, sums, f"TileLayout({blocks})" if rule == "mma" else None)
        if rule == "mma" and self.chance(0.5):
            self.call("gemm_async", rule, "gemm_async", total.text, *operands)
        else:
            self.call("gemm", rule, "gemm", total.text, *operands, "tf32=True")
        self.copy(self.tensor(values, sums, is_output=True), total)

    def exchange(self):
        """The second CTA of a pair sends its tile to the first."""
        dtype, mode = self.pick(*DTYPES), self.pick(0, 1, 2, 3)
        shape = self.pick(8, 16), (128 // BITS[dtype] << mode) * self.pick(1, 2)
        values = self.numbers(shape, dtype)
        layout = f'mma_shared_layout("{dtype}", {mode}, {values.shape})'
        allocation = f'T.alloc_shared({values.shape}, "{dtype}", layout={layout})'
        sent, received = (f"{self.named(name, allocation)}[group]" for name in ("sent", "received"))
        source, out = self.tensor(values, dtype), self.tensor(values, dtype, is_output=True)
        landed = self.barrier("TMABar")
        self.emit("rank = T.cta_id_in_cluster([2])", "if rank == 1:")
        self.call("copy", "memory", "copy", sent, source.text, indent="    ")
        self.emit("T.ptx.fence.proxy_async()", "T.cuda.cluster_sync()")
        self.emit("if rank == 1 and tid % 32 == 0:")
        arguments = received, sent, f"mbar={landed}.ptr_to([group])", "remote_cta_id=0"
        self.call("copy_async", "dsmem", "copy_async", *arguments, scope="thread", indent="    ")
        self.emit("if rank == 0:", "    if tid % 32 == 0:")
        self.emit(f"        {landed}.arrive(group, {values[0].nbytes})")
        self.emit(f'    T.ptx.mbarrier.try_wait({landed}.ptr_to([group]), 0, scope="cluster")')
        self.call("copy", "memory", "copy", out.text, received, indent="    ")
        self.emit("T.cuda.cluster_sync()")

    def _kernel(self):
        lines = [
            "T.device_entry()",
            f"tid = T.thread_id([{self.groups * self.size}])",
            f"group: T.let = tid // {self.size}",
            "pool = T.SMEMPool()",
        ]
        if self.uses_tensor_memory:
            allocations = [line for line in self.lines if "tmem.alloc" in line]
            lines += ["tmem = T.TMEMPool(pool, 128)", *allocations, "tmem.commit()"]
            lines += ["synchronise_cta()", *(x for x in self.lines if x not in allocations)]
            lines += ["synchronise_cta()", "tmem.dealloc()"]
        else:
            lines += self.lines
        heading = f"@T.prim_func\ndef kernel({', '.join(self.parameters)}, shift: T.int32):\n"
        return heading + "".join(f"    {line}\n" for line in lines)
