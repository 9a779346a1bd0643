"""Each index is held to its own dimension, and each pointer to its own buffer."""

import numpy as np
import pytest
from snippets import assert_clean, assert_names, compiled, findings

pytestmark = pytest.mark.filterwarnings("ignore::warpwright.CompileWarning")

SHARED = """
a, b = T.alloc_shared((2, 32)), T.alloc_shared((2, 32))
a[0, me], a[1, me], b[0, me], b[1, me] = 1.0, 1.0, 1.0, 1.0
T.cuda.cta_sync()
"""
LOCAL = """
a, b = T.alloc_local((2, 4)), T.alloc_local((8,))
Tx.zero(a)
Tx.zero(b)
"""
BARRIERS = """
full, empty = T.alloc_shared((1,), "uint64"), T.alloc_shared((1,), "uint64")
if me == 0:
    T.ptx.mbarrier.init(full.data, 32)
    T.ptx.mbarrier.init(empty.data, 32)
T.cuda.cta_sync()
"""
SWIZZLED = """
a = T.alloc_shared((8, 64), "float16", layout=layout.mma_shared_layout("float16", 3, (8, 64)))
"""
ROW = "index 32 is out of bounds for dimension 1 of "

# Each is right where n is 0. Where n is 1 it strays, though to an address that exists.
STRAYS = {
    "a store": ("y[0, me + n] = 1.0", ROW + "y, which has 32 elements"),
    "a load": ("y[0, me] = x[0, me + n]", ROW + "x"),
    "a negative index": ("y[1, me - n] = 1.0", "index -1 is out of bounds for dimension 1"),
    "an unsigned index": ("y[1, T.uint32(me - n) % 64] = 1.0", "index 63 is out"),
    "a wide index": ("y[0, T.int64(me) + n] = 1.0", ROW),
    "a narrow index": ("y[1, T.int8(me - n)] = 1.0", "index -1"),
    "an index from memory": ("y[0, me + n * T.int32(x[0, me])] = 1.0", ROW),
    "a variable that changes": ("j: T.int32 = me\ny[0, j] = 1.0\nj += n\ny[1, j] = 1.0", ROW),
    "a later trip": (
        "j: T.int32 = me\ny[0, j] = 1.0\nfor i in range(1, 3):\n y[i, j] = 1.0\n j += n",
        ROW,
    ),
    "the last copy of an unrolled loop": (
        "if me == 0:\n for j in T.unroll(4):\n  y[0, 28 + n + j] = 1.0",
        ROW,
    ),
    "a name in each copy": (
        "for j in T.unroll(2):\n k: T.let = me + j * n\n y[j, k] = 1.0",
        ROW,
    ),
    "an arm of a choice": ("y[0, me] = x[0, me + n] if me > 3 else 0.0", ROW + "x"),
    "the right of an and": ("if me > 3 and x[0, me + n] > 0:\n y[0, me] = 1.0", ROW + "x"),
    "a loop's condition": ("j = 0\nwhile x[0, me + j * n] > j:\n j += 1\ny[0, me] = j", ROW),
    "the end of a vector": (
        "if me == 0:\n w = T.decl_buffer((2, 30), data=y.data, strides=(32, 1))\n"
        ' w.vstore([0, 24 + 4 * n], x.vload([0, 0], "float32x4"))',
        "index 31 is out of bounds for dimension 1 of w, which has 30",
    ),
    "a vectorised loop": (
        "if me == 0:\n for j in T.vectorized(4):\n  y[0, 28 + n + j] = x[0, j]",
        ROW,
    ),
    "a vectorised loop over a slice": (
        "v = y[0, 8 : 12 - n]\nif me == 0:\n for j in T.vectorized(4):\n  v[j] = x[0, j]",
        "index 3",
        "a slice of y",
    ),
    "an atomic": ('T.ptx.atom("add", y.ptr_to([0, me + n]), 1.0)', ROW + "y"),
    "a pointer made earlier": (
        'j = me + n\np = y.ptr_to([0, j])\nj = 0\nT.ptx.atom("add", p, 1.0)',
        ROW,
    ),
    "one of two pointers": (
        "p = T.if_then_else(me > 3, y.ptr_to([0, me + n]), y.ptr_to([1, me + 9]))\n"
        'T.ptx.atom("add", p, 1.0)',
        ROW,
    ),
    "the source of a copy": (
        SHARED + "T.ptx.cp_async(a.ptr_to([0, me]), x.ptr_to([0, me + n]), 4, 4)",
        ROW + "x",
    ),
    "the author's PTX": ('T.ptx.inline("st.global.f32 [%0], 1.0;", y.ptr_to([0, me + n]))', ROW),
    "a view": ("v = y.view(16, 8)\nv[me // 8, me % 8 + n] = 1.0", "dimension 1 of v, which has 8"),
    "a transposed view": ("v = y.permute(1, 0)\nv[me + n, 0] = 1.0", "dimension 0 of v"),
    "a slice": ("v = y[0, 8:16]\nif me < 8:\n v[me + n] = 1.0", "index 8", "a slice of y"),
    "a slice's row": ("v = y[1:2]\nv[n][me] = 1.0", "index 1", "a slice of y"),
    "a slice's row by name": (
        "j: T.int32 = n\nv = y[1:2]\nrow = v[j]\nj += me\nrow[me] = j",
        "a slice of y",
    ),
    "an unrolled loop over a slice": (
        "v = y[me // 8, 8:10]\nfor j in T.unroll(3):\n if me % 8 == 0 and j < 2 + n:\n  v[j] = 1.0",
        "index 2",
    ),
    "shared memory": (SHARED + "a[0, me + n] = 2.0", ROW + "a"),
    "the next shared buffer": (SHARED + "a[1 + n, me] = 2.0", "index 2", "dimension 0 of a"),
    "swizzled shared memory": (SWIZZLED + "a[0, 32 + me + n] = 1.0", "index 64"),
    "a tile": (SHARED + "Tx.warp.copy(a[1 + n], x[0, :32])", "index 2", "dimension 0 of a"),
    "a tile before an open slice": (
        SHARED + "v = x[2:]\nTx.warp.copy(a[0], v[0 - n, :32])",
        "index -1",
    ),
    "the end of a tile": (SHARED + "Tx.warp.fill(a[0, 16 + n : 32 + n], 0.0)", ROW + "a"),
    "a moving view": (
        SHARED + "v = T.decl_buffer((32,), data=a.ptr_to([1, n]))\nv[me] = 2.0",
        "from byte 256 of a are out of bounds",
    ),
    "a moved pointer": (
        SHARED + 'T.ptx.atom("add", T.byte_offset(a.ptr_to([1, me]), 4 * n), 1.0)',
        "from byte 256 of a",
    ),
    "the next barrier": (BARRIERS + "T.ptx.mbarrier.arrive(full.ptr_to([n]))", "of full"),
    "a local array": (LOCAL + "y[0, me] = a[0, me % 4 + n]", "index 4", "dimension 1 of a"),
    "a view of a local array": (
        LOCAL + "v = T.decl_buffer((4,), data=b.ptr_to([4 + n]))\ny[0, me] = v[me % 4]",
        "index 8 is out of bounds for b",
    ),
}


