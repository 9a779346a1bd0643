"""One rank of test_dtensor.py. `torchrun --nproc-per-node 2 sharded_ops.py cuda` runs it too."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

from warpwright import ops

WHOLE = Replicate()


def whole(*shape, dtype=torch.float16):
    return torch.randint(-2, 3, shape).to(DEVICE, dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def spread(tensor, placement):
    return distribute_tensor(tensor, MESH, [placement], src_data_rank=None)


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


def tensor_parallel_products():
    a, b = whole(3, 5, 24), whole(24, 17)
    check(ops.matmul, [(a, WHOLE), (b, Shard(1))], [Shard(2)])
    check(ops.matmul, [(a, Shard(2)), (b, Shard(0))], [Partial()])
    check(ops.matmul, [(a, Shard(1)), (b, WHOLE)], [Shard(1)])
    check(ops.matmul, [(a, Shard(0)), (b[None], WHOLE)], [Shard(0)])
    check(ops.matmul, [(a[0, 0], WHOLE), (b, Shard(1))], [Shard(0)])


def a_tensor_parallel_layer_and_its_gradients():
    tensors = [whole(*shape).requires_grad_() for shape in [(4, 8), (8, 16), (16, 8)]]
    x, up, down = sharded = list(map(spread, tensors, [WHOLE, Shard(1), Shard(0)]))
    ops.matmul(ops.matmul(x, up).relu(), down).full_tensor().sum().backward()
    ((tensors[0] @ tensors[1]).relu() @ tensors[2]).sum().backward()
    assert_close([x.grad.full_tensor() for x in sharded], [x.grad for x in tensors])


def head_parallel_attention():
    q, k, starts = whole(2, 7, 4, 64), whole(2, 7, 2, 64), integers([0, 3, 7])
    for placement, lse in [(Shard(2), Shard(1)), (Shard(0), Shard(0))]:
        arguments = [(x, placement) for x in (q, k, k / 2)]
        check(ops.attention, arguments, [placement, lse], causal=True, return_lse=True)

    def packed(q, k, starts):
        return ops.attention(q, k, k, query_starts=starts)

    check(packed, [(q[0], Shard(1)), (k[0], Shard(1)), (starts, WHOLE)], [Shard(1)])


def head_parallel_decode():
    q, k, lengths = whole(2, 1, 12, 64), whole(2, 9, 6, 64), integers([9, 4])
    heads, sequences = [Shard(2), Shard(1)], [Shard(0), Shard(0)]

    def decode(k, q_is, cache_is, tables, expected, **options):
        arguments = [(q, q_is), (k, cache_is), (k / 2, cache_is), *tables]
        check(ops.decode_attention, arguments, expected, return_lse=True, **options)

    decode(k, Shard(2), Shard(2), [(lengths, WHOLE)], heads)
    decode(k[:, :, :1], Shard(2), WHOLE, [], heads)
    decode(k, Shard(0), WHOLE, [(lengths, Shard(0)), (integers([[1], [0]]), Shard(0))], sequences)
    # Halves of twelve heads do not read halves of three.
    decode(k[:, :, :3], Shard(2), Shard(2), [], [WHOLE, WHOLE], moves=True)


def expert_parallel_layer():
    x, scores = whole(7, 16), torch.randn(7, 5, device=DEVICE)
    tensors = x, scores, whole(5, 16, 16) / 8, whole(5, 16, 16) / 8, whole(5, 16, 16) / 8

    def layer(placements, expected, **options):
        check(ops.moe, list(zip(tensors, placements, strict=True)), [expected], top_k=2, **options)

    layer([WHOLE, WHOLE, Shard(0), Shard(0), Shard(0)], Partial())
    layer([Shard(0)] * 5, Partial(), moves=True, renormalize=False)
    layer([WHOLE, WHOLE, Shard(1), Shard(1), Shard(2)], Partial())
    layer([Shard(0), Shard(0), WHOLE, WHOLE, WHOLE], Shard(0))


def tensor_parallel_groups():
    a, b, ends = whole(9, 16), whole(2, 16, 16), (integers([4, 9]), WHOLE)
    check(ops.grouped_matmul, [(a, WHOLE), (b, Shard(2)), ends], [Shard(1)])
    check(ops.grouped_matmul, [(a, Shard(1)), (b, Shard(1)), ends], [Partial()])


def tensor_parallel_fp8():
    a, b = (whole(*shape, dtype=torch.float8_e4m3fn) for shape in [(4, 32), (32, 32)])
    rows, columns = whole(4, 1).float(), whole(1, 32).float()
    for placements, expected in [
        ([Shard(0), WHOLE, Shard(0), WHOLE], Shard(0)),
        ([WHOLE, Shard(1), WHOLE, Shard(1)], Shard(1)),
        ([Shard(1), Shard(0), WHOLE, WHOLE], Partial()),
    ]:
        arguments = list(zip([a, b, rows, columns], placements, strict=True))
        check(ops.scaled_matmul, arguments, [expected], format="fp8_row")


if __name__ == "__main__":
    DEVICE, *address = sys.argv[1:]
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(
        backend, *address, rank=rank, world_size=ranks, timeout=timedelta(seconds=120)
    )
    MESH = init_device_mesh(DEVICE, (ranks,))
    torch.manual_seed(0)
    tensor_parallel_products()
    a_tensor_parallel_layer_and_its_gradients()
    head_parallel_attention()
    head_parallel_decode()
    expert_parallel_layer()
    tensor_parallel_groups()
    tensor_parallel_fp8()
    dist.destroy_process_group()
