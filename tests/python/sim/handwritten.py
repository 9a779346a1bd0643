"""Small kernels written in PTX, with the boilerplate supplied."""

import re
import textwrap

import warpwright as ww

SHARED_BYTES = 65536

_TEMPLATE = """\
.version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
{module}
.visible .entry test({parameters}) .reqntid {threads} {directives}
{{
.reg .pred %p<16>, %first, %leader;
.reg .b16 %h<16>;
.reg .b32 %r<160>, %t, %lane, %warp, %cta, %rank, %smem;
.reg .b64 %d<16>{pointers};
{loads}
mov.u32 %t, %tid.x;
and.b32 %lane, %t, 31;
shr.u32 %warp, %t, 5;
mov.u32 %cta, %ctaid.x;
mov.u32 %rank, %cluster_ctarank;
mov.u32 %smem, dynamic;
setp.eq.u32 %first, %t, 0;
setp.eq.u32 %leader, %lane, 0;
{body}
ret;
}}
"""

# Shorthands, each a statement. Their arguments are split at commas.
_MACROS = {
    "WAIT": "{{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [{0}], {1};"
    " @!done bra again; }}",
    "WAIT_CLUSTER": "{{ .reg .pred done; again:"
    " mbarrier.try_wait.parity.acquire.cluster.shared.b64 done, [{0}], {1}; @!done bra again; }}",
    "CLUSTER_SYNC": "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
    # GLOBAL(result, base, index, stride) and SHARED(result, index, stride) work out addresses.
    "GLOBAL": "mad.wide.u32 {0}, {2}, {3}, {1};",
    "SHARED": "mad.lo.u32 {0}, {1}, {2}, %smem;",
}


def source(body, tensors, *, maps=(), threads=32, target="sm_90a", directives="", module=""):
    """The body finds each tensor's address in %name, and the maps' in %map0 and so on.

    It has %t, %lane, %warp, %cta, %rank and %smem; the predicates %first (thread 0) and %leader
    (lane 0); and scratch registers %p, %h, %r and %d of 1, 16, 32 and 64 bits.
    """
    map_names = [f"map{i}" for i in range(len(maps))]
    parameters = [f".param .u64 {name}" for name in tensors]
    parameters += [f".param .align 64 .b8 {name}[128]" for name in map_names]
    loads = [f"ld.param.u64 %{name}, [{name}];" for name in tensors]
    loads += [f"mov.b64 %{name}, {name}; cvta.param.u64 %{name}, %{name};" for name in map_names]
    expanded = re.sub(
        rf"\b({'|'.join(_MACROS)})\((.*?)\);",
        lambda call: _MACROS[call[1]].format(*call[2].split(",")),
        textwrap.dedent(body),
    )
    return _TEMPLATE.format(
        target=target,
        module=module,
        parameters=", ".join(parameters),
        threads=threads,
        directives=directives,
        pointers="".join(f", %{name}" for name in [*tensors, *map_names]),
        loads="\n".join(loads),
        body=expanded,
    )


def kernel(body, tensors, *, maps=(), grid=1, cluster=1, outputs=None, entry=None, **options):
    return ww.load_ptx(
        source(body, tensors, maps=maps, **options),
        tensors,
        arguments=[*tensors, *maps],
        outputs=outputs,
        grid=grid,
        cluster=cluster,
        shared_bytes=SHARED_BYTES,
        entry=entry,
    )


def registers(first, count):
    """Such as {%r8, %r9}."""
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"
