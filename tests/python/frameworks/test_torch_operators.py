"""Kernels and ops as torch operators: autograd, torch.compile and CUDA graphs."""

import subprocess
import sys

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright import ops

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def whole(device):
    """Small integers, whose products and sums are exact."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float16: torch.randint(-2, 3, shape, generator=generator).to(
        device, dtype
    )


@pytest.fixture
def compiled(device):
    """Compiles for changing sizes. Inductor on a CPU would build C++."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(backend=backend, fullgraph=True, dynamic=True)


@T.prim_func
def square(x: T.Buffer(("n",)), y: T.Buffer(("n",)), factor: T.float32):
    n = x.shape[0]
    T.device_entry()
    i = T.cta_id([T.ceildiv(n, 32)]) * 32 + T.thread_id([32])
    if i < n:
        y[i] = factor * x[i] * x[i]


@T.prim_func
def split(
    low: T.Buffer((32,), "int32"),
    größe: T.int32,
    x: T.Buffer((32,), "int32"),
    high: T.Buffer((32,), "int32"),
):
    T.device_entry()
    i = T.thread_id([32])
    low[i], high[i] = x[i] % größe, x[i] // größe


def save(ctx, inputs, output):
    x, ctx.factor = inputs
    ctx.save_for_backward(x)


@pytest.fixture(scope="module")
def squared():
    return ww.torch.operator(
        "tests::square",
        square,
        outputs=lambda x, factor: torch.empty_like(x),
        backward=lambda ctx, grad: (2 * ctx.factor * ctx.saved_tensors[0] * grad, None),
        setup_context=save,
    )


def test_a_kernel_becomes_an_operator_with_a_gradient(squared, whole, compiled):
    function = compiled(lambda x: squared(x + 1, 3.0).sum())
    for n, stance in [(40, "default"), (70, "fail_on_recompile")]:
        x = whole(n, dtype=torch.float32).requires_grad_()
        assert_close(torch.ops.tests.square(x, 3.0), 3 * x * x)
        with torch.compiler.set_stance(stance):
            assert_close(torch.autograd.grad(function(x), x)[0], 6 * (x + 1))
    torch.library.opcheck(squared, (x, 3.0))


def test_without_outputs_an_operator_writes_in_place(whole, compiled):
    square_into = ww.torch.operator("tests::square_into", square)
    x, y = whole(40, dtype=torch.float32), whole(40, dtype=torch.float32)
    compiled(lambda x, y: square_into(x, y, 2.0))(x, y)
    assert_close(y, 2 * x * x)
    torch.library.opcheck(square_into, (x, y, 2.0))


def test_outputs_may_stand_anywhere_among_the_parameters(whole):
    operator = ww.torch.operator(
        "tests::split", split, outputs=lambda _, x: (torch.empty_like(x), torch.empty_like(x))
    )
    x = 9 * whole(32, dtype=torch.int32)
    assert_close(operator(4, x), (x % 4, x // 4))


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("square", {}, 'must be like "mylib::scale"'),
        ("tests::wrong", {"backward": print}, "pass outputs="),
        ("tests::wrong", {"outputs": print, "setup_context": print}, "backward is not"),
        ("tests::wrong", {"outputs": lambda x, factor: None}, "one tensor for each of: y"),
    ],
)
def test_an_operator_that_makes_no_sense_is_refused(name, options, complaint):
    with pytest.raises(ww.ArgumentError, match=complaint):
        ww.torch.operator(name, square, **options)(torch.ones(4), 1.0)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((9, 16), (16, 24)),
        ((2, 3, 16), (16, 8)),
        ((3, 16), (2, 16, 8)),
        ((2, 1, 3, 8), (2, 8, 8)),
        ((16,), (2, 16, 8)),
        ((2, 3, 16), (16,)),
        ((16,), (16,)),
        ((0, 8), (8, 8)),
    ],
)
def test_matmul_has_the_gradients_of_torchs(whole, a_shape, b_shape):
    a, b = whole(*a_shape).requires_grad_(), whole(*b_shape).requires_grad_()
    ours, theirs = ops.matmul(a, b), a @ b
    grad = whole(*theirs.shape)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, (a, b), grad), torch.autograd.grad(theirs, (a, b), grad))


