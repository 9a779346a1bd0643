"""Kernels that grow in one way each, as functions of a size."""

import textwrap


def kernel(body, before=""):
    return (
        f"{before}\n@T.prim_func\n"
        'def kernel(A: T.Buffer(("n",), "int32"), x: T.int32):\n'
        "    T.device_entry()\n"
        "    tx = T.thread_id([128])\n" + textwrap.indent(body, "    ") + "\n"
    )


def _lines(template, n, first="", last=""):
    return "\n".join([first, *(template.format(i=i, j=i + 1) for i in range(n)), last])


def stores(n):
    return kernel(_lines("A[tx + {i} * x] = {i}", n))


def chained_lets(n):
    return kernel(_lines("v{j}: T.let = v{i} * v{i} + x", n, "v0: T.let = tx", f"A[tx] = v{n}"))


def chained_indices(n):
    step = "v{j}: T.let = (v{i} * 5 + tx) % 1021"
    return kernel(_lines(step, n, "v0: T.let = tx", f"A[v{n}] = tx"))


def chained_variables(n):
    return kernel(_lines("v{j} = v{i} * 3 ^ x", n, "v0 = tx + x", f"A[tx] = v{n}"))


def branches(n):
    return kernel(_lines("if A[{i}] > tx:\n    v = v * 3 + {i}", n, "v = tx + x", "A[tx] = v"))


def loops(n):
    return kernel(_lines("for i in T.serial(x, unroll=False):\n    A[tx + i] += {i}", n))


def barriers(n):
    return kernel(_lines("if tx == {i} % 128:\n    A[{i}] = x\nT.cuda.cta_sync()", n))


def elif_chain(n):
    return kernel(_lines("elif x == {j}:\n    A[tx + {j}] = {i}", n, "if x == 0:\n    A[tx] = 1"))


def long_sum(n):
    return kernel("A[tx] = " + " + ".join(f"A[{i}]" for i in range(n)))


def long_condition(n):
    return kernel("if " + " and ".join(f"A[{i}] > tx" for i in range(n)) + ":\n    A[tx] = 0")


def unrolled(n):
    return kernel(f"for i in T.unroll({n}):\n    A[tx + i * x] += i")


def nested_unrolls(n):
    return kernel(
        f"for i in T.unroll({n}):\n for j in T.unroll({n}):\n  for k in T.unroll({n}):\n   pass"
    )


def repeated(n):
    return kernel(f"for i in T.static(range({n})):\n    A[tx + i * x] += i")


def register_tile(n):
    body = f'a = T.alloc_local(({n},), "int32")\nTx.copy(a, A[x : x + {n}])\nTx.add(a, a, tx)\n'
    return kernel(body + f"Tx.copy(A[0:{n}], a)")


def tile_copies(n):
    step = "Tx.cta.copy(s, A[{i} * 512 : {j} * 512])\nT.cuda.cta_sync()"
    return kernel(_lines(step, n, 's = T.alloc_shared((512,), "int32")'))


def products(n):
    layout = 'mma_shared_layout("float16", 0, (64, 16))'
    first = f'a = T.alloc_shared((64, 16), "float16", layout={layout})'
    step = (
        "d = T.alloc_local((64, 8), layout=wgmma_accumulator_layout((64, 8)))\n"
        "T.ptx.wgmma.fence()\nTx.wg.gemm_async(d, a, a[:8])\nT.ptx.wgmma.commit_group()\n"
        "T.ptx.wgmma.wait_group(0)\nA[tx + {i}] = T.int32(d.local()[0])"
    )
    return kernel(_lines(step, n, first))


def large_copy(n):
    return kernel(f"Tx.cta.copy(A[0:{n}], A[{n}:{2 * n}])")


def shared_array(n):
    return kernel(f's = T.alloc_shared(({n},), "int32")\ns[tx] = 1\nA[tx] = s[x]')


def views(n):
    first = 's = T.alloc_shared((16, 16), "int32")'
    return kernel(_lines("s = s.permute(1, 0)", n, first, "s[tx % 16, x] = 1"))


_RECURSIVE = """
@T.inline
def descend(A, n):
    if n == 0:
        A[0] += 1
    elif {}:
        {}
"""


def nested_blocks(n):
    return kernel(f"descend(A, {n})", _RECURSIVE.format("A[n] > 0", "descend(A, n - 1)"))


def doubling_calls(n):
    twice = "descend(A, n - 1); descend(A, n - 1)"
    return kernel(f"descend(A, {n})", _RECURSIVE.format(True, twice))


def doubling_expression(n):
    return kernel(_lines("v = T.meta_var(v * v + x)", n, "v = T.meta_var(tx)", "A[tx] = v"))


def doubling_lets(n):
    step = "v{j}: T.let = v{i} // 3 + v{i} % 5"
    return kernel(_lines(step, n, "v0: T.let = tx", f"A[v{n}] = tx"))


def many_dimensions(n):
    return kernel(f's = T.alloc_shared((1,) * {n}, "int32")\nTx.cta.fill(s, 1)')
