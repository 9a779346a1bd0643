"""ops.matmul, against float64."""

import numpy as np
import pytest

import warpwright as ww
from warpwright import ops

torch = pytest.importorskip("torch")


def tensor(shape, device, dtype=torch.float16):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-4, 5, shape, generator=generator).to(device, dtype)


def assert_is_product(result, a, b):
    assert type(result) is type(a)
    torch.testing.assert_close(result, (a.double() @ b.double()).to(a.dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((200, 72), (72, 136)),
        ((1, 1), (1, 1)),
        ((63, 65), (65, 129)),
        ((1, 40), (40, 3)),
        ((0, 8), (8, 5)),
        ((5, 8), (8, 0)),
        ((5, 0), (0, 7)),
        ((24,), (24, 9)),
        ((9, 24), (24,)),
        ((24,), (24,)),
        ((2, 1, 5, 16), (3, 16, 8)),
        ((16,), (2, 16, 8)),
        ((0, 5, 16), (16, 8)),
    ],
)
def test_shapes_mean_what_they_do_to_torch(place, a_shape, b_shape):
    device, target = place
    a, b = tensor(a_shape, device), tensor(b_shape, device)
    assert_is_product(ops.matmul(a, b, target=target), a, b)


VIEWS = {
    "transposed": lambda x: x.T,
    "misaligned": lambda x: x[1:, 1:],
    "padded": lambda x: x[:40, :40],
    "stepped": lambda x: x[::2, ::2],
    "broadcast": lambda x: x[:1].expand(48, 48),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_give_the_right_result_and_out_keeps_its_neighbours(place, view):
    device, target = place
    a, b = (VIEWS[view](tensor((48, 48), device, torch.bfloat16) + shift) for shift in (0, 1))
    assert_is_product(ops.matmul(a, b, target=target), a, b)
    if view != "broadcast":
        around = torch.full((48, 48), torch.nan, dtype=a.dtype, device=device)
        out = VIEWS[view](around)
        assert ops.matmul(a, b, out=out, target=target) is out
        assert_is_product(out, a, b)
        assert around.isnan().sum() == 48 * 48 - out.numel()


def test_out_may_be_an_operand(place):
    device, target = place
    a, b = tensor((520, 264), device), tensor((264, 264), device)
    before = a.clone()
    assert_is_product(ops.matmul(a, b, out=a, target=target), before, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_numpy_arrays_give_numpy_arrays(dtype, random):
    a, b = random((33, 47), dtype), random((47, 24), dtype)[::-1]
    result = ops.matmul(a, b)
    assert result.dtype == a.dtype
    np.testing.assert_array_equal(
        result, (a.astype("float64") @ b.astype("float64")).astype(a.dtype)
    )


def test_a_new_size_compiles_nothing(random):
    ops.matmul(random((16, 16), "float16"), random((16, 16), "float16"))
    compiles = ww.cache_info().compiles
    ops.matmul(random((300, 40), "float16"), random((40, 520), "float16"))
    assert ww.cache_info().compiles == compiles


HALF = np.ones((8, 8), "float16")


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (HALF, HALF[:4], {}, "a's columns must be as many as b's rows"),
        (HALF, HALF.astype("float32"), {}, "dtype of b is float32"),
        (HALF.astype("float32"), HALF.astype("float32"), {}, "must be float16 or bfloat16"),
        (HALF, HALF.tolist(), {}, "b is a list"),
        (HALF, torch.ones(8, 8).half(), {}, "b is a torch tensor on cpu"),
        (HALF[0, 0, ...], HALF, {}, "at least one dimension"),
        (np.stack([HALF] * 2), np.stack([HALF] * 3), {}, "do not broadcast"),
        (HALF, HALF, {"out": HALF[:4].copy()}, "out has shape"),
        (HALF, HALF, {"out": np.broadcast_to(HALF[0], (8, 8))}, "out cannot be written"),
        (HALF, HALF, {"target": "sm_80"}, "not on sm_80"),
    ],
)
def test_bad_arguments_are_named(a, b, options, message):
    with pytest.raises(ww.ArgumentError, match=message):
        ops.matmul(a, b, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (8192, 8192, 8192), (4000, 4104, 4056)])
@pytest.mark.parametrize("b_is_transposed", [False, True])
def test_large_random_products_are_within_a_rounding_of_float64(shape, dtype, b_is_transposed):
    m, n, k = shape
    a = torch.randn(m, k, dtype=dtype, device="cuda")
    b = torch.randn((n, k) if b_is_transposed else (k, n), dtype=dtype, device="cuda")
    b = b.T if b_is_transposed else b
    out = torch.full((m, n), torch.nan, dtype=dtype, device="cuda")
    ops.matmul(a, b, out=out)
    exact = a.double() @ b.double()
    # Half an ulp for the store, and for each MMA a float32 ulp of a sum at four deviations.
    bound = exact.abs() * torch.finfo(dtype).eps / 2 + k / 16 * k**0.5 * 2**-23 * 4
    assert ((out.double() - exact).abs() <= bound).all()