@pytest.mark.parametrize("case", STRAYS)
def test_an_index_that_strays_is_named(case):
    body, *words = STRAYS[case]
    kernel = compiled(body)
    assert_clean(findings(kernel, 0))
    assert_names(findings(kernel, 1), "out-of-bounds", *words)


HARMLESS = {
    "a guard": "if me + n < y.shape[1]:\n y[0, me + n] = 1.0",
    "a guard that the compiler cannot read": "if (me + n) // 32 == 0:\n y[0, me + n] = 1.0",
    "an early return": "if me + n >= 32:\n return\ny[0, me + n] = 1.0",
    "a break": "for j in range(64):\n if j + n >= 32:\n  break\n y[0, me] += x[0, j + n]",
    "an arm that is not taken": "y[0, me] = x[0, me + n] if me != 31 else 0.0",
    "a short circuit": "if me == 31 or x[0, me + n] > 0:\n y[0, me] = 1.0",
    "a pointer that is not used": "p = y.ptr_to([0, me + n])\nif me != 31:\n"
    ' T.ptx.atom("add", p, 1.0)',
    "a prefetch": "T.ptx.prefetch(x.ptr_to([9 * n, me + n]))",
    "a copy of no bytes": SHARED + "for i in T.unroll(2):\n"
    " T.ptx.cp_async(a.ptr_to([i, me]), x.ptr_to([i, me + n - i]), 4, 4 * T.int32(me != 31))",
    "predicated PTX": 'T.ptx.inline("{ .reg .pred p; setp.ne.u32 p, %1, 31; '
    '@p st.global.f32 [%0], 1.0; }", y.ptr_to([0, me + n]), me)',
    "rows that ldmatrix ignores": SHARED
    + "r = T.alloc_local((1,))\nT.ptx.ldmatrix(r, a.ptr_to([0, 4 * me * n]))\ny[0, me] = r[0]",
    "a vector over several rows": "v = y.view(64, 2)\n"
    "v.vstore([2 * me * n, 0], T.vector(1.0, 1.0, 1.0, 1.0))",
    "a view with a halo": "v = T.decl_buffer((34,), data=y.ptr_to([1, -n]))\nv[me + 1] = 1.0",
    "a view declared over two buffers": SHARED
    + "v = T.decl_buffer((128,), data=a.data)\nv[96 * n + me] = 2.0",
    "a tile past the end of an open slice": SHARED + "v = x[2:]\nTx.warp.copy(a[0], v[1 + n, :32])",
    "a tile that TMA clips": SHARED + "T.ptx.fence.proxy_async()\nT.cuda.cta_sync()\nif me == 0:\n"
    " Tx.copy_async(y[2 + n : 4 + n, :32], a)\n T.ptx.cp_async.bulk.commit_group()\n"
    " T.ptx.cp_async.bulk.wait_group(0)",
}