def test_a_gradient_of_matmul_has_a_gradient(whole):
    a, b = whole(8, 16).requires_grad_(), whole(16, 8).requires_grad_()

    def second(multiply):
        [first] = torch.autograd.grad(multiply(a, b).sum(), a, create_graph=True)
        return torch.autograd.grad(first.square().sum(), b)

    assert_close(second(lambda a, b: ops.matmul(a, b, out_dtype="float32")), second(torch.matmul))


def test_autograd_notices_when_out_overwrites_what_it_saved(whole):
    a, weight = whole(8, 8), whole(8, 8).requires_grad_()
    product = a * weight
    ops.matmul(whole(8, 8), whole(8, 8), a)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@T.inline
def shift(tile, at, *, by: T.float32, offset: T.Buffer((1,), "float32")):
    T.tile.add(tile.local(), tile.local(), by + offset[0])


@T.inline
def stretch(tile, at, *, by: T.float32, offset: T.Buffer((1,), "float32")):
    T.tile.mul(tile.local(), tile.local(), by + offset[0])


def test_a_compiled_function_tells_epilogues_apart(whole, compiled):
    a, offset = whole(8, 8), whole(1, dtype=torch.float32)
    function = compiled(lambda f: ops.matmul(a, a, epilogue=f, by=5.0, offset=offset))
    assert_close(function(shift), a @ a + (5 + offset.half()))
    assert_close(function(stretch), a @ a * (5 + offset.half()))


@T.inline
def keep_a_copy(tile, at, *, copy: T.Buffer((8, 8), "float32")):
    at.store(copy, tile)


def test_an_epilogue_may_not_write_behind_the_back_of_a_graph(whole, compiled):
    a, copy = whole(8, 8), whole(8, 8, dtype=torch.float32)
    with pytest.raises(ww.ArgumentError, match="keep_a_copy writes a tensor of its own"):
        compiled(lambda: ops.matmul(a, a, epilogue=keep_a_copy, copy=copy))()


@pytest.mark.parametrize(
    "format", ["fp8_tensor", "fp8_row", "fp8_128x128", "mxfp8", "mxfp4", "nvfp4"]
)
def test_quantize_lays_out_a_tensor_without_memory_as_it_does_a_real_one(format):
    from torch.fx.experimental.proxy_tensor import make_fx

    if format.startswith("mx") and not hasattr(torch, "float8_e8m0fnu"):
        pytest.skip("this torch has no float8_e8m0fnu")

    def others(x):
        """Calls that may copy an argument, which one without memory cannot be asked about."""
        scale = x.new_ones(4, dtype=torch.float32)[::2]
        options = {"tensor_scale": scale} if format in ("fp8_tensor", "nvfp4") else {}
        return ops.quantize(x, format, axis=-2, **options)

    def layouts(x):
        results = torch.utils._pytree.tree_leaves([ops.quantize(x, format), others(x)])
        found.append([([*map(int, y.shape + y.stride())], y.dtype) for y in results])

    x, found = torch.ones(2, 4, 160).half(), []
    layouts(x)
    layouts(x.to("meta"))
    make_fx(layouts, tracing_mode="symbolic")(x)
    assert found == [found[0]] * 3


def test_out_is_written_and_checked_behind_an_operator(whole, compiled):
    a, out = whole(8, 8), whole(8, 8)
    compiled(lambda a, out: ops.matmul(a, a, out=out))(a, out)
    assert_close(out, a @ a)
    with pytest.raises(ww.ArgumentError, match=r"out is torch.float16 \(2, 8, 8\)"):
        ops.matmul(a.requires_grad_(), a, out=whole(2, 8, 8))


def test_options_cross_an_operator_unchanged_or_are_refused(whole):
    a = whole(8, 8).requires_grad_()
    assert (
        ops.matmul(a, a, out_dtype=np.float32, epilogue_columns=np.int64(32)).dtype == torch.float32
    )
    for options, complaint in [
        ({"target": "it's \\ ...\n"}, "not on it's"),
        ({"epilogue": print}, "must be a @T.inline function"),
        ({"out_dtype": {}}, "out_dtype is {}"),
        ({"b": np.ones((8, 8), "float16")}, "b is a NumPy array"),
    ]:
        with pytest.raises(ww.ArgumentError, match=complaint):
            ops.matmul(**{"a": a, "b": a} | options)


