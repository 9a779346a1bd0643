"""Barriers, cluster addresses and register budgets."""

from calibration.case import Case, words

ARRIVE = "mbarrier.arrive.shared.b64 _, [%smem]{};"
EXPECT = "mbarrier.expect_tx.relaxed.cta.shared.b64 [%smem], {};"
COMPLETE = "mbarrier.complete_tx.relaxed.cta.shared.b64 [%smem], {};"


def transitions(name, count, *steps):
    """After each step, one thread notes which parities pass."""
    probe = """
        mbarrier.test_wait.parity.shared.b64 %p0, [%smem], {parity};
        @!%p0 mbarrier.test_wait.parity.shared.b64 %p0, [%smem], {parity};
        selp.b32 %r0, 1, 0, %p0; st.global.b32 [%out + {at}], %r0;"""
    body = f"mbarrier.init.shared.b64 [%smem], {count};"
    for i, step in enumerate(["", *steps]):
        body += step + "".join(probe.format(parity=p, at=8 * i + 4 * p) for p in (0, 1))
    return Case(f"mbarrier, {name}", body, lambda: {"out": words(32)}, {"threads": 1})


def each_thread_writes(name, body, threads=32, ctas=1, **options):
    """Its %r0."""
    body += f"""mad.lo.u32 %r1, %cta, {threads}, %t;
        GLOBAL(%d0, %out, %r1, 4); st.global.b32 [%d0], %r0;"""
    options |= {"threads": threads, "grid": ctas}
    return Case(name, body, lambda: {"out": words(ctas, threads)}, options)


def cases():
    arrive = ARRIVE.format("")
    yield transitions("phases", 2, arrive, arrive, arrive, arrive, ARRIVE.format(", 2"))
    yield transitions(
        "bytes hold a phase open",
        1,
        EXPECT.format(48),
        arrive,
        COMPLETE.format(32),
        COMPLETE.format(16),
    )
    yield transitions(
        "early bytes",
        1,
        COMPLETE.format(64),
        "mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 64;",
    )
    yield transitions(
        "dropping out", 3, "mbarrier.arrive_drop.shared.b64 _, [%smem];", *[arrive] * 5
    )
    yield transitions(
        "pending count and state",
        5,
        """mbarrier.arrive.noComplete.shared.b64 %d1, [%smem], 2;
        mbarrier.pending_count.b64 %r1, %d1; st.global.b32 [%out + 120], %r1;""",
        ARRIVE.format(", 3"),
        """mbarrier.test_wait.shared.b64 %p1, [%smem], %d1; selp.b32 %r1, 7, 0, %p1;
        st.global.b32 [%out + 124], %r1;""",
    )
    yield each_thread_writes(
        "mbarrier, remote arrivals",
        """@%first mbarrier.init.shared.b64 [%smem], 32; CLUSTER_SYNC();
        xor.b32 %r2, %rank, 1; mapa.shared::cluster.u32 %r3, %smem, %r2;
        mad.lo.u32 %r4, %t, 4, %r3; mad.lo.u32 %r5, %cta, 100, %t;
        st.shared::cluster.b32 [%r4 + 8], %r5;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r3];
        WAIT_CLUSTER(%smem, 0); SHARED(%r4, %t, 4); ld.shared.b32 %r0, [%r4 + 8];
        CLUSTER_SYNC();""",
        ctas=4,
        cluster=2,
    )
    yield each_thread_writes(
        "mbarrier, arrivals of cp.async",
        """@%first mbarrier.init.shared.b64 [%smem], 32; bar.sync 0;
        SHARED(%r2, %t, 4); cp.async.ca.shared.global [%r2 + 8], [%out], 4, 0;
        cp.async.mbarrier.arrive.shared.b64 [%smem]; mbarrier.arrive.shared.b64 _, [%smem];
        WAIT(%smem, 0); ld.shared.b32 %r0, [%smem + 8]; add.u32 %r0, %r0, %t;""",
    )

    yield each_thread_writes("a CTA's own shared address", "mov.b32 %r0, %smem;", ctas=8, cluster=8)
    yield each_thread_writes(
        "a peer's shared address",
        "and.b32 %r2, %t, 3; mapa.shared::cluster.u32 %r0, %smem, %r2;",
        ctas=4,
        cluster=4,
    )
    yield each_thread_writes(
        "a generic address and back",
        """cvt.u64.u32 %d1, %smem; cvta.shared.u64 %d1, %d1;
        and.b32 %r2, %t, 1; mapa.u64 %d1, %d1, %r2;
        getctarank.u64 %r3, %d1; isspacep.shared %p0, %d1; @%p0 add.u32 %r3, %r3, 16;
        cvta.to.shared::cluster.u64 %d1, %d1; cvt.u32.u64 %r0, %d1; add.u32 %r0, %r0, %r3;""",
        ctas=2,
        cluster=2,
    )
    yield each_thread_writes(
        "bar.red",
        """setp.lt.u32 %p0, %t, 37; bar.red.popc.u32 %r0, 1, %p0;
        bar.red.and.pred %p1, 2, 96, %p0; @%p1 add.u32 %r0, %r0, 1000;
        bar.red.or.pred %p1, 3, !%p0; @%p1 add.u32 %r0, %r0, 2000;""",
        threads=96,
    )
    yield each_thread_writes(
        "the cluster barrier ignores warps that have exited",
        "setp.eq.u32 %p0, %warp, 1; @%p0 exit; CLUSTER_SYNC(); add.u32 %r0, %rank, 1;",
        threads=64,
        ctas=2,
        cluster=2,
    )
    yield each_thread_writes(
        "a CTA-wide barrier ignores warps that have exited",
        "setp.eq.u32 %p0, %warp, 1; @%p0 exit; bar.sync 0; add.u32 %r0, %t, 1;",
        threads=96,
    )
    yield each_thread_writes(
        "setmaxnreg, 40 + 232 + 232",
        """setp.lt.u32 %p0, %warp, 4; @%p0 bra give;
        setmaxnreg.inc.sync.aligned.u32 232; mov.b32 %r0, 232; bra done;
        give: setmaxnreg.dec.sync.aligned.u32 40; mov.b32 %r0, 40;
        done:""",
        threads=384,
        directives=".minnctapersm 1",
    )