@pytest.mark.parametrize("case", HARMLESS)
def test_an_address_that_is_never_used_is_no_mistake(case):
    assert_clean(findings(compiled(HARMLESS[case]), 1))


def test_a_write_between_the_rows_of_a_strided_tensor_is_named():
    kernel = compiled(
        "v = T.decl_buffer((32,), data=y.data)\nif me < n:\n v[me] = 1.0",
        parameters="y: T.Buffer((2, 30), strides=(32, 1)), n: T.int32",
    )
    y = np.zeros((2, 32), "float32")[:, :30]
    assert_clean(kernel.simulate(y, 30, on_error="continue").findings)
    found = kernel.simulate(y, 31, on_error="continue").findings
    assert_names(found, "out-of-bounds", "between the tensor's elements")


def test_an_index_that_also_faults_is_one_finding():
    [finding] = findings(compiled("y[n, me] = 1.0"), 4)
    assert "index 4 is out of bounds for dimension 0 of y, which has 4 elements" in finding.message


def test_a_proved_index_needs_no_note_and_an_unrolled_loop_needs_one():
    proved = compiled("for i in range(y.shape[0]):\n if me < y.shape[1]:\n  y[i, me] = x[i, me]")
    assert "warpwright.note" not in proved.ptx
    unrolled = compiled("for j in T.unroll(32):\n y[0, n + j] = 1.0")
    assert unrolled.ptx.count("warpwright.note") == 2  # one for each dimension


def test_a_buffers_name_stays_text_in_the_ptx():
    kernel = compiled('T.cuda.note_index("a\\"; trap; $0\\nβ", 0, me, n, 0, 0)')
    assert_clean(findings(kernel, 32))
    assert_names(findings(kernel, 31), "out-of-bounds", 'of a"; trap; $0\nβ, which has 31')
    assert kernel.cubin
