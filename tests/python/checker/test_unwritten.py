"""A variable that nothing wrote is followed, and named once its value matters."""

import pytest
from snippets import assert_clean, assert_names, compiled, findings

pytestmark = pytest.mark.filterwarnings("ignore::warpwright.CompileWarning")

V = "v: T.float32\nif me >= n:\n v = x[0, me]\n"
J = "j: T.int32\nif me >= n:\n j = me\n"
HALF = 'h = T.alloc_local((2,), "float16")\nh[0] = 1.0\nif n == 0:\n h[1] = 2.0\n'
MMA = """
a, b, d = T.alloc_local((4,), "uint32"), T.alloc_local((2,), "uint32"), T.alloc_local((4,))
a[0], a[2], b[0], b[1] = 0, 0, 0, 0
Tx.zero(d)
for i in range(2):
    T.ptx.mma.m16n8k16(d, a, b, "f16")
"""

# Each is right where n is 0, and uses what was never written where it is 1.
USES = {
    "a store": (V + "y[0, me] = v", "from v, which was never written, is stored"),
    "a sum": (V + "y[0, me] = 2 * v + 1", "from v,"),
    "a maximum": (V + "y[0, me] = T.max(v, 5.0)", "from v,"),
    "a conversion": (V + "y[0, me] = T.int32(v)", "from v,"),
    "a branch": (V + "if v == 12.5:\n y[0, me] = 1.0", "from v,", "branched on"),
    "a choice": (V + "y[0, me] = 1.0 if v > 0 else 2.0", "from v,"),
    "the chosen arm": (V + "y[0, me] = v if me < 7 else 2.0", "from v,"),
    "an address": (J + "y[0, me] = x[0, j]", "from j,", "used as an address"),
    "a loop's bound": (J + "for i in range(j):\n y[0, me] += 1", "from j,"),
    "one bit": (J + "y[0, me] = j >> 4 & 1", "from j,"),
    "an atomic": (V + 'T.ptx.atom("add", y.data, v)', "from v,"),
    "another lane's": (V + 'y[0, me] = T.ptx.shfl_sync("idx", v, 0)', "from v,"),
    "a reduction": (V + 'y[0, me] = T.warp_reduce(v, "max")', "from v,"),
    "printing": (V + 'if me == 0:\n T.printf("%f\\n", v)', "from v,", "printed"),
    "a loop of no trips": ("v: T.float32\nfor i in range(1 - n):\n v = 1.0\ny[0, me] = v", "v,"),
    "a later trip": (
        "for i in range(2):\n v: T.float32\n if i * n == 0:\n  v = x[i, me]\n y[i, me] = v",
        "from v,",
    ),
    "the second of two": (
        "u: T.float32\nv: T.float32\nif n == 0:\n v = 1.0\ny[0, me] = u if n > 5 else v",
        "from v,",
    ),
    "one element": (
        "t = T.alloc_local((4,))\nfor j in T.unroll(4):\n if j != 2 or n == 0:\n  t[j] = 0.0\n"
        "for j in T.unroll(4):\n y[j, me] = t[j] + x[j, me]",
        "element 2 of t",
    ),
    "a tile": (
        "t = T.alloc_local((4,))\nTx.zero(t[:2])\nif n == 0:\n Tx.zero(t)\n"
        "if me == 0:\n Tx.copy(y[0, :4], t)",
        "of t",
    ),
    "half a word": (HALF + "y[0, me] = h.view('float32')[0]", "element 1 of h"),
    "an array in memory": (
        "t = T.alloc_local((8,))\nfor j in range(8 - n):\n t[j] = 1.0\ny[0, me] = t[me % 8]",
        "from t,",
    ),
    "an array in memory, on a later trip": (
        "for i in range(2):\n t = T.alloc_local((8,))\n for j in range(8 - n * i):\n"
        "  t[j] = 1.0\n y[i, me] = t[me % 8]",
        "from t,",
    ),
    "a variable by way of memory": (
        V + "t = T.alloc_local((8,))\nTx.zero(t)\nt[me % 8] = v\ny[0, me] = t[me % 8 * n]",
        "from v,",
    ),
    "an operand of a product": (MMA + "y[0, me] = d[0] if n == 0 else d[2]", "of a"),
    "a barrier's phase": (
        J + 'bar = T.alloc_shared((1,), "uint64")\nif me == 0:\n T.ptx.mbarrier.init(bar.data, 1)\n'
        "T.cuda.cta_sync()\nT.ptx.mbarrier.try_wait(bar.data, T.int32(j >= 0))",
        "from j,",
    ),
}


@pytest.mark.parametrize("case", USES)
def test_an_unwritten_value_that_matters_is_named(case):
    body, *words = USES[case]
    kernel = compiled(body)
    assert_clean(findings(kernel, 0))
    assert_names(findings(kernel, 1), "unwritten-register", "declares it", *words)


DISCARDS = {
    "the same test again": V + "if me >= n:\n y[0, me] = v",
    "a choice": V + "y[0, me] = 2 * v if me >= n else 0.0",
    "a short circuit": V + "if me >= n and v > 0:\n y[0, me] = 1.0",
    "a mask": J + "y[0, me] = j & (0 if me < n else -1)",
    "a broadcast": V + 'y[0, me] = T.ptx.shfl_sync("idx", v, 31)',
    "a vote": V + "y[0, me] = T.ptx.ballot_sync(T.ALL_LANES, v > 0) >> 1",
    "half a word": HALF
    + "w = T.ptx.shfl_sync('idx', h.view('uint32')[0], 3)\ny[0, me] = w & 0xFFFF",
}


@pytest.mark.parametrize("case", DISCARDS)
def test_an_unwritten_value_that_is_discarded_is_no_mistake(case):
    assert_clean(findings(compiled(DISCARDS[case]), 1))


def test_what_is_written_on_every_path_needs_no_note():
    kernel = compiled("v: T.float32\nif me < n:\n v = 1.0\nelse:\n v = 2.0\ny[0, me] = v")
    assert "note.unwritten" not in kernel.ptx
