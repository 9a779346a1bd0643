"""What holds for every op, tried on the samples that it declares. test_dtensor.py has the rest."""

import gc
import os
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from sampling import (
    OPS,
    ROWS,
    SAMPLES,
    Random,
    as_torch,
    assert_is_right,
    assert_near,
    assert_same_bits,
    each_array,
    is_float,
    leaves,
    reference,
    sample,
    tolerance_of,
    widened,
)

import warpwright as ww
from warpwright import ops
from warpwright._base.devices import current_gpu

torch = pytest.importorskip("torch")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def named(value):
    return getattr(value, "name", None)


each_sample = pytest.mark.parametrize(("op", "index"), SAMPLES, ids=named)
each_op = pytest.mark.parametrize("op", OPS, ids=named)
on_gpu = pytest.mark.gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_gpu)])
def device(request):
    return request.param


def accepted(op, call):
    """The call, if the device that its arrays are on has a variant for it."""
    try:
        ops.prepare(op, [call])
    except ww.ArgumentError as refusal:
        if "to run it in the simulator" not in str(refusal):
            raise
        pytest.skip(str(refusal))
    return call


@contextmanager
def no_findings():
    with ww.record() as runs:
        yield
    assert [finding for run in runs for finding in run.findings] == []


@pytest.mark.parametrize(
    ("op", "target"), [(op, target) for op in OPS for target in op.variants], ids=named
)
def test_it_is_right_and_clean_on_each_target(op, target):
    calls = []
    for call in op.sampled(Random(), ROWS):
        try:
            with no_findings():
                found = op(**call, target=target)
        except ww.ArgumentError as refusal:
            if target not in str(refusal):
                raise
        else:
            assert all(type(each) is np.ndarray for each in leaves(found))
            assert_is_right(op, call, found)
            calls.append(call)
    assert calls


@pytest.mark.parametrize("target", [pytest.param(x, marks=on_gpu(x)) for x in ww.Target.all()])
@each_sample
def test_it_is_right_as_each_target_that_the_gpu_can_load(op, index, target):
    if ww.Target(target).shared_bytes > current_gpu().targets[0].shared_bytes:
        pytest.skip(f"this GPU has less shared memory than {target}")
    call = accepted(op, as_torch(sample(op, index), "cuda") | {"target": target})
    assert_is_right(op, call, op(**call))


@each_sample
def test_a_kept_plan_serves_new_tensors_also_in_deterministic_mode(op, index, device):
    first = accepted(op, as_torch(sample(op, index), device))
    assert_is_right(op, first, op(**first))
    second = as_torch(sample(op, index), device)
    for x in filter(is_float, second.values()):
        x.copy_(x.float() / 2)
    plans = len(op.plans)
    torch.use_deterministic_algorithms(True)
    try:
        found = op(**second)
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(op.plans) == plans
    assert all(each.device.type == device for each in leaves(found))
    assert_is_right(op, second, found)


@each_op
def test_a_kept_plan_serves_other_sizes(op, device):
    for n in (ROWS, ROWS + 4, ROWS + 12):
        call = accepted(op, as_torch(sample(op, 0, n), device))
        assert_is_right(op, call, op(**call))


@pytest.mark.parametrize(
    "kind", ["jax", pytest.param("jax on a GPU", marks=on_gpu), pytest.param("cupy", marks=on_gpu)]
)
@each_sample
def test_it_gives_the_kind_of_array_that_it_gets(op, index, kind):
    library, call = pytest.importorskip(kind.split()[0]), sample(op, index)
    if kind != "jax":
        accepted(op, as_torch(call, "cuda"))
        if any(x.itemsize == 1 for x in (*leaves(op(**call)), *filter(is_float, call.values()))):
            pytest.skip("CuPy has no 8-bit floats")
    if kind == "cupy":
        given = each_array(library.asarray, call)
    else:
        given = each_array(
            lambda x: library.device_put(x, library.devices("cpu" if kind == "jax" else "gpu")[0]),
            call,
        )
    found = op(**given)
    first = next(iter(given.values()))
    assert all((type(x), x.device) == (type(first), first.device) for x in leaves(found))
    assert_is_right(op, call, found)


def misaligned(x):
    around = np.full([n + 3 for n in x.shape], 99, x.dtype)
    inner = around[(*[slice(1, -2)] * x.ndim, ...)]
    inner[...] = x
    return inner


VIEWS = {
    "transposed": lambda x: np.array(x, order="F"),
    "misaligned": misaligned,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape) if is_float(x) and x.ndim else x,
}


@pytest.mark.parametrize("view", VIEWS)
@each_op
def test_it_takes_any_view(op, view, device):
    call = accepted(op, as_torch(each_array(VIEWS[view], sample(op, 0)), device))
    with no_findings():
        assert_is_right(op, call, op(**call))


