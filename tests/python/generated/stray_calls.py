"""Kernels with one call to the language, whose arguments are drawn at random."""

import inspect
import random
import re

from from_text import HEADER

from warpwright import _compiler
from warpwright import lang as T
from warpwright._frontend.buffers import Buffer

PRELUDE = f"""{HEADER}
@T.prim_func
def kernel(G: T.Buffer((64, 64), "float16"), V: T.Buffer(("n",), "int32"), x: T.float32):
    T.device_entry()
    T.cta_id_in_cluster([2])
    tx = T.thread_id([128])
    s = T.alloc_shared((64, 64), "float16", layout=mma_shared_layout("float16", 3, (64, 64)))
    bar = T.alloc_shared((2,), "uint64")
    f = T.alloc_local((4,), "float32")
    w = T.alloc_local((4,), "uint32")
    rows = T.wg_reg_tile(8, "float16")
    total = T.alloc_local((64, 64), layout=wgmma_accumulator_layout((64, 64)))
    t = T.decl_buffer((128, 64), scope="tmem", allocated_addr=0)
    tm = T.tensor_map(G, extents=[64, 64], byte_strides=[128], box=[8, 8])
"""
NUMBERS = [
    "0", "0", "1", "1", "2", "3", "4", "8", "16", "32", "33", "64", "128", "256", "2048", "-1",
    "2**20", "2**31", "2**32 - 1", "2**40", "2**63", "2**70", "True", "tx", "tx", "V[0]", "w[0]",
    "T.uint64(tx)", "T.int8(tx)", "tx < 3", "x", "1.5", "G[0, 0]", "T.float64(x)", "T.bfloat16(x)",
]  # fmt: skip
POINTERS = [
    "bar.data", "bar.ptr_to([1])", "s.data", "s.ptr_to([0, 1])", "V.data", "G.data", "f.data", "tm",
    "T.ptx.map_shared_rank(bar.data, 1)",
]  # fmt: skip
TILES = [
    "f", "w", "f[0:2]", "w[0:1]", "w[tx : tx + 2]", "rows", "rows.local()", "total", "G", "G[0]",
    "total.local()", "s", "s[0:0]", "s[:, 0:16]", "V", "V[0:4]", "t", "t[:, 0:8]", "G[0:8, tx]",
    "bar", "s.view('float4_e2m1fn')", "G.view('bool')", "G.view('float16x2')", "f.view('uint8')",
]  # fmt: skip
SHAPES = [
    "()", "(0,)", "(4,)", "(4,)", "(8, 8)", "(64, 64)", "(128, 8)", "[0, 0]", "[1, 0]", "[tx, 0]",
    "(-1, 2)", "(2**31, 2**31, 4)", "[0]", "[tx]", "(V.shape[0],)", "(1.5,)", "(None,)",
]  # fmt: skip
DTYPES = [
    "bool", "int8", "uint32", "int64", "float16", "bfloat16", "float32", "float64", "float8_e5m2",
    "float8_e8m0fnu", "float4_e2m1fn", "float32x4", "float16x2", "int8x4", "float64x32", "boolx2",
    "float4_e2m1fnx2", "float8_e4m3fnx4", "handle",
]  # fmt: skip
DTYPES = list(map(repr, DTYPES))
VALUES = [*NUMBERS, *(f"T.cast(x, {dtype})" for dtype in DTYPES), *POINTERS[:3]]
LAYOUTS = [
    "None",
    "s.layout",
    "rows.layout",
    "t.layout",
    "TileLayout(S[4:-1])",
    "TileLayout(S[4:0])",
]
ANYTHING = [*VALUES, *POINTERS, *TILES, *SHAPES, *DTYPES, "None", "''", "'text'", "T", "{}"]
# What suits a parameter, by its name, so that most calls get past the first check.
SUITED = {
    "ptr|bar|mbar|row|reply|data|map": POINTERS,
    "registers|tensor|place|[ABCd]": TILES,
    "shape|extents|strides|byte_strides|box|coordinates|indices|dims|axes": SHAPES,
    "dtype|return_type": DTYPES,
    "layout": LAYOUTS,
    "operands|lanes": VALUES,
    "scope": ["'local'", "'shared'", "'global'", "'tmem'"],
}
METHODS = "view", "permute", "local", "ptr_to", "vload", "vstore", "coordinates"
USES = [
    "V[0] = r", "G[0, 0] = r", "V.vstore([0], r)", "Tx.cta.fill(r, 1)", "Tx.copy(r, r)",
    "V[tx] = r[0]", "V[0] = r[tx, 0]", "r[tx] = x", "pass",
]  # fmt: skip


def _from_text(signature, words=None, suited=None):
    names = re.findall(r"(\w+)(=\.\.\.)?", signature)
    choices = words or {}
    return [
        (
            name,
            bool(default),
            [_word(word) for word in choices.get(name, ())] or (suited or {}).get(name),
        )
        for name, default in names
    ]


def _word(word):
    if repr(word) in DTYPES or re.fullmatch(r"u?int\d+", word):
        return f"T.{word}(tx)"
    return word if word.isdigit() or word in ("True", "False") else repr(word)


def _from_python(function):
    return [
        (each.name, each.default is not each.empty, None)
        for each in inspect.signature(function).parameters.values()
        for _ in range(2 if each.kind is each.VAR_POSITIONAL else each.kind is not each.VAR_KEYWORD)
        if each.name != "self"
    ]


def _callables():
    """Groups of (name, [(parameter, whether it is optional, what suits it)])."""
    pointers, tiles = dict.fromkeys(["dst", "src"], POINTERS), dict.fromkeys("abc", TILES + NUMBERS)
    instructions = [
        (f"T.{name}", _from_text(signature, words, pointers))
        for (name, signature, *_), words in zip(
            _compiler.instructions(), _compiler.instruction_operands(), strict=True
        )
        if name != "ptx.inline"  # whose text only ptxas can judge
    ]
    operations = [
        (f"Tx.{scope}.{name}", _from_text(signature, suited=tiles | dict.fromkeys(pointers, TILES)))
        for name, signature, _ in _compiler.tile_operations()
        for scope in ("thread", "warp", "wg", "cta")
    ]
    members = {name: getattr(T, name) for name in T.__all__}
    functions = [(f"T.{n}", _from_python(f)) for n, f in members.items() if inspect.isfunction(f)]
    methods = [
        (f"{buffer}.{name}", _from_python(getattr(Buffer, name)))
        for buffer in ("G", "V", "s", "f", "rows", "t")
        for name in METHODS
    ]
    return instructions, instructions, operations, functions, functions, methods


CALLABLES = _callables()


def stray_call(seed):
    """A module's text, whose last two lines make a call and use its result."""
    chooser = random.Random(seed)
    name, parameters = chooser.choice(chooser.choice(CALLABLES))
    arguments, is_named = [], False
    for parameter, is_optional, suited in parameters:
        is_named |= is_optional
        if is_optional and chooser.random() < 0.75:
            continue
        by_name = (pool for names, pool in SUITED.items() if re.fullmatch(names, parameter))
        pool = ANYTHING if chooser.random() < 0.1 else suited or next(by_name, NUMBERS)
        is_keyword = is_named or name == "T.tensor_map"
        arguments.append(f"{parameter}=" * is_keyword + chooser.choice(pool))
    return (
        f"{PRELUDE}    r = T.meta_var({name}({', '.join(arguments)}))\n"
        f"    if r is not None: {chooser.choice(USES)}\n"
    )
