"""Small Triton and Gluon kernels, some with a mistake that an argument turns on."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper


@triton.jit
def scale(x, y, stride, factor, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i * stride, mask=i < n) * factor, mask=i < n)


@triton.jit
def increment(x, BLOCK: tl.constexpr, STEP: tl.constexpr):
    """Programs overlap unless STEP is at least BLOCK."""
    tl.static_assert(BLOCK <= 128)
    i = tl.program_id(0) * STEP + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i) + 1)


@triton.jit
def normalize(x, BLOCK: tl.constexpr):
    """In place. With fewer elements than threads, several threads load each."""
    row = tl.load(x + tl.arange(0, BLOCK))
    tl.store(x + tl.arange(0, BLOCK), row - tl.log(tl.sum(row * row)))


@triton.jit
def take_ticket(counter, out):
    """Every thread uses the value that one of them overwrites."""
    ticket = tl.load(counter)
    tl.store(counter, ticket + 1)
    tl.store(out + tl.arange(0, 128), ticket)


@triton.jit
def copy_tile(source, out):
    tile = source.load([tl.program_id(0) * 16, 0])
    own = tl.make_tensor_descriptor(out, [32, 16], [16, 1], [16, 16])
    own.store([tl.program_id(0) * 16, 0], tile)


@triton.jit
def sum_rows(table, pair):
    out, bias = pair
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + tl.arange(0, 32))) + bias)


@triton.jit(debug=True)
def report(x):
    value = tl.load(x)
    tl.device_print("value", value)
    tl.device_assert(value < 10, "the value is too large")


@triton.jit
def add_after_wait(x, weight, y, X_FIRST: tl.constexpr):
    total = tl.load(x if X_FIRST else weight, volatile=True)
    tl.extra.cuda.gdc_wait()
    tl.store(y, total + tl.load(weight if X_FIRST else x))


@gluon.jit
def through_shared(source, out, WAIT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float32, [128], source.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], hopper.mbarrier.MBarrierLayout())
    hopper.mbarrier.init(landed, count=1)
    hopper.mbarrier.expect(landed, 512)
    hopper.tma.async_copy_global_to_shared(source, [0], landed, tile)
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    if WAIT:
        hopper.mbarrier.wait(landed, 0)
    gl.store(out + gl.arange(0, 128, layout), tile.load(layout))
    hopper.mbarrier.wait(landed, 0)