@each_op
def test_it_takes_what_strides_cannot_describe(op, device):
    call = sample(op, 0)
    backwards = each_array(lambda x: np.flip(np.flip(x).copy()) if x.ndim else x, call)
    assert_is_right(op, call, op(**backwards))
    tensors = accepted(op, as_torch(call, device))
    op(**tensors)
    lazy = each_array(lambda x: torch._neg_view(-x) if x.itemsize > 1 else x, tensors)
    assert_is_right(op, call, op(**lazy))


@each_sample
def test_it_takes_empty_sizes(op, index, device):
    call = accepted(op, as_torch(sample(op, index, n=0), device))
    assert_is_right(op, call, op(**call))


@pytest.mark.parametrize("op", [op for op in OPS if "out" in op.parameters], ids=named)
def test_out_may_be_any_view_or_overlap_any_input(op, device):
    call = accepted(op, as_torch(sample(op, 0), device))
    like = leaves(op(**call))[0]

    def check(given, out):
        version = out._version
        with no_findings():
            found = op(**given, out=out)
        assert leaves(found)[0] is out
        assert out._version > version
        assert_is_right(op, call, found)

    around = like.new_full([n + 3 for n in like.shape], torch.nan)
    check(call, around[(*[slice(1, -2)] * like.ndim,)])
    assert around.isnan().sum() == around.numel() - like.numel()
    check(call, torch._neg_view(torch.empty_like(like)))
    check(call, torch.empty_like(like))  # whose plan the calls below find
    for name, x in call.items():
        if torch.is_tensor(x) and x.is_contiguous():
            memory = x.new_empty(max(x.nbytes, like.nbytes), dtype=torch.uint8)
            shared, out = (memory[: y.nbytes].view(y.dtype).view(y.shape) for y in (x, like))
            check(call | {name: shared.copy_(x)}, out)


@each_op
def test_autocast_converts_what_it_declares(op, device):
    call = accepted(op, as_torch(sample(op, 0), device))
    op(**call)
    dtype = getattr(torch, op.autocast_to or "bfloat16")
    names = op.autocast if device == "cuda" or not op.autocast_to else ()
    cast = {name: call[name].to(dtype) for name in names if call.get(name) is not None}
    with torch.autocast(device, torch.bfloat16):
        found = op(**call)
    assert_same_bits(found, op(**call | cast))


def split(call):
    """The call's tensors, and a function of other such tensors that gives another call."""
    names = [name for name, value in call.items() if torch.is_tensor(value)]
    return [call[name] for name in names], lambda *xs: call | dict(zip(names, xs, strict=True))


@each_op
def test_it_compiles_once_for_changing_sizes(op, device):
    call = accepted(op, as_torch(sample(op, 0), device))
    tensors, options = split(call)[0], {n: x for n, x in call.items() if not torch.is_tensor(x)}
    names = [name for name in call if name not in options]
    torch.compiler.reset()

    # Inductor on a CPU would build C++.
    @torch.compile(
        backend="inductor" if device == "cuda" else "aot_eager", fullgraph=True, dynamic=True
    )
    def compiled(*tensors):
        return op(**dict(zip(names, tensors, strict=True)), **options)

    assert_same_bits(compiled(*map(torch.clone, tensors)), op(**call))
    call = as_torch(sample(op, 0, ROWS + 16), device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_bits(compiled(*map(torch.clone, split(call)[0])), op(**call))


@each_sample
def test_without_memory_it_gives_the_same_layouts(op, index):
    def layouts(device):
        found = leaves(op(**as_torch(sample(op, index), device)))
        return [(x.shape, x.stride(), x.dtype) for x in found]

    assert layouts("meta") == layouts("cpu")


@pytest.mark.parametrize("mapped", ["first", "all"])
@each_op
def test_vmap_gives_what_a_loop_does(op, mapped, device):
    tensors, with_tensors = split(accepted(op, as_torch(sample(op, 0), device)))
    count = 1 if mapped == "first" else len(tensors)
    others = [(-x.float()).to(x.dtype) if is_float(x) else x for x in tensors[:count]]
    stacked = [torch.stack(pair, -1) for pair in zip(tensors, others, strict=False)]
    found = torch.vmap(lambda *xs: op(**with_tensors(*xs, *tensors[count:])), -1)(*stacked)
    for i, own in enumerate((tensors[:count], others)):
        one = each_array(lambda x, i=i: x[i], found)
        assert_is_right(op, with_tensors(*own, *tensors[count:]), one)


def slope(op, call, name, direction):
    """Of each of the reference's results, as the argument `name` moves in a direction."""
    wide, step = widened(call), 1e-5
    ahead, behind = (
        reference(op, wide | {name: wide[name] + s * direction}) for s in (step, -step)
    )
    with np.errstate(invalid="ignore"):
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def differentiable(call):
    return [name for name, x in call.items() if is_float(x) and x.itemsize > 1]


@each_sample
def test_a_gradient_is_right_or_raises(op, index, device):
    call, random = accepted(op, as_torch(sample(op, index), device)), Random(1)
    declared = {name for names, *_ in op.gradients for name in names}
    results = leaves(op(**call))
    weights = [as_torch(random(x.shape, "float16"), device).float() for x in results]
    tolerance = tolerance_of(*results, *(call[name] for name in differentiable(call)))
    for name in differentiable(call):

        def loss(x, name=name):
            found = leaves(op(**call | {name: x}))
            pairs = zip(found, weights, strict=True)
            return sum(
                (y.float() * w).sum()
                for y, w in pairs
                if y.requires_grad and "float4" not in str(y.dtype)
            )

        x = call[name].detach().requires_grad_()
        if name not in declared:
            with pytest.raises(ww.ArgumentError, match=f"{op.name} has no gradient for {name}"):
                loss(x).backward()
            continue
        [grad] = torch.autograd.grad(loss(x), x)
        assert_same_bits(torch.func.grad(loss)(call[name]), grad)
        grad = widened(grad)
        # Along a random direction, the gradient's error shows in about its own size.
        for direction in random((4, *grad.shape), "float64"):
            slopes = zip(slope(op, call, name, direction), widened(tuple(weights)), strict=False)
            expected = sum((each * w).sum() for each, w in slopes)
            assert abs((grad * direction).sum() - expected) <= 2 * tolerance * np.linalg.norm(grad)


@each_op
def test_a_forward_mode_derivative_is_right_or_raises(op, device):
    from torch.autograd import forward_ad

    def by_duals(function, primals, tangents):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(*primals, *tangents)))

    call = accepted(op, as_torch(sample(op, 0), device))
    op(**call)
    for name in differentiable(call):
        x = call[name]
        tangent = as_torch(Random(1)(x.shape, "float32"), device).to(x.dtype)
        arguments = lambda x, name=name: leaves(op(**call | {name: x}))[0], (x,), (tangent,)
        for way in (by_duals, torch.func.jvp):
            if name in op.linear_in:
                found = way(*arguments)[1]
                expected = slope(op, call, name, widened(tangent))[0]
                assert_near(widened(found), expected, tolerance_of(found))
            else:
                with pytest.raises(ww.ArgumentError, match="no forward-mode derivative"):
                    way(*arguments)


