import pytest
from ptx_kernels import SCALE, load_scale

import warpwright as ww

# Forty loads that must all be kept until the first store, in a budget of 24 registers.
CROWDED = "\n".join(
    [
        ".version 8.0\n.target sm_90a\n.address_size 64",
        ".visible .entry crowded(.param .u64 x) .maxnreg 24 {",
        ".reg .b32 %r<40>; .reg .b64 %x; ld.param.u64 %x, [x];",
        *(f"ld.volatile.global.u32 %r{i}, [%x];" for i in range(40)),
        *(f"st.volatile.global.u32 [%x], %r{i};" for i in range(40)),
        "ret; }",
    ]
)


def test_a_kernel_has_machine_code_as_bytes_and_as_text():
    scale = load_scale()
    assert scale.cubin.startswith(b"\x7fELF")
    assert "FMUL" in scale.sass
    assert scale.cubin == load_scale().cubin


def test_resources_count_static_and_dynamic_shared_memory():
    with_static = SCALE.replace(
        "  ret;", "  .shared .align 4 .b8 own[256]; st.volatile.shared.f32 [own], %value; ret;"
    )
    resources = load_scale(with_static, shared_bytes=1000).resources
    assert (resources.shared_bytes, resources.spill_bytes, resources.notices) == (1256, 0, ())


def test_resources_count_registers_and_spills():
    resources = ww.load_ptx(CROWDED, {"x": "int32[1]"}, block=1).resources
    assert resources.registers == 24
    assert resources.spill_bytes >= 2 * 4 * (40 - 24)


def test_an_ignored_setmaxnreg_is_a_notice():
    ptx = CROWDED.replace(".maxnreg 24 {", "{ setmaxnreg.dec.sync.aligned.u32 40;")
    [notice] = ww.load_ptx(ptx, {"x": "int32[1]"}, block=128).resources.notices
    assert "C7508" in notice


def test_what_ptxas_refuses_raises_with_its_words():
    with pytest.raises(ww.ToolError, match=r"line \d+.*mull"):
        _ = load_scale(SCALE.replace("mul.f32", "mull.f32")).cubin


def test_a_missing_ptxas_says_how_to_get_one(monkeypatch):
    scale = load_scale()
    monkeypatch.setattr("warpwright._base.toolkit._folders", lambda *names: [])
    monkeypatch.delenv("WARPWRIGHT_PTXAS", raising=False)
    with pytest.raises(ww.ToolError, match="pip install nvidia-cuda-nvcc"):
        _ = scale.cubin


def test_the_environment_chooses_the_ptxas(monkeypatch, tmp_path):
    chosen = tmp_path / "my ptxas"
    monkeypatch.setenv("WARPWRIGHT_PTXAS", str(chosen))
    with pytest.raises(ww.ToolError, match="which is not a program"):
        _ = load_scale().cubin
    chosen.write_text("#!/bin/sh\necho out of order >&2; exit 3\n")
    chosen.chmod(0o755)
    with pytest.raises(ww.ToolError, match="status 3:\nout of order"):
        _ = load_scale().cubin