def test_matmul_saves_only_what_the_wanted_gradients_need(whole):
    x, frozen, saved = whole(8, 16).requires_grad_(), whole(16, 8), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.shape) or x, lambda x: x
    ):
        ops.matmul(x, frozen)
    assert saved == [frozen.shape]


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        lambda f: torch.func.jacrev(torch.func.jacfwd(f)),
        torch.func.hessian,
        lambda f: lambda x: torch.vmap(torch.func.grad(f))(torch.stack([x, -x])),
        lambda f: torch.func.grad(lambda x: torch.vmap(f)(x.expand(2, -1, -1)).sum()),
        lambda f: torch.func.grad(
            lambda x: torch.func.grad(lambda y: torch.no_grad()(f)(y) * y.sum())(x).sum() + x.sum()
        ),
        lambda f: lambda x: torch.vmap(f)(x.expand(0, -1, -1)),
        torch.func.functionalize,
    ],
)
def test_transforms_nest_over_matmul_as_over_torchs(whole, transform):
    x = whole(2, 2)
    assert_close(*(transform(lambda x, f=f: f(x, x).sum())(x) for f in (ops.matmul, torch.matmul)))


def test_transforms_work_inside_torch_compile(whole, compiled):
    def derivatives(multiply, x):
        square = lambda x: multiply(x, x).sum()  # noqa: E731
        return torch.func.grad(square)(x), torch.func.jvp(square, (x,), (x,))

    x = whole(8, 8)
    assert_close(
        torch.compile(derivatives, backend="aot_eager", fullgraph=True)(ops.matmul, x),
        derivatives(torch.matmul, x),
    )


def test_under_autocast_matmul_trains_float32_weights_as_torchs_does(whole, device, compiled):
    x, weight = whole(8, 16), whole(16, 8, dtype=torch.float32).requires_grad_()

    def step(multiply):
        with torch.autocast(device, torch.bfloat16):
            y = multiply(x, weight)
        return y, torch.autograd.grad(y.sum(), weight)

    assert_close(step(ops.matmul), step(torch.matmul))
    assert_close(step(compiled(lambda a, b: ops.matmul(a, b))), step(torch.matmul))
    with torch.autocast(device, torch.bfloat16):
        assert ops.matmul(x, x.T, out=whole(8, 8)).dtype == torch.float16


def test_an_exported_program_keeps_the_gradient(whole):
    class Square(torch.nn.Module):
        def forward(self, x):
            return ops.matmul(x, x)

    x = whole(8, 8).requires_grad_()
    exported = torch.export.export(Square(), (x,)).module()
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (exported(x), x @ x)))


def test_a_kernels_operator_works_under_grad_and_vmap_and_refuses_tangents(squared, whole):
    x = whole(5, 3, dtype=torch.float32)
    gradient = torch.func.grad(lambda x: squared(x, 3.0).sum())
    assert_close(torch.vmap(gradient, 1, 1)(x), 6 * x)
    for way in (by_duals, torch.func.jvp):
        with pytest.raises(ww.ArgumentError, match="tests::square has no forward-mode"):
            way(lambda x: torch.ops.tests.square(x, 3.0), (x[0],), (x[0],))


def test_a_gradient_may_be_registered_later_and_an_operator_defined_again(whole):
    x = whole(4, dtype=torch.float32).requires_grad_()
    for slope in (1, 2):
        later = ww.torch.operator("tests::later", square, outputs=lambda x, _: torch.empty_like(x))
        with pytest.raises(RuntimeError, match="tests::later has no gradient"):
            later(x, 1.0).sum().backward()
        later.register_autograd(lambda ctx, grad, slope=slope: (slope * grad, None))
        assert (torch.autograd.grad(later(x, 1.0).sum(), x)[0] == slope).all()


def by_duals(function, primals, tangents):
    with torch.autograd.forward_ad.dual_level():
        return function(torch.autograd.forward_ad.make_dual(*primals, *tangents))


@pytest.fixture(params=["kernel", "compiled", "operator", "epilogue"])
def write(request, whole):
    """Writes the squares of a vector of 8 into another."""
    if request.param == "epilogue":
        return lambda x, y: ops.matmul(
            x.half()[None], x.half().diag(), epilogue=keep_a_row, row=y[None]
        )
    kernel = {
        "kernel": lambda: square,
        "compiled": lambda: ww.compile(square),
        "operator": lambda: ww.torch.operator("tests::writer", square),
    }[request.param]()
    return lambda x, y: kernel(x, y, 1.0)


