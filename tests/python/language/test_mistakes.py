"""A mistake in a kernel gets its line, its cause and a remedy."""

# ruff: noqa: E501 - the table has one mistake to a line

import importlib.util
import textwrap

import pytest

import warpwright as ww

HEADER = """\
from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import *

@T.prim_func
def kernel(A: T.Buffer((64, 64), "float16"), B: T.Buffer(("n",), "int32"), x: T.float32):
    T.device_entry()
"""
THREADS = "tx = T.thread_id([128])\n"


@pytest.fixture
def compile_body(tmp_path):
    def compile_body(body, target="sm_90a"):
        body = textwrap.dedent(body).strip()
        path = tmp_path / "mistaken.py"
        path.write_text(
            HEADER + textwrap.indent(body if "T.role" in body else THREADS + body, "    ")
        )
        module = importlib.util.module_from_spec(
            spec := importlib.util.spec_from_file_location("m", path)
        )
        spec.loader.exec_module(module)
        return ww.compile(module.kernel, target)

    return compile_body


# The line that is marked `#!` must be blamed, with this in the cause and this in the fix.
MISTAKES = [
    ("B[0] = tz #!", "tz is not defined", "did you mean tx?"),
    ("T.cuda.cta_synk() #!", "has nothing called cta_synk", "did you mean cta_sync?"),
    ("T.alloc_lokal((4,)) #!", "nothing called alloc_lokal", "did you mean alloc_local?"),
    ("Tx.coppy(A, A) #!", "no tile operation coppy", "did you mean copy?"),
    ("yield tx #!", "has no meaning in a kernel", ""),
    ("T.cuda.cta_sync #!", "without calling it", "add ()"),
    ("if tx == 0:\n    y = 1\nB[0] = y #!", "only inside the block", "give it a value before"),
    ("for i in range(n):\n    y = i\nB[0] = y #!", "not on every path", "y = 0"),
    ("for i in range(3):\n    B[i] = y #!\n    y = i", "y has no value yet", ""),
    ("f = T.exp\nif x > 0:\n    f = T.log #!\nB[0] = T.int32(f(x))", "can choose only among", "of its own"),
    ("f = 1\nfor i in range(3):\n    B[i] = f\n    f = 'a' #!", "the str 'a' on another", "of its own"),
    ("r = A[0]\nfor i in range(3):\n    r[0] = 1\n    r = A[0, 0:8] #!", "tile of shape (8,)", "of its own"),
    ("r = T.alloc_local(2)\nfor i in range(3):\n    r[0] = 1\n    r = T.alloc_local(2) #!", "made anew in each round", "before the loop"),
    ("k = -1\nif x > 0:\n    k = T.uint64(tx) #!\nB[0] = k", "no type holds both", "convert"),
    ("B[0] = (T.exp if x > 0 else T.log)(x) #!", "run-time condition can choose", "`if` statement"),
    ("k = 0\ndef f():\n    k += 1 #!\nf()", "has no value yet", "nonlocal k"),
    ("k = 0\ndef f():\n    k = k + 1 #!\nf()", "that name is its own", "nonlocal k"),
    ("j, k = 0, 0\ndef f():\n    j, k = 1, tx #!\nf()", "nothing reads", "nonlocal j"),
    ("def f(k):\n    k += 1 #!\nf(tx)", "k is this function's own", "T.meta_var(k)"),
    ("c = T.alloc_local(1)\nc = x #!", "only rebind its name", "c[0]"),
    ("k: T.int32 = 0\nk = x #!", "k holds int32", "T.int32(...)"),
    ("B[0] = 2.5 #!", "would drop the fraction", "declare B as a float"),
    ("B[0] = {0: 1}.get(tx, 2) #!", "unhashable", ""),
    ("B[0] = tx / 2 #!", "'/' cannot take int32", "use //"),
    ("B[0] = x // 2 #!", "'//' cannot take float32", "integer type"),
    ("B[x] = 0 #!", "is float32, not an integer", "T.int32"),
    ("A[0, 0] = A[0, 0] + T.bfloat16(x) #!", "cannot be mixed", "T.float32"),
    ("B[0] = tx + 2**40 #!", "does not fit in int32", "T.int64"),
    ("B[0] = A[0] #!", "a number is needed", "one element"),
    ("B[0] = A[0, 0, 0] #!", "has 2 dimensions, but is given 3", ""),
    ("A[0] = 1 #!", "is a tile", "Tx.fill"),
    ("for i in T.unroll(65):\n    A[i, 0] = 0 #!", "index 64 is out of bounds", "within the shape"),
    ("B[-1] = 0 #!", "out of bounds", "do not wrap"),
    ("B[0] = tx // 0 #!", "divides by zero", ""),
    ("for i in [1, 2]: #!\n    pass", "cannot loop over the list", "T.static"),
    ("for i in T.unroll(n): #!\n    B[i] = 0", "must be constants", "range"),
    ("for i in T.unroll(10**9): #!\n    pass", "unrolls to more than", "range"),
    ("for i in T.unroll(4):\n    break #!", "cannot be left early", "guard"),
    ("try: #!\n    pass\nfinally:\n    pass", "has no meaning in a kernel", "plain Python"),
    ("k: T.int32 = 4\nr = T.alloc_local((k,)) #!", "must be constant", "constexprs"),
    ("r = T.alloc_local((n,)) #!", "must be constant", "constexprs"),
    ("r = T.alloc_local((4,), 'float33') #!", "no dtype 'float33'", "float32x4"),
    ("r = T.alloc_local((4,), layout=TileLayout(S[8])) #!", "layout has 8 elements", ""),
    ("B[0] = sorted([tx, 1])[0] #!", "known only at run time", "@T.inline"),
    ("s = [0]\nif tx == 0:\n    s[0] = 1 #!", "exists only at compile time", "T.local_scalar"),
    ("assert A.shape[0] == 1, 'one row' #!", "one row", ""),
    ("T.warp_id([8]) #!", "256 threads in a CTA, but an earlier scope id made 128", ""),
    ("s = T.alloc_shared((300, 1024), 'uint8') #!\ns[0, 0] = 1", "needs 307200 bytes", "smaller tiles"),
    ("p = T.SMEMPool()\np.alloc((200, 1024), 'uint8')\nq = p.alloc((40, 1024), 'uint8') #!", "with q, of 40960 bytes", "fewer stages"),
    ("p = T.SMEMPool()\np.commit()\np.alloc((4,)) #!", "has been committed", "move commit()"),
    ("T.ptx.tcgen05.wait.ld() #!", "not available on sm_90a", "sm_100a"),
    ("T.ptx.mbarrier.init(B.data, 1) #!", "shared pointer, but is a value of type global pointer", "ptr_to"),
    ("b = T.alloc_shared((1,), 'uint64')\nT.ptx.mbarrier.init(b.data, 0) #!", "from 1 to 1048575", ""),
    ("T.ptx.wgmma.wait_group(tx) #!", "known only at run time", ""),
    ("T.ptx.setmaxnreg(True, 100) #!", "in steps of 8", ""),
    ("if tx % 32 == 0:\n    T.cuda.cta_sync() #!", "lets only some get here", "guard it by the warp"),
    ("if T.ptx.elect_sync() and x > 0:\n    T.ptx.wgmma.fence() #!", "takes every lane of a warp", "move it"),
    ("T.cuda.printf('%d %d', [tx]) #!", "2 conversions for 1 values", ""),
    ("T.cuda.printf('%s', [tx]) #!", "none of d, i", "%%"),
    ("T.cuda.printf('%d', [x]) #!", "%d cannot print a float32", "%f"),
    ("T.ptx.bar.sync() #!", "needs 'id'", "T.ptx.bar.sync(id, threads)"),
    ("T.ptx.inline('mov.b32 %0, %3;', tx) #!", "names %3", "number them"),
    ("T.ptx.pin(T.alloc_local((2,), 'uint64')) #!", "32-bit or narrower", ""),
    ("Tx.copy(A[0, 0:8], B[0:8]) #!", "copies int32 from B into A", "Tx.cast"),
    ("Tx.copy(A[0:2], A[2:5]) #!", "3x64 tile of A into a 2x64", "one shape"),
    ("Tx.copy(B[0:n], B[0:n]) #!", "must be positive constants", "slice it"),
    ("Tx.copy(A[0], A[1], dispatch='magic') #!", "no dispatch 'magic'", "ldstmatrix"),
    ("Tx.wg.copy(T.alloc_local((64,), 'float16'), A[0]) #!", "no instruction can perform", "scope"),
    ("with T.role('a', warps=4):\n    T.cuda.cta_sync() #!\nwith T.role('b'):\n    pass", "only the role 'a'", "T.ptx.bar.sync(T.cuda.alloc_barrier(), 128)"),
    ("with T.role('a'):\n    T.ptx.wgmma.fence() #!", "whole warpgroups", "multiple of 4"),
    ("with T.role('a', 8, 232):\n    pass\nwith T.role('b', 4, 48): #!\n    pass", "ask for 65536 registers", "for ever"),
    ("with T.role('a', 1, 40):\n    pass\nwith T.role('b', 1, 48): #!\n    pass", "share a warpgroup", "the same"),
    ("with T.role('a'):\n    pass\nB[0] = 1 #!\nwith T.role('b'):\n    pass", "between two roles", "move it"),
    ("@T.inline\ndef f():\n    f() #!\nf()", "nested more than", "compile-time condition"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "cause", "fix"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_is_explained_at_its_line(compile_body, body, cause, fix):
    with pytest.raises(ww.CompileError) as caught:
        compile_body(body)
    assert cause in caught.value.cause
    assert fix in caught.value.fix
    assert caught.value.file.endswith("mistaken.py")
    assert str(caught.value).splitlines()[1].endswith("#!")


def test_a_mistake_in_an_inline_function_shows_the_calls_that_led_to_it(compile_body):
    with pytest.raises(ww.CompileError) as caught:
        compile_body("""
            @T.inline
            def clear(row):
                A[row, 0] = 0
            for i in T.unroll(2):
                clear(63 + i)
        """)
    assert [(line, function) for _, line, _, function in caught.value.frames] == [
        (11, "clear"),
        (13, "kernel"),
    ]


def test_a_mistake_in_the_languages_helpers_is_blamed_on_their_caller(compile_body):
    with pytest.raises(ww.CompileError) as caught:
        compile_body("T.TMEMPool(T.SMEMPool(), 100).commit()", "sm_100a")
    assert "not 100" in caught.value.cause
    assert [line for _, line, _, _ in caught.value.frames] == [9]


def test_what_is_legal_but_slow_warns(compile_body):
    with pytest.warns(ww.CompileWarning, match="local memory") as caught:
        compile_body("r = T.alloc_local((4,), 'int32')\nB[0] = r[tx % 4]")
    assert caught[0].lineno == 10


def test_an_unknown_target_lists_the_known(compile_body):
    with pytest.raises(ww.CompileError, match=r"(?s)no target 'sm_91'.*sm_90a"):
        compile_body("pass", "sm_91")
