"""Small kernels in PTX, which exercise the runtime with no help from the compiler."""

import warpwright as ww

SCALE = """
.version 8.0
.target sm_80
.address_size 64

// x[i] *= factor
.visible .entry scale(.param .u64 x, .param .f32 factor, .param .u64 n)
.reqntid 128
{
  .reg .pred %past;
  .reg .b32 %cta, %thread;
  .reg .b64 %i, %offset, %n, %at;
  .reg .f32 %factor, %value;

  mov.u32 %cta, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mul.wide.u32 %i, %cta, 128;
  cvt.u64.u32 %offset, %thread;
  add.u64 %i, %i, %offset;
  ld.param.u64 %n, [n];
  setp.ge.u64 %past, %i, %n;
  @%past ret;

  ld.param.u64 %at, [x];
  ld.param.f32 %factor, [factor];
  cvta.to.global.u64 %at, %at;
  mad.lo.u64 %at, %i, 4, %at;
  ld.global.f32 %value, [%at];
  mul.f32 %value, %value, %factor;
  st.global.f32 [%at], %value;
  ret;
}
"""

RELAY = """
.version 8.0
.target sm_90a
.address_size 64

.extern .shared .align 1024 .b8 pool[];

// Each CTA moves 8 rows through the end of its shared memory, and notes its rank in the cluster.
.visible .entry relay(
  .param .align 64 .b8 source[128],
  .param .align 64 .b8 target[128],
  .param .u64 ranks,
  .param .u32 box_bytes
)
{
  .reg .pred %landed;
  .reg .b32 %cta, %row, %zero, %barrier, %tile, %bytes, %rank;
  .reg .b64 %source, %target, %at;

  mov.u32 %cta, %ctaid.x;
  mul.lo.u32 %row, %cta, 8;
  mov.u32 %zero, 0;
  mov.u32 %barrier, pool;
  add.u32 %tile, %barrier, 199680;
  ld.param.u32 %bytes, [box_bytes];
  mov.u64 %source, source;
  mov.u64 %target, target;
  cvta.param.u64 %source, %source;
  cvta.param.u64 %target, %target;

  mbarrier.init.shared::cta.b64 [%barrier], 1;
  fence.proxy.async;
  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%barrier], %bytes;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%tile], [%source, {%zero, %row}], [%barrier];
wait:
  mbarrier.try_wait.parity.shared::cta.b64 %landed, [%barrier], 0;
  @!%landed bra wait;
  cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%target, {%zero, %row}], [%tile];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;

  ld.param.u64 %at, [ranks];
  cvta.to.global.u64 %at, %at;
  mad.wide.u32 %at, %cta, 4, %at;
  mov.u32 %rank, %cluster_ctarank;
  st.global.u32 [%at], %rank;
  ret;
}
"""


def load_scale(ptx=SCALE, **changes):
    description = {"arguments": ["x", "factor", "n"], "grid": "ceil_div(n, 128)"}
    return ww.load_ptx(ptx, {"x": "float32[n]", "factor": "float32"}, **description | changes)


def load_relay(dtype="float16", *, width=64, row_bytes=128, swizzle=0, cluster=1, **changes):
    """`swizzle` applies to the load alone, so the target shows the tile as shared memory had it."""
    description = {
        "arguments": [
            ww.TensorMap("source", (8, width), swizzle),
            ww.TensorMap("target", (8, width)),
            "ranks",
            8 * row_bytes,
        ],
        "outputs": ["target", "ranks"],
        "grid": "ctas",
        "block": 1,
        "cluster": cluster,
        "shared_bytes": 199680 + 1024,
    }
    parameters = {
        "source": f"{dtype}[M:pitch, K]",
        "target": f"{dtype}[8 * ctas, {width}]",
        "ranks": "int32[ctas]",
    }
    return ww.load_ptx(RELAY, parameters, **description | changes)
