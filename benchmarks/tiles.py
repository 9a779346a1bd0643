"""The kernels of examples/tiles beside their twins in Triton.

python benchmarks/tiles.py lines     # of each kernel's body
python benchmarks/tiles.py compile   # CPU time from source to an sm_90a cubin, in new processes
python benchmarks/tiles.py speed     # on a GPU, each side at its best of the same tilings
"""

import argparse
import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import triton
import triton_twins as twins

import warpwright as ww
from warpwright._bench.results import measure, print_results
from warpwright._bench.suites import Case
from warpwright._bench.suites._fresh import cpu_time

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples" / "tiles"
sys.path.append(str(EXAMPLES))

_HALF, _HEADS = "*fp16", "tensordesc<fp16[1, {}, 64]>".format
# Triton's types, its constexprs and its warps and stages, which are the example's defaults.
TWINS = {
    "rms_norm": ([_HALF] * 3 + ["i32", "fp32"], [4096], 8, 1),
    "gemm": ([_HALF] * 3 + ["i32"] * 3, [128, 128, 64], 8, 3),
    "flash_attention": ([*map(_HEADS, (128, 64, 64, 128)), "i32"], [64, False, 128, 64], 8, 3),
    "attention_backward": (
        [_HALF] * 4 + ["*fp32"] * 3 + [_HALF] * 2 + ["i32"],
        [64, 64, 128],
        8,
        2,
    ),
    "int4_gemm": ([_HALF, "*u8", _HALF, _HALF] + ["i32"] * 3, [128, 16, 64], 4, 4),
    "linear_attention": ([_HALF] * 4 + ["i32"], [64, 64], 4, 2),
}
GEMMS = [(2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (3000, 5000, 1000)]
GEMM_TILINGS = [
    {"m": m, "n": n, "k": 64, "threads": threads, "stages": stages}
    for m, n, threads in [(128, 256, 256), (256, 128, 256), (128, 128, 256), (128, 128, 128)]
    for stages in (3, 4)
]
ATTENTIONS = [
    (dim, causal, length)
    for dim in (64, 128)
    for causal in (False, True)
    for length in (1024, 8192)
]
ATTENTION_TILINGS = [
    {"m": m, "n": n, "threads": threads, "stages": stages}
    for m, threads in [(64, 128), (128, 128), (128, 256)]
    for n in (64, 128)
    for stages in (2, 3)
]


def example(name: str) -> Any:
    return getattr(import_module(name), name)


def body_lines(function: Callable[..., object]) -> int:
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    body = definition.body[bool(ast.get_docstring(definition)) :]
    return body[-1].end_lineno - body[0].lineno + 1


def lines() -> Iterator[Case]:
    for name in TWINS:
        ours, theirs = (
            partial(body_lines, example(name).__wrapped__),
            partial(body_lines, getattr(twins, name).fn),
        )
        yield Case(name, ours, {"Triton": theirs}, partial(simulated, name), measure="count")


def simulated(name: str) -> tuple[float, float]:
    import_module(name).check(lambda kernel, *arrays: kernel(*arrays, target="sm_90a"))
    return 0, 0


def our_cubin(name: str) -> bytes:
    dtypes = dict.fromkeys("XWY", "float16") if name == "rms_norm" else {}
    return ww.compile(example(name).specialize(**dtypes), "sm_90a").cubin


def tritons_cubin(name: str) -> bytes:
    function, (types, constants, warps, stages) = getattr(twins, name), TWINS[name]
    names = function.arg_names
    signature = dict(zip(names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] in "*i"}
    values = dict(zip(names[len(types) :], constants, strict=True))
    source = triton.compiler.ASTSource(function, signature, values, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    return triton.compile(source, target, {"num_warps": warps, "num_stages": stages}).asm["cubin"]


def compiles() -> Iterator[Case]:
    # Triton hashes its own libraries on first use, which is no part of compiling.
    setup = f"import sys; sys.path.append({str(HERE)!r}); import tiles"
    setup += "\nfrom triton.runtime.cache import triton_key; triton_key()"
    for name in TWINS:
        ours, theirs = (
            cpu_time(f"tiles.{side}_cubin({name!r})", after=f"{setup}\ntiles.example({name!r})")
            for side in ("our", "tritons")
        )
        yield Case(name, ours, {"Triton": theirs}, partial(simulated, name), measure="seconds")


def best_of(launch: Callable[..., Any], tilings: list[dict[str, int]]) -> Callable[[], Any]:
    """Triton's launch at its fastest tiling. They are compiled side by side."""
    import torch

    def fits(tiling: dict[str, int]) -> bool:
        torch.cuda.synchronize()  # which gives this thread the GPU's context
        try:
            launch(**tiling)
        except triton.OutOfResources:
            return False
        return True

    with ThreadPoolExecutor() as threads:
        calls = [
            partial(launch, **each)
            for each, ok in zip(tilings, threads.map(fits, tilings), strict=True)
            if ok
        ]
    times = ww.benchmark({str(i): call for i, call in enumerate(calls)}, rounds=8)
    return calls[int(min(times, key=lambda name: times[name].median))]


def tuned_case(
    name: str, ours: Callable[[], Any], peers: Any, out: Any, truth: Any, flop: int
) -> Case:
    def check() -> tuple[float, float]:
        errors = []
        for call in (ours, *peers.values()):
            out.fill_(float("nan"))
            call()
            errors.append((out.float() - truth).norm() / truth.float().norm())
        return float(sum(errors) / len(errors)), 1e-3

    return Case(name, ours, peers, check, flop=flop)


def gemm_case(M: int, N: int, K: int) -> Case:
    import torch
    from triton.tools.tensor_descriptor import TensorDescriptor

    a, b, d = (torch.randn(shape, device="cuda").half() for shape in [(M, K), (K, N), (M, N)])

    def launch(by_tma: bool, m: int, n: int, k: int, threads: int, stages: int) -> None:
        boxes = [[m, k], [k, n], [m, n]]
        tensors = map(TensorDescriptor.from_tensor, (a, b, d), boxes) if by_tma else (a, b, d)
        kernel = (twins.gemm_by_tma if by_tma else twins.gemm)[triton.cdiv(M, m), triton.cdiv(N, n)]
        kernel(*tensors, M, N, K, m, n, k, num_warps=threads // 32, num_stages=stages)

    peers = {
        "Triton": best_of(partial(launch, False), GEMM_TILINGS),
        "Triton by TMA": best_of(partial(launch, True), GEMM_TILINGS),
    }
    ours = partial(ww.autotune(example("gemm"), GEMM_TILINGS), a, b, d)
    return tuned_case(f"gemm {M}x{N}x{K}", ours, peers, d, a @ b, 2 * M * N * K)


def attention_case(dim: int, causal: bool, length: int) -> Case:
    import torch
    from triton.tools.tensor_descriptor import TensorDescriptor

    heads = 2**25 // dim // length
    tensors = q, k, v, out = torch.randn(4, heads, length, dim, device="cuda").half().unbind()

    def launch(m: int, n: int, threads: int, stages: int) -> None:
        maps = map(TensorDescriptor.from_tensor, tensors, [[1, rows, dim] for rows in (m, n, n, m)])
        kernel = twins.flash_attention[triton.cdiv(length, m), heads]
        kernel(*maps, length, dim, causal, m, n, num_warps=threads // 32, num_stages=stages)

    tuned = ww.autotune(example("flash_attention"), ATTENTION_TILINGS, atol=2e-3, rtol=2e-3)
    truth = torch.nn.functional.scaled_dot_product_attention(
        q[None], k[None], v[None], is_causal=causal
    )
    return tuned_case(
        f"attention {heads}x{length}x{dim}{' causal' * causal}",
        partial(tuned, *tensors, dim=dim, causal=causal),
        {"Triton by TMA": best_of(launch, ATTENTION_TILINGS)},
        out,
        truth[0],
        4 * heads * length * length * dim // (1 + causal),
    )


def speeds() -> Iterator[Case]:
    yield from (gemm_case(*shape) for shape in GEMMS)
    yield from (attention_case(*each) for each in ATTENTIONS)


if __name__ == "__main__":
    suites = {"lines": (lines, 2), "compile": (compiles, 3), "speed": (speeds, 30)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=suites)
    name = parser.parse_args().suite
    cases, rounds = suites[name]
    print_results([measure(name, case, rounds) for case in cases()])