@each_op
def test_its_operator_passes_opcheck(op, device):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            if operator.namespace == "warpwright":
                heard.append((operator, args))
            return operator(*args, **kwargs or {})

    call, heard = accepted(op, as_torch(sample(op, 0), device)), []
    op(**call)
    with Listener():
        op(**call)
    [(operator, args)] = heard
    checks = ["test_autograd_registration", "test_faketensor"]
    if all(x.itemsize > 1 for x in args[0]):  # it compares the arguments, in a way that fp8 lacks
        checks.append("test_schema")
    if op.gradients:
        for name in {name for names, *_ in op.gradients for name in names} & {*call}:
            call[name].requires_grad_()
        checks.append("test_aot_dispatch_dynamic")
    torch.library.opcheck(operator, args, test_utils=checks)


@pytest.mark.parametrize("needs_grad", [False, True])
@each_op
def test_it_keeps_no_tensor_alive(op, needs_grad):
    op(**as_torch(sample(op, 0)))
    op.plans.clear()
    gc.disable()
    try:
        for _ in ("a new plan", "a kept one"):
            call = as_torch(sample(op, 0))
            split(call)[0][0].requires_grad_(needs_grad)
            if "out" in op.parameters and not needs_grad:
                call["out"] = leaves(op(**call))[0]
            alive = list(map(weakref.ref, [*split(call)[0], *leaves(op(**call))]))
            del call
            assert [each() for each in alive if each() is not None] == []
    finally:
        gc.enable()


@each_op
def test_once_it_is_prepared_nothing_compiles(op, device):
    sizes = 1, ROWS + 8
    calls = [accepted(op, as_torch(sample(op, 0, n), device)) for n in sizes]
    compiles = ww.cache_info()
    for call in calls:
        assert_is_right(op, call, op(**call))
    assert ww.cache_info() == compiles


@on_gpu
@pytest.mark.parametrize("way", ["capture", "reduce-overhead"])
@each_op
def test_it_replays_in_a_cuda_graph_with_new_data(op, way):
    tensors, with_tensors = split(accepted(op, as_torch(sample(op, 0, 200), "cuda")))
    if way == "capture":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            held = op(**with_tensors(*tensors))

        def function(*_):
            graph.replay()
            return held
    else:
        torch.compiler.reset()
        function = torch.compile(lambda *xs: op(**with_tensors(*xs)), mode=way, fullgraph=True)
    for _ in range(4):
        tensors[0].copy_(torch.randn(tensors[0].shape))
        assert_same_bits(function(*tensors), op(**with_tensors(*tensors)))
