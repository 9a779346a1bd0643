"""Kernels and ops as torch operators: autograd, torch.compile and CUDA graphs."""

import subprocess
import sys
from inspect import signature

import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright import ops

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close
FP8 = torch.float8_e4m3fn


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


def attention_call(whole, n):
    k = whole(2, n + 5, 2, 64)
    return ops.attention, (whole(2, n, 4, 64), k, k / 2), {"causal": True, "window": 9}


def decode_call(whole, n):
    cache = whole(2, 3 * n, 2, 64)
    lengths = torch.tensor([n, 3 * n], dtype=torch.int32, device=cache.device)
    return ops.decode_attention, (whole(2, 1, 4, 64), cache, cache / 2, lengths), {"window": 9}


def grouped_call(whole, n):
    a = whole(n, 16)
    ends = torch.tensor([5, 5, n], dtype=torch.int32, device=a.device)
    return ops.grouped_matmul, (a, whole(3, 16, 12), ends), {}


def moe_call(whole, n):
    weights = whole(3, 8, 20) / 4, whole(3, 8, 20) / 4, whole(3, 20, 8)
    return ops.moe, (whole(n, 20), whole(n, 5), *weights), {"top_k": 2, "experts": range(1, 4)}


def scaled_call(whole, n):
    arguments = (
        whole(n, 32, dtype=FP8),
        whole(16, 32, dtype=FP8).T,
        whole(n, 1, dtype=torch.float32),
    )
    return ops.scaled_matmul, arguments, {"scale_b": 0.5, "format": ("fp8_row", "fp8_tensor")}


# For each op, a call with a size `n` that changes.
CALLS = {
    "matmul": lambda whole, n: (ops.matmul, (whole(n, 16), whole(16, n + 3)), {}),
    "attention": attention_call,
    "decode_attention": decode_call,
    "grouped_matmul": grouped_call,
    "moe": moe_call,
    "quantize": lambda whole, n: (
        ops.quantize,
        (whole(256, n),),
        {"format": "fp8_1x128", "axis": 0},
    ),
    "scaled_matmul": scaled_call,
    "to_blocked": lambda whole, n: (ops.to_blocked, (whole(n, 6, dtype=FP8),), {}),
}
each_op = pytest.mark.parametrize("name", ops.__all__)


@pytest.mark.parametrize("name", ops.__all__)
def test_an_op_takes_the_same_arguments_through_its_operator(name):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in signature(function).parameters.values()]

    assert parameters(ww.torch._CALLS[name]) == parameters(getattr(ops, name))


@each_op
def test_an_op_passes_opcheck(name, whole):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            if operator.namespace == "warpwright":
                heard.append((operator, args))
            return operator(*args, **kwargs or {})

    op, args, options = CALLS[name](whole, 24)
    heard = []
    with Listener():
        op(*args, **options)
    [(operator, args)] = heard
    if name == "matmul":
        args = args[0].requires_grad_(), args[1].requires_grad_(), *args[2:]
    checks = {"test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"}
    if args[0].dtype != FP8:  # this one compares the arguments, in a way that fp8 lacks
        checks.add("test_schema")
    torch.library.opcheck(operator, args, test_utils=sorted(checks))


@each_op
def test_an_op_compiles_once_for_changing_sizes(name, whole, compiled):
    op, _, options = CALLS[name](whole, 24)
    function = compiled(lambda *args: op(*args, **options))
    for n, stance in [(24, "default"), (40, "fail_on_recompile")]:
        _, args, _ = CALLS[name](whole, n)
        with torch.compiler.set_stance(stance):
            assert_close(function(*args), op(*args, **options), rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"matmul"}))
def test_an_op_without_a_gradient_raises_when_one_is_asked_for(name, whole):
    op, (first, *rest), options = CALLS[name](whole, 24)
    result = op(first.requires_grad_(), *rest, **options)
    with pytest.raises(ww.ArgumentError, match=f"{name} has no gradient"):
        (result[0] if type(result) is tuple else result).float().sum().backward()


@pytest.mark.parametrize(
    "format", ["fp8_tensor", "fp8_row", "fp8_128x128", "mxfp8", "mxfp4", "nvfp4"]
)
def test_quantize_lays_out_a_tensor_without_memory_as_it_does_a_real_one(format):
    from torch.fx.experimental.proxy_tensor import make_fx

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


def test_experts_must_be_a_range_behind_an_operator_too(whole):
    op, (x, *rest), options = moe_call(whole, 4)
    with pytest.raises(ww.ArgumentError, match="must be a range"):
        op(x.requires_grad_(), *rest, **options | {"experts": [1, 2, 3]})


@each_op
@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("way", ["capture", "reduce-overhead"])
def test_an_op_replays_in_a_cuda_graph_with_new_data(name, whole, way):
    op, args, options = CALLS[name](whole, 200)
    if way == "capture":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            held = op(*args, **options)

        def function(*_):
            graph.replay()
            return held
    else:
        torch.compiler.reset()
        function = torch.compile(lambda *args: op(*args, **options), mode=way, fullgraph=True)
    for _ in range(4):
        args[0].copy_(whole(*args[0].shape))
        assert_close(function(*args), op(*args, **options), rtol=0, atol=0)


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
