"""One plan of an op serves all the sizes that would be planned alike, and no others."""

import operator
import random

import pytest

from warpwright import _runtime, ops
from warpwright.ops._core import driver, tuning

torch = pytest.importorskip("torch")

OPERATORS = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "truediv",
    "lt",
    "le",
    "eq",
    "ne",
    "gt",
    "ge",
]
FUNCTIONS = [
    *(getattr(operator, name) for name in OPERATORS),
    *(min, max, divmod),
    lambda a, b: -a if b else a.bit_length(),
    lambda a, b: a * 2**61 + b,
    lambda a, b: {a: 1}.get(b, 0),
    lambda a, b: len([0] * (a % 5)),
]


def program(seed, sizes):
    """Some of what a variant may do with sizes. The seed fixes the steps."""
    generator, values = random.Random(seed), [*sizes, -3, 0, 2, 8]
    for _ in range(5):
        function, operands = generator.choice(FUNCTIONS), generator.choices(values, k=2)
        if function is operator.lshift:
            operands[1] %= 70
        try:
            found = function(*operands)
        except (ZeroDivisionError, ValueError):
            found = 7
        values.append(
            found[1] if type(found) is tuple else int(found) if type(found) is float else found
        )
    return values[-1], tuple(values[-4:-1])


def planned(plans, x, plan):
    """What `plan` gives for the sizes of x, from a kept plan if one suits."""
    runner, found = plans.find((x,), {})
    if runner:
        return found[1]
    sizes = found[1].follow(x.shape) + found[1].follow(x.stride())
    return plans.keep(found, "a runner", [plan(sizes)])[0]


def test_a_kept_plan_gives_what_planning_afresh_would():
    generator, memory = random.Random(0), torch.empty(4096)
    kept = 0
    for seed in range(300):
        plans = _runtime.Plans({}, 1000 if seed % 2 else 5)
        for _ in range(40):
            sizes = [generator.randint(2, 12) for _ in range(4)]
            x = memory.as_strided(sizes[:2], sizes[2:])
            assert planned(plans, x, lambda own, seed=seed: program(seed, own)) == program(
                seed, sizes
            )
        assert len(plans) <= (40 if seed % 2 else 5)
        kept += len(plans) * (seed % 2)
    assert kept < 150 * 40 * 0.7


def test_a_size_that_a_plan_hides_cannot_be_used_later():
    hidden = []
    planned(_runtime.Plans({}, 1), torch.empty(5), hidden.extend)
    with pytest.raises(RuntimeError, match="has kept a size"):
        int(hidden[0])


def empty(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype)


FP8 = torch.float8_e4m3fn
WEIGHT, EXPERTS, HEADS = empty(6144, 2560), empty(8, 128, 256), empty(2, 4096, 4, 128)
CALLS = {
    ops.matmul: lambda n: (empty(n, 2560), WEIGHT.T),
    ops.scaled_matmul: lambda n: (
        empty(n, 5120, dtype=FP8),
        WEIGHT.view(FP8).T,
        1,
        1,
        "fp8_tensor",
    ),
    ops.grouped_matmul: lambda n: (empty(n, 128), EXPERTS, empty(8, dtype=torch.int32)),
    ops.moe: lambda n: (empty(n, 256), empty(n, 8), EXPERTS, EXPERTS, EXPERTS.mT, 2),
    ops.attention: lambda n: [empty(1, n, 4, 64)] * 3,
    ops.decode_attention: lambda n: (HEADS[:, :1], HEADS[:, :n], HEADS[:, :n]),
    ops.quantize: lambda n: (empty(n, 256), "mxfp8"),
    ops.rms_norm: lambda n: (empty(n, 2560), WEIGHT[0], 1e-6),
    ops.layer_norm: lambda n: (empty(n, 2560), WEIGHT[0], WEIGHT[1], 1e-6),
    ops.softmax: lambda n: (empty(n, 2560),),
    ops.swiglu: lambda n: [empty(n, 2560)] * 2,
    ops.rope: lambda n: (empty(1, n, 4, 128), empty(n, 128), empty(n, 128)),
    ops.cross_entropy: lambda n: (empty(n, 2560), empty(n, dtype=torch.int64)),
    ops.to_blocked: lambda n: (empty(n, 80, dtype=FP8),),
}


@pytest.mark.parametrize("op", CALLS, ids=lambda op: op.name)
def test_a_few_plans_serve_every_number_of_rows(op):
    tuning.forget()
    for n in range(1, 4096, 5):
        driver.kernels_for(op, tuple(CALLS[op](n)), {"target": "sm_90a"})
    assert len(op.plans) <= (64 if op in (ops.matmul, ops.scaled_matmul) else 32)
