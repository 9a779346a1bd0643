import numpy as np
import pytest
import torch
from ptx_kernels import RELAY, SCALE, load_relay, load_scale

import warpwright as ww
from warpwright import _runtime

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu("sm_90a"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [0, 1, 129])
def test_tensors_scalars_and_sizes_reach_the_entry(device, length):
    padded = torch.arange(length + 4, dtype=torch.float32, device=device)
    load_scale()(padded[:length], -1.5)
    assert padded.tolist() == [i * -1.5 if i < length else i for i in range(length + 4)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize("rows", [1, 13])
def test_a_tensor_map_follows_its_view_and_fills_past_the_edges(device, dtype, rows):
    storage = torch.randint(1, 100, (rows, 48), device=device).to(getattr(torch, dtype))
    source = storage[:, :11]
    target = storage.new_full((16, 16), 101)
    ranks = torch.zeros(2, dtype=torch.int32, device=device)
    load_relay(dtype, width=16, row_bytes=16 * storage.itemsize)(source, target, ranks)
    assert torch.equal(target, torch.nn.functional.pad(source, (0, 5, 0, 16 - rows)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_tensor_map_swizzles_as_asked(device, swizzle):
    width = swizzle // 4
    source = torch.arange(8 * width, dtype=torch.int32, device=device).view(8, width)
    target, ranks = torch.full_like(source, -1), source.new_zeros(1)
    load_relay("int32", width=width, row_bytes=swizzle, swizzle=swizzle)(source, target, ranks)
    at = np.arange(8 * width) * 4
    assert target.flatten().tolist() == list((at ^ (at >> 7) % (swizzle // 16) << 4) // 4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cluster", [1, 2, 8, 16])
def test_ctas_are_launched_in_clusters(device, cluster):
    source = torch.randn(8 * 32, 64, device=device).half()
    target = torch.full_like(source, torch.nan)
    ranks = torch.full((32,), -1, dtype=torch.int32, device=device)
    load_relay(cluster=cluster)(source, target, ranks)
    assert ranks.tolist() == [cta % cluster for cta in range(32)]
    assert torch.equal(target, source)


def test_an_argument_can_be_a_null_pointer_or_a_formula():
    scale = load_scale(arguments=[None, "factor", "-max(n, sm_count) // 7 % 1000"], grid=(2, "n"))
    launch = _runtime.bind(scale._artifact, [np.zeros(5, np.float32), 0.0], sm_count=132)
    assert (launch.arguments, launch.grid) == ([0, 0, -132 // 7 % 1000], [2, 5, 1])


def test_by_default_the_entry_takes_the_parameters_in_order():
    scale = ww.load_ptx(SCALE, {"x": "float32[n]", "factor": torch.float32, "n": np.int64})
    x = np.zeros(5, np.float32)
    assert _runtime.bind(scale._artifact, [x, 0.0, 5], 1).arguments == [x.ctypes.data, 0, 5]
    with pytest.raises(ww.ArgumentError, match="n is 6, but needs to equal n = 5 from x"):
        _runtime.bind(scale._artifact, [x, 0.0, 6], 1)


def test_only_outputs_need_to_be_writable():
    x = np.zeros(4, np.float32)
    x.flags.writeable = False
    assert _runtime.bind(load_scale(outputs=[])._artifact, [x, 1.0], 1).grid == [1, 1, 1]
    with pytest.raises(ww.ArgumentError, match="scale: x is read-only"):
        _runtime.bind(load_scale()._artifact, [x, 1.0], 1)


def test_an_entry_is_chosen_by_name_and_comments_hide_nothing():
    ptx = SCALE + "// .entry ghost() {}\n.entry other() .reqntid 32, 2 { ret; }"
    assert load_scale(ptx, entry="scale").name == "scale"
    assert ww.load_ptx(ptx, {}, entry="other")._artifact.block == [32, 2, 1]
    with pytest.raises(ww.ArgumentError, match=r"one of scale, other$"):
        load_scale(ptx)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"ptx": "hello"}, "no .target"),
        ({"ptx": RELAY}, "got 3 arguments, but relay takes 4"),
        ({"ptx": SCALE.replace(".reqntid 128", "")}, "block is needed"),
        ({"block": 64}, "block is 64, but the PTX requires"),
        ({"arguments": ["factor", "x", "n"]}, "factor has 4 bytes, but x takes 8"),
        ({"arguments": ["x", "n", "n"]}, "'n' is an integer, but factor takes none"),
        ({"arguments": [ww.TensorMap("x", [4]), "factor", "n"]}, "has 128 bytes"),
        ({"outputs": ["y"]}, "no tensor parameter is named 'y'"),
        ({"grid": "n / 128"}, "cannot work out 'n / 128'"),
        ({"grid": "n +"}, "cannot read 'n \\+'"),
        ({"grid": "m"}, "no parameter, dimension or stride is exactly m"),
        ({"grid": (1, 1, 1, 1)}, "grid has 4 extents"),
        ({"cluster": "n"}, "cluster is 'n', but needs positive integers"),
        ({"ptx": SCALE.encode()}, "needs to be text"),
        ({"shared_bytes": "4 * n"}, "needs to be an integer"),
        ({"alignment": 12}, "not a power of two"),
    ],
)
def test_a_description_that_does_not_fit_the_ptx_is_refused(change, complaint):
    with pytest.raises(ww.ArgumentError, match=f"^load_ptx: .*{complaint}"):
        load_scale(**change)


def test_a_box_that_tma_cannot_move_is_refused():
    with pytest.raises(ww.ArgumentError, match="128 bytes, wider than its swizzle of 64"):
        load_relay(swizzle=64)
    with pytest.raises(ww.ArgumentError, match="swizzle is '128B', but needs to be a number"):
        load_relay(swizzle="128B")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_ptx_may_start_with_a_byte_order_mark(device, newline):
    text = "\ufeff" + SCALE.lstrip().replace("\n", newline)
    parameters = {"x": "float32[n]", "factor": "float32"}
    scale = ww.load_ptx(text, parameters, arguments=["x", "factor", "n"], grid=1)
    x = torch.ones(3, device=device)
    scale(x, 2.0)
    assert x.tolist() == [2, 2, 2]
    assert scale.ptx.isascii()  # as ptxas and the driver demand


def test_ptx_that_the_simulator_cannot_read_still_loads():
    assert load_scale(SCALE + ".global .u64 table[1] = {generic(scale)};").name == "scale"


TWO_MAPS = """.version 8.0 .target sm_90a .address_size 64
.entry both(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128]) .reqntid 1 {
  .reg .b64 %from, %to, %generic; .reg .b32 %zero;
  mov.b64 %from, from; mov.b64 %to, to; cvta.param.u64 %generic, %to;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
    [%zero], [%from, {%zero, %zero}], [%zero];
  cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%generic, {%zero, %zero}], [%zero];
}"""


def test_only_a_map_that_the_ptx_stores_through_needs_rows_of_whole_16_bytes():
    parameters = {"x": "float32[8:32, n]", "y": "float32[8:32, m]"}
    maps = [ww.TensorMap(name, (8, 32)) for name in "xy"]
    artifact = ww.load_ptx(TWO_MAPS, parameters, arguments=maps)._artifact
    x, y = np.zeros((2, 8, 32), "float32")
    assert _runtime.bind(artifact, [x[:, :30], y[:, :28]], 1).grid == [1, 1, 1]
    with pytest.raises(ww.ArgumentError, match="y has rows of 30 elements"):
        _runtime.bind(artifact, [x[:, :28], y[:, :30]], 1)
