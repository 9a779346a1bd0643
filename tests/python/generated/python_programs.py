"""Random kernels made of Python's own statements, which plain Python can run as well.

    python python_programs.py FIRST STOP    # compares those seeds

Values are chosen so that Python's unbounded arithmetic is the reference: each sum is exact in the
type that it has, but a variable that is too narrow for its int64 or float64 loses bits.
"""

import random
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from from_text import define

import warpwright as ww

THREADS, COLUMNS, RESULTS = 32, 4, 12
INPUTS = {
    "int": {"i8": "int8", "u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64"},
    "float": {"f16": "float16", "f32": "float32", "f64": "float64"},
}
WIDE = {"int": "int64", "float": "float64"}
NAMES = {"int": ["a", "b", "c"], "float": ["x", "y"]}
SHARED = [*NAMES["int"], *NAMES["float"], "pair", "old", "new"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.indent, self.count = [], 1, 0
        self.functions, self.generators = [], []
        self.can_jump = self.in_function = False
        self.writable = set(SHARED)

    def choose(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    @contextmanager
    def suite(self, head, **state):
        self.line(f"{head}:")
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        self.indent += 1
        yield
        self.indent -= 1
        vars(self).update(before)

    def literal(self, kind):
        whole = self.random.randint(0, 9)
        return str(whole if kind == "int" or self.chance(0.3) else whole / 4)

    def loaded(self, kind):
        return f"{self.choose(*INPUTS[kind])}[me, {self.random.randrange(COLUMNS)}]"

    def stored(self, kind):
        if kind == "float":
            return "pair[1]"
        return self.choose("pair[0]", "old[0]", "new[1]", "kept", "state[me, 0]")

    def atom(self, kind):
        return self.choose(self.literal, self.loaded, self.stored, self.name, self.name)(kind)

    def name(self, kind):
        return self.choose(*NAMES[kind])

    def wide(self, kind):
        """At least 32 bits, where a narrower sum would wrap."""
        return f"(zero_{kind} + {self.atom(kind)})"

    def value(self, kind, depth=0):
        form = self.random.randrange(9 if depth < 2 else 5)
        if form < 3:
            return self.atom(kind)
        if form < 5:
            return f"{self.wide(kind)} {self.choose('+', '-')} {self.loaded(kind)}"
        if form == 5:
            return f"{self.choose('min', 'max')}({self.wide(kind)}, {self.value(kind, depth + 1)})"
        if form == 6:
            first, second = self.wide(kind), self.value(kind, depth + 1)
            return f"({first} if {self.condition(depth + 1)} else {second})"
        if kind == "int" and self.functions:
            call = f"{self.choose(*self.functions)}({self.value(kind, depth + 1)})"
            return self.choose(call, f"max({self.wide(kind)}, {call})")
        return self.literal(kind)

    def condition(self, depth=0):
        if depth < 2 and self.chance(0.25):
            word = self.choose("and", "or")
            return f"({self.condition(depth + 1)} {word} {self.condition(depth + 1)})"
        kind = self.choose("int", "int", "float")
        return f"({self.value(kind, depth + 1)}) {self.choose('<', '>=')} {self.wide(kind)}"

    def target(self):
        kind = self.choose(*NAMES)
        names = [name for name in NAMES[kind] if name in self.writable]
        return (self.choose(*names), kind) if names else (self.fresh("unused"), kind)

    def simple(self):
        (name, kind), form = self.target(), self.random.randrange(11)
        if form == 0 and {"a", "b"} <= self.writable:
            self.line(f"a, b = b, {self.choose('a', self.value('int'))}")
        elif form == 1 and "pair" in self.writable:
            self.line(f"pair = {self.value('int')}, {self.value('float')}")
        elif form == 2 and {"c", "y"} <= self.writable:
            self.line("c, y = pair")
        elif form == 3 and {"old", "new"} <= self.writable:
            self.line(self.choose("old, new = new, old", "old, new = new, old", "old = new"))
        elif form == 4:
            place = self.choose("old[0]", "new[1]", "new[0]", "state[me, 0]")
            self.line(f"{place} = {self.value('int')}")
        elif form == 5 and not self.in_function:
            self.line(f"kept = {self.value('int')}")
        elif form == 6:
            self.record(kind, self.value(kind))
        elif form == 7 and name in self.writable:
            self.line(f"{name} += zero_{kind} + {self.loaded(kind)}")
        else:
            self.line(f"{name} = {self.value(kind)}")

    def record(self, kind, value, place=None):
        place = self.random.randrange(6, RESULTS) if place is None else place
        self.line(f"{kind}s[me, {place}] = {value}")

    def block(self, depth):
        for _ in range(self.random.randint(1, 3)):
            if depth < 3 and self.chance(0.4):
                self.choose(self.branch, self.branch, self.loop, self.loop, self.jump)(depth + 1)
            else:
                self.simple()

    def branch(self, depth):
        # A name that every arm gives a value has one afterwards.
        made, (name, kind) = self.chance(0.3) and self.fresh("made"), self.target()
        heads = [f"if {self.condition()}"] + [f"elif {self.condition()}"] * self.chance(0.2)
        for head in heads + ["else"] * bool(made or self.chance(0.4)):
            with self.suite(head):
                if made:
                    self.line(f"{made} = {self.value(kind)}")
                self.block(depth)
        if made:
            self.line(f"{name} = {made}")

    def jump(self, depth):
        words = ["break", "continue"] * 3 * self.can_jump + ["return"] * (not self.in_function)
        with self.suite(f"if {self.condition()} and u8[me, 1] < 99"):
            self.simple()
            self.line(self.choose(*words or ["pass"]))

    def loop(self, depth):
        index, form, (name, _) = self.fresh("j"), self.random.randrange(7), self.target()
        trips = self.choose("2", "3", f"u8[me, {self.random.randrange(COLUMNS)}] % 3")
        if form == 0:
            self.line(f"{index} = 0")
            endless = self.chance(0.5)
            with self.suite(f"while {endless or f'{index} < {trips}'}", can_jump=True):
                self.line(f"{index} += 1")
                self.line(f"if {index} > 3: break")
                self.block(depth)
        elif form in (1, 2):
            source = "T.unroll(2)" if form == 1 else "T.static((0, 1))"
            if self.generators and self.chance(0.6):
                source = f"{self.choose(*self.generators)}()"
            with self.suite(f"for {index} in {source}", can_jump=False, in_function=True):
                self.block(depth)
                self.record("int", index)
        else:
            index = name if name in NAMES["int"] and self.chance(0.3) else index
            with self.suite(f"for {index} in range({trips})", can_jump=True):
                self.block(depth)
            if trips.isdigit():
                self.record("int", index)

    def function(self):
        name, yields = self.fresh("f"), self.chance(0.3)
        shared = self.random.sample(SHARED, self.random.randint(0, 4))
        own = [each for each in NAMES["int"] if each not in shared][:2]
        head = f"def {name}({'' if yields else own[0] if own else 'given'})"
        with self.suite(head, in_function=True, writable={*shared, *own}):
            if shared:
                self.line(f"nonlocal {', '.join(shared)}")
            for each in own[0 if yields else 1 :]:
                self.line(f"{each} = {self.loaded('int')}")
            self.block(2)
            if yields:
                with self.suite(f"for j in range({self.loaded('int')} % 3)"):
                    self.line(f"yield {self.value('int')}")
                    self.simple()
            for each in own:
                self.record("int", each)
            if not yields:
                self.line(f"return {self.value('int')}")
        (self.generators if yields else self.functions).append(name)

    def kernel(self):
        self.line("T.device_entry()")
        self.line(f"me = T.thread_id([{THREADS}])")
        self.line("zero_int, zero_float = i32[me, 4], f32[me, 4]")
        self.line("kept: T.int64 = 1")
        if self.chance(0.5):
            self.line("old, new = T.alloc_local((2,), 'int64'), T.alloc_local((2,), 'int64')")
        else:
            self.line("old, new = state[me, 1:3], state[me, 3:5]")
        self.line("old[0], old[1], new[0], new[1] = 1, 2, 3, 4")
        first = {kind: self.choose(self.literal, self.loaded) for kind in NAMES}
        self.line(f"pair = {first['int']('int')}, {first['float']('float')}")
        for kind, names in NAMES.items():
            for name in names:
                self.line(f"{name} = {self.choose(self.literal, self.loaded)(kind)}")
        for _ in range(self.random.randint(0, 2)):
            self.function()
        for _ in range(2):
            self.block(0)
        for place, value in enumerate([*NAMES["int"], "pair[0]", "old[0]", "kept"]):
            self.record("int", value, place)
        for place, value in enumerate([*NAMES["float"], "pair[1]"]):
            self.record("float", value, place)


def tensors(seed):
    generator, arrays = np.random.default_rng(seed), {}
    for name, dtype in (INPUTS["int"] | INPUTS["float"]).items():
        values = generator.integers(*{"u8": (0, 256)}.get(name, (-9, 10)), (THREADS, COLUMNS + 1))
        values = values * {"i16": 1000, "i64": 2**33 + 1, "f16": 0.25, "f64": 1 + 2**-30}.get(
            name, 1
        )
        values[:, COLUMNS] = 0
        arrays[name] = values.astype(dtype)
    arrays["state"] = np.zeros((THREADS, 5), "int64")
    return arrays | {f"{kind}s": np.zeros((THREADS, RESULTS), WIDE[kind]) for kind in WIDE}


def source_of(seed):
    writer = Writer(seed)
    writer.kernel()
    parameters = (f"{n}: T.Buffer({a.shape}, '{a.dtype}')" for n, a in tensors(0).items())
    return "\n".join(["@T.prim_func", f"def kernel({', '.join(parameters)}):", *writer.lines, ""])


def by_python(source, arrays):
    """Gives what each array holds afterwards. Arrays of objects hold Python's own numbers."""
    language = SimpleNamespace(
        prim_func=lambda function: function,
        Buffer=lambda shape, dtype: None,
        device_entry=lambda: None,
        alloc_local=lambda shape, dtype: [None] * shape[0],
        unroll=range,
        static=iter,
    )
    exec(source, names := {"T": language})
    objects = [array.astype(object) for array in arrays.values()]
    for thread in range(THREADS):
        language.thread_id = lambda extents, thread=thread: thread
        names["kernel"](*objects)
    return objects


def compare(seed, run=None):
    source, arrays = source_of(seed), tensors(seed)
    expected = by_python(source, arrays)
    if run:
        run(define(source), *arrays.values())
    else:
        ww.compile(define(source), "sm_90a").simulate(*arrays.values(), threads=1)
    for (name, array), wanted in zip(arrays.items(), expected, strict=True):
        assert array.tolist() == wanted.tolist(), f"{name} differs, with seed {seed}:\n{source}"


if __name__ == "__main__":
    failures = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            compare(seed)
        except (AssertionError, ww.Error) as failure:
            failures += 1
            print(f"seed {seed}: {str(failure).splitlines()[0]}", flush=True)
    print(failures, "failures")
    sys.exit(failures > 0)
