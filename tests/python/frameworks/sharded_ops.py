"""One rank of test_dtensor.py. `torchrun --nproc-per-node 2 sharded_ops.py cuda` runs it too."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from sampling import SAMPLES, as_torch, assert_is_right, each_array, leaves, sample
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

from warpwright import ops

WHOLE = Replicate()


def whole(*shape, dtype=torch.float16):
    return torch.randint(-2, 3, shape).to(DEVICE, dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def spread(tensor, placement):
    placed = DTensor.from_local(tensor.detach(), MESH, [WHOLE]).redistribute(MESH, [placement])
    return placed.requires_grad_(tensor.requires_grad)


def check(op, arguments, expected, moves=False, **options):
    """`arguments` are tensors with their placements, and `expected` the results' placements."""
    sharded = [spread(*argument) for argument in arguments]
    with CommDebugMode() as communication:
        results = op(*sharded, **options)
    references = op(*(tensor for tensor, _ in arguments), **options)
    if type(results) is not tuple:
        results, references = [results], [references]
    for result, reference in zip(results, references, strict=True):
        assert_close(result.full_tensor(), reference, rtol=4e-3, atol=4e-3)
    if MESH.size() > 1:
        assert [result.placements[0] for result in results] == expected
        assert (communication.get_total_counts() > 0) == moves


def every_cut_of_every_op():
    """Arguments that are placed as a cut says need no communication, and any others are moved."""
    for op, index in SAMPLES:
        if (call := sample(op, index)).get("format") == "mxfp8":  # which not every GPU has
            continue
        call = as_torch(call, DEVICE)
        tensors = {name: x for name, x in call.items() if torch.is_tensor(x)}
        first = next(iter(tensors))
        for cut in [None, *op.cuts(op.defaults | call)]:
            # gloo cannot move 8-bit floats.
            axes = cut.arguments if cut else {first: -1} if call[first].itemsize > 1 else {}
            placed = {
                name: spread(x, Shard(axes[name] % x.ndim) if name in axes else WHOLE)
                for name, x in tensors.items()
            }
            with CommDebugMode() as communication:
                results = op(**call | placed)
            assert_is_right(op, call, each_array(lambda x: x.full_tensor(), results))
            if cut and MESH.size() > 1:
                assert communication.get_total_counts() == 0
                for result, axis in zip(leaves(results), cut.results, strict=False):
                    assert result.placements == (Partial() if axis is None else Shard(axis),)


def a_tensor_parallel_layer_and_its_gradients():
    tensors = [whole(*shape).requires_grad_() for shape in [(4, 8), (8, 16), (16, 8)]]
    sharded = list(map(spread, tensors, [WHOLE, Shard(1), Shard(0)]))
    expected = torch.autograd.grad(((tensors[0] @ tensors[1]).relu() @ tensors[2]).sum(), tensors)

    def layer(x, up, down):
        return ops.matmul(ops.matmul(x, up).relu(), down)

    for run in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        grads = torch.autograd.grad(run(*sharded).full_tensor().sum(), sharded)
        assert_close([each.full_tensor() for each in grads], list(expected))


def head_parallel_decode():
    q, k, lengths = whole(2, 1, 12, 64), whole(2, 9, 6, 64), integers([9, 4])

    def decode(k, cache_is, expected, **options):
        arguments = [(q, Shard(2)), (k, cache_is), (k / 2, cache_is), (lengths, WHOLE)]
        check(ops.decode_attention, arguments, expected, return_lse=True, **options)

    decode(k[:, :, :1], WHOLE, [Shard(2), Shard(1)])
    # Halves of twelve heads do not read halves of three.
    decode(k[:, :, :3], Shard(2), [WHOLE, WHOLE], moves=True)


def expert_parallel_layer():
    x, scores = whole(7, 16), torch.randn(7, 5, device=DEVICE)
    tensors = x, scores, whole(5, 16, 16) / 8, whole(5, 16, 16) / 8, whole(5, 16, 16) / 8

    arguments = [(each, Shard(0)) for each in tensors]  # the tokens move, and the weights stay
    check(ops.moe, arguments, [Partial()], moves=True, top_k=2, renormalize=False)


if __name__ == "__main__":
    DEVICE, *address = sys.argv[1:]
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(
        backend, *address, rank=rank, world_size=ranks, timeout=timedelta(seconds=120)
    )
    MESH = init_device_mesh(DEVICE, (ranks,))
    torch.manual_seed(0)
    every_cut_of_every_op()
    a_tensor_parallel_layer_and_its_gradients()
    head_parallel_decode()
    expert_parallel_layer()
    dist.destroy_process_group()