@T.inline
def keep_a_row(tile, at, *, row: T.Buffer((1, 8), "float32")):
    at.store(row, tile)


def test_autograd_notices_when_a_kernel_overwrites_what_it_saved(whole, write):
    x, y, weight = whole(3, 8, dtype=torch.float32).unbind()
    x, y, weight = x.clone(), y.clone(), weight.clone().requires_grad_()
    for _ in range(2):  # the second call is a warm one
        reads_x, reads_y = (weight * x).sum(), (weight * y).sum()
        write(x, y)
        assert_close(y, x * x)
        reads_x.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            reads_y.backward()


def test_a_gradient_does_not_pass_through_what_a_kernel_has_overwritten(whole, write):
    x, weight = whole(8, dtype=torch.float32), whole(16, dtype=torch.float32).requires_grad_()
    y = 2 * weight
    with pytest.raises(ww.ArgumentError, match=r"has overwritten|writes a tensor of its own"):
        write(x, y[8:]), y.sum().backward()
    with torch.no_grad():
        write(x, weight[8:])
    assert weight.is_leaf
    assert_close(weight[8:], x * x)


@pytest.mark.parametrize("way", [by_duals, torch.func.jvp])
def test_no_write_drops_a_tangent(whole, write, way):
    x = whole(8, dtype=torch.float32)
    with pytest.raises(ww.ArgumentError, match=r"forward-mode|cannot share|of its own"):
        way(lambda x: write(x, torch.empty_like(x)) or x, (x,), (x,))


def test_a_lazily_negated_view_is_seen_as_it_is_or_refused(whole, squared):
    x, y = whole(8, dtype=torch.float32), torch._neg_view(whole(8, dtype=torch.float32))
    with pytest.raises(ww.ArgumentError, match="y is a lazily negated view"):
        square(x, y, 1.0)
    ops.matmul(x.half()[None], x.half().diag(), epilogue=keep_a_row, row=y[None])
    assert_close(y.resolve_neg(), x * x)
    ww.torch.operator("tests::writer", square)(x, y, 2.0)
    assert_close(y.resolve_neg(), 2 * x * x)


def test_vmap_writes_each_sample_of_an_operator_that_works_in_place(whole):
    square_into = ww.torch.operator("tests::writer", square)
    x, y = whole(3, 5, dtype=torch.float32), whole(3, 5, dtype=torch.float32)
    torch.vmap(lambda x, y: square_into(x, y, 2.0) or x, 1)(x, y)
    assert_close(y, 2 * x * x)
    with pytest.raises(ww.ArgumentError, match="vmap must map y"):
        torch.vmap(lambda x: square_into(x, y[0], 2.0) or x)(x)


def test_without_torchs_private_names_the_ops_take_public_routes():
    script = """
import pytest, torch, warpwright as ww
with pytest.MonkeyPatch.context() as patch:
    for name in "_increment_version", "_is_any_autocast_enabled", "_is_tracing":
        patch.delattr(torch._C, name)
    from warpwright._base import torch_internals
a, out = torch.ones(8, 8).half(), torch.ones(8, 8).half()
for version in (0, 1):
    assert (ww.ops.matmul(a, a, out=out) == 8).all() and out._version > version
    with torch.autocast("cpu"):
        assert ww.ops.matmul(a, a).dtype == torch.bfloat16
torch_internals._IS_SUPPORTED = False
with pytest.raises(ww.Error, match="need torch 2.6 or later"):
    torch_internals.require_supported_version()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_op_on_numpy_arrays_imports_no_framework():
    script = """
import sys, numpy, warpwright as ww
a = numpy.ones((8, 8), "float16")
ww.ops.matmul(a, a)
sys.exit(bool({"torch", "jax", "cupy", "transformers"} & set(sys.modules)))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_first_use_of_an_op_may_be_inside_torch_compile():
    script = """
import torch, warpwright as ww
a = torch.ones(8, 8).half()
assert (torch.compile(lambda a: ww.ops.matmul(a, a), backend="eager", fullgraph=True)(a) == 8).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
