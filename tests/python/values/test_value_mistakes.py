"""What cannot be done with a tile is refused at the user's line, with the reason."""

# ruff: noqa: E501 - the table has one mistake to a line

import textwrap
import traceback
from pathlib import Path

import pytest
from from_text import define

import warpwright as ww

OPENING = """
@T.prim_func
def kernel(A: T.Buffer((64, 64), "float16"), B: T.Buffer(("m", "n")), I: T.Buffer((64,), "int8"), k: T.int32):
    T.device_entry()
    T.cta_id_in_cluster([2])
    me = T.thread_id([128])
    a, v = Tx.cta.load(A), Tx.cta.arange(32)
"""

# The line that is marked `#!`, or the only one, must be blamed, with this in the cause and this in the fix.
MISTAKES = [
    ("a + v", "(64, 64) and (32,) do not broadcast", "None]"),
    ("a + A", "memory, not a value", "Tx.cta.load"),
    ("a + Tx.warp.load(A)", "a cta and a warp", "one of"),
    ("a + a.astype('bfloat16')", "cannot be mixed", "float32"),
    ("a + 'x'", "str", ""),
    ("v / v", "cannot take int32", "//"),
    ("a[0]", "its only indices", "T.where"),
    ("a[:, 0:8]", "its only indices", "load the part"),
    ("a[0, 0] = 1", "is a value", "T.where"),
    ("x, y = a", "cannot be unpacked", ""),
    ("if a > 0: #!\n    pass", "neither true nor false", "T.where"),
    ("(a > 0) and (a < 1)", "neither true nor false", "&"),
    ("B[0, 0] = a", "a number is needed", "Tx.cta.store"),
    ("B[0, 0:32] = v", "", "store"),
    ("a.sum(2)", "axis=2", ""),
    ("a.cumsum()", "needs an axis", "axis=-1"),
    ("a.astype('half')", "no dtype", ""),
    ("a.to('float32')", "to", "astype"),
    ("a @ v", "make no product", "(m, k)"),
    ("a @ A", "multiplies tiles", "Tx.cta.load"),
    ("a @ Tx.warp.load(A)", "one warp, warpgroup or CTA", ""),
    ("Tx.cta.load(B[0])", "positive constants", "0:block"),
    ("Tx.cta.load(B[0, 0:k])", "positive constants", "loads fill"),
    ("Tx.cta.load(B[0, 0])", "takes a slice", "plain indexing"),
    ("Tx.cta.load(B[a, 0])", "indices are integers", ""),
    ("Tx.cta.store(I, Tx.cta.load(I[k : k + 64], fill=0.5))", "fraction", ""),
    ("Tx.cta.store(I, Tx.cta.load(I[k : k + 64], fill=300))", "does not fit", ""),
    ("Tx.cta.store(A, v)", "broadcast", ""),
    ("Tx.cta.store(A[0], a)", "does not broadcast", ""),
    ("Tx.cta.store(a, A)", "takes a slice", ""),
    ("Tx.warp.store(A, a)", "a cta's", "Tx.cta.store"),
    ("Tx.cta.atomic_add(I, 1)", "no atomic sum of int8", "32"),
    ("Tx.cta.zeros((0, 4))", "positive constants", ""),
    ("Tx.cta.arange(0, 8, 2)", "(start, stop)", "step"),
    ("T.sum(a)", "write x.sum(...)", ""),
    ("T.arange(8)", "write Tx.cta.arange", ""),
    ("Tx.load(A)", "write Tx.cta.load", ""),
    ("x = Tx.cta.load(B[0:1024, 0:1024]) #!\nB[0, 0] = x.sum()", "the limit is 4096", "smaller tiles"),
    ("Tx.cluster.arange(33)", "evenly", "round it up"),
    ("Tx.cluster.load(A) + a", "not divided among", "Tx.cluster"),
    ("Tx.cta.store(A, Tx.cluster.load(A))", "a cluster's", "Tx.cluster.store"),
    ("if me < 32:\n    B[0, 0] = a.sum() #!", "threads", ""),
    ("for i in range(k):\n    a = v #!\nTx.cta.store(A, a)", "shape", ""),
    ("for i in T.pipelined(k, stages=0): #!\n    pass", "stages", ""),
    ("for i in T.pipelined(k, stages=k): #!\n    pass", "run time", ""),
]  # fmt: skip


def compiled(body, target="sm_90a"):
    return ww.compile(define(OPENING + textwrap.indent(body, "    ")), target)


@pytest.mark.parametrize(("body", "cause", "fix"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_a_mistake_is_explained_at_its_line(body, cause, fix):
    with pytest.raises(ww.CompileError) as caught:
        compiled(body)
    [blamed] = [line for line in body.splitlines() if "#!" in line or "\n" not in body]
    assert blamed.strip() in str(caught.value)
    assert cause in caught.value.cause
    assert fix in caught.value.fix


@pytest.mark.parametrize("body", ["a + v", "Tx.cta.atomic_add(I, 1)", "T.nothing()", "1 // 0"])
def test_a_traceback_shows_the_users_frames(body):
    with pytest.raises(ww.CompileError) as caught:
        compiled(body)
    text = "".join(traceback.format_exception(caught.value))
    assert text.count(str(Path(ww.__file__).parent)) <= 3, text


@pytest.mark.parametrize(
    ("typed", "offer"),
    [("T.rsqrtt", "rsqrt"), ("T.maximum", "max"), ("T.cdiv", "ceildiv"), ("a.cumsun", "cumsum"),
     ("Tx.cta.rsqrt", None), ("T.cumsum", None), ("T.tan", None), ("T.log10", None), ("a.cumprod", None)],
)  # fmt: skip
def test_only_what_means_the_same_is_offered(typed, offer):
    with pytest.raises(ww.CompileError) as caught:
        compiled(f"{typed}(a)")
    offered = caught.value.fix.partition("did you mean ")[2]
    assert offered == (f"{offer}?" if offer else "")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if i > 0:\n    a += Tx.cta.load(A)", "within a branch"),
        ("Tx.cta.store(A, Tx.cta.load(A) + 1)", "the loop changes"),
        ("a += Tx.cta.load(A)\nif i == 3:\n    break", "`break`"),
    ],
)
def test_a_load_that_cannot_run_ahead_says_why(body, reason):
    loop = f"for i in T.pipelined(k, stages=2):\n{textwrap.indent(body, '    ')}"
    with pytest.warns(ww.CompileWarning, match=f"does not run ahead.*{reason}"):
        compiled(f"{loop}\nB[0, 0] = a.sum()")


def test_a_part_of_a_warpgroup_is_refused_where_it_could_arrive():
    source = OPENING.replace("[128]", "[160]") + "    Tx.wg.store(B[0, 0:128], 1)"
    with pytest.raises(ww.CompileError, match="the CTA's last 32 get here alone"):
        ww.compile(define(source), "sm_90a")


def test_a_loop_does_not_read_ahead_of_its_own_stores(random):
    kernel = define("""
@T.prim_func
def kernel(X: T.Buffer((4, 1024)), Y: T.Buffer((4, 1024))):
    T.device_entry()
    T.thread_id([128])
    for i in T.pipelined(3):
        Tx.cta.store(Y[i + 1], Tx.cta.load(X[i]))
""")
    x = random((4, 1024), "float32")
    with pytest.raises(ww.ArgumentError, match="overlap"):
        kernel(x, x)
