"""Valid kernels with random mistakes made in their syntax trees."""

import ast
import copy
import random
from functools import cache
from pathlib import Path

from from_text import HEADER
from scalar_programs import ScalarProgram
from tile_programs import TileProgram

from warpwright import lang as T
from warpwright.kernels import gemm

TARGETS = "sm_90a", "sm_100a"
GEMMS = sorted(
    path for path in Path(gemm.__file__).parent.rglob("*.py") if "def gemm(" in path.read_text()
)
NUMBERS = [0, 0, -1, -1, -8, 1, 3, 7, 33, 257, 4096, 10**6, 2**31 - 1, 2**31, 2**32, 2**62, 2**64]
STRAYS = [
    "None", "''", "'text'", "'float64'", "'bool'", "'float4_e2m1fn'", "'float32x4'", "'shared'",
    "'tmem'", "'global'", "True", "1.5", "1e400", "()", "[]", "(1, 2)", "[0]", "{}", "...", "T",
    "T.int32", "T.thread_id()", "T.int64(1)", "T.uint8(T.thread_id())", "T.sm_count()",
    "T.float16(T.thread_id())", "T.thread_id() < 3", "T.float8_e4m3fn(1.0)", "T.shared_base()",
    "T.vector(T.thread_id(), 1)", "T.alloc_local((4,))", "T.alloc_shared((8, 8), 'float16')",
]  # fmt: skip
WORDS = [
    ["thread", "warp", "wg", "cta"],
    ["copy", "copy_async", "cast", "gemm_async", "add", "fill", "sum", "exp", "fma", "fdiv"],
    ["alloc_local", "alloc_shared", "decl_buffer"],
    ["view", "permute", "local", "ptr_to", "vload", "coordinates"],
    [
        "thread_id",
        "cta_id",
        "warp_id",
        "lane_id",
        "warpgroup_id",
        "cluster_id",
        "cta_id_in_cluster",
    ],
    [name for name in T.__all__ if name[0].islower()],
]
OPERATORS = [ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.RShift, ast.MatMult]
HEADINGS = [
    "if T.thread_id() == 0:", "if T.warp_id() == 1:", "for _ in range(2):", "for _ in T.unroll(2):",
    "while T.thread_id() < 0:", "with T.role('extra', warps=1):",
]  # fmt: skip


def _expression(text):
    return ast.parse(text, mode="eval").body


class _Damage:
    """Each method spoils a function in one way, where the function has a place for it."""

    def __init__(self, function, chooser):
        self.function = function
        self.random = chooser

    def any(self, kind, holds=lambda node: True):
        found = [x for x in ast.walk(self.function) if isinstance(x, kind) and holds(x)]
        return self.random.choice(found) if found else None

    def value(self):
        # The `T` of `T.name` is too common to be worth replacing.
        heads = {x.value for x in ast.walk(self.function) if isinstance(x, ast.Attribute)}
        return self.any(
            (ast.Name, ast.Constant, ast.Subscript, ast.Call, ast.BinOp, ast.Tuple, ast.List),
            lambda x: x not in heads and not isinstance(getattr(x, "ctx", None), ast.Store),
        )

    def replace(self, old, new):
        for parent in ast.walk(self.function):
            for field, value in ast.iter_fields(parent):
                if value is old:
                    return setattr(parent, field, new)
                if isinstance(value, list) and old in value:
                    value[value.index(old)] = new
                    return None
        return None

    def line(self):
        body = self.any((ast.FunctionDef, ast.If, ast.For, ast.While, ast.With)).body
        body = self.random.choice([body, self.function.body])
        return body, self.random.randrange(len(body))

    def odd_number(self):
        if node := self.any(ast.Constant, lambda node: isinstance(node.value, int)):
            self.replace(node, _expression(str(self.random.choice(NUMBERS))))

    def stray_value(self):
        text = str(self.random.choice(self.random.choice([STRAYS, STRAYS, NUMBERS])))
        if node := self.value():
            self.replace(node, _expression(text))

    def other_value(self):
        if node := self.value():
            self.replace(node, copy.deepcopy(self.value()))

    def other_type(self):
        types = ["bool", "int8", "uint64", "float64", "float8_e5m2", "float4_e2m1fn", "float16x2"]
        if node := self.any(ast.Constant, lambda x: "int" in str(x.value) or "oat" in str(x.value)):
            old, new = node.value, self.random.choice(types)
            for each in self.random.choice([[node], ast.walk(self.function)]):
                for field in ("value", "attr"):
                    if getattr(each, field, None) == old:
                        setattr(each, field, new)

    def other_word(self):
        words = self.random.choice(WORDS)
        if node := self.any(ast.Attribute, lambda node: node.attr in words):
            node.attr = self.random.choice(words)

    def other_operator(self):
        if node := self.any((ast.BinOp, ast.AugAssign)):
            node.op = self.random.choice(OPERATORS)()

    def swapped_arguments(self):
        if node := self.any((ast.Call, ast.Tuple), lambda node: len(_items(node)) > 1):
            self.random.shuffle(_items(node))

    def missing_argument(self):
        if node := self.any((ast.Call, ast.Tuple), _items):
            items = self.random.choice([_items(node), getattr(node, "keywords", 0) or _items(node)])
            del items[self.random.randrange(len(items))]

    def missing_line(self):
        body, index = self.line()
        body[index] = ast.Pass()

    def misplaced_line(self):
        (body, index), (other, place) = self.line(), self.line()
        other.insert(place, copy.deepcopy(body[index]))

    def enclosed_line(self):
        body, index = self.line()
        block = ast.parse(self.random.choice(HEADINGS) + " pass").body[0]
        block.body, body[index] = [body[index]], block


def _items(node):
    return node.args if isinstance(node, ast.Call) else node.elts


KINDS = [
    *[_Damage.odd_number, _Damage.stray_value] * 3,
    _Damage.other_value, _Damage.other_type, _Damage.other_word, _Damage.other_word,
    _Damage.other_operator, _Damage.swapped_arguments, _Damage.missing_argument,
    _Damage.missing_line, _Damage.misplaced_line, _Damage.enclosed_line,
]  # fmt: skip


@cache
def _gemm(path):
    is_hoppers = any(name.startswith("hopper") for name in path.parts[-2:])
    return path.read_text(), "gemm", "sm_90a" if is_hoppers else "sm_100a"


def damaged(seed):
    """A module's text, its kernel's name, and a target."""
    chooser = random.Random(seed)
    target = chooser.choice(TARGETS)
    family = chooser.choice(["scalar", "tile", "tile", "gemm", "gemm"])
    if family == "gemm":
        text, name, target = _gemm(chooser.choice(GEMMS))
    else:
        program = ScalarProgram(seed) if family == "scalar" else TileProgram(seed, target)
        text, name = f"from __future__ import annotations\n{HEADER}{program.source}", "kernel"
    if chooser.random() < 0.05:
        target = chooser.choice(TARGETS)
    while True:
        tree = ast.parse(text)
        function = next(x for x in tree.body if getattr(x, "name", None) == name)
        # Python itself evaluates these, before the kernel is read.
        kept = function.decorator_list, function.args.defaults
        function.decorator_list, function.args.defaults = [], []
        for kind in chooser.choices(KINDS, k=chooser.choice([1, 1, 2])):
            kind(_Damage(function, chooser))
        function.decorator_list, function.args.defaults = kept
        source = ast.unparse(tree) + "\n"
        try:
            compile(source, "", "exec")
        except SyntaxError:
            continue
        return source, name, target
