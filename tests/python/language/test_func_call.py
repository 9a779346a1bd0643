"""T.cuda.func_call: functions in CUDA C++, with NVRTC and without."""

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base import nvrtc, toolkit

needs_nvrtc = pytest.mark.skipif(not nvrtc.find_library(), reason="needs nvidia-cuda-nvrtc")

SHIFT = r"""
// Unlike C's, this shift is defined for any count.
__device__ __forceinline__ unsigned int shift(int count, const uint32_t value) {
  unsigned int out;
  asm("{ .reg .b32 t; /* kept */\n\t"
      "shl.b32 t, %1, %2; mov.b32 %0, t; }" : "=r"(out) : "r"(value), "r"(count));
  return out;
}
"""

STORE = """
__device__ void put(float* where, float value) {
  asm volatile("st.f32 [%0], %1;" :: "l"(where), "f"(value) : "memory");
}
"""

COLLATZ = """
__device__ bool is_odd(long long n) { return n & 1; }
__device__ int steps(long long n, bool skip) {
  if (skip) return -1;
  int count = 0;
  for (; n > 1; ++count) n = is_odd(n) ? 3 * n + 1 : n / 2;
  return count;
}
"""


@pytest.fixture
def no_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "find_library", lambda: None)


def kernel_of(body, dtype):
    @T.prim_func
    def kernel(x: T.Buffer((32,), dtype)):
        T.device_entry()
        body(x, T.thread_id([32]))

    return kernel


def calling(name, source, dtype="int32"):
    @T.inline
    def body(x, lane):
        x[lane] = T.cuda.func_call(name, x[lane], source_code=source, return_type=dtype)

    return kernel_of(body, dtype)


def test_a_wrapped_asm_statement_needs_no_nvrtc(hopper, no_nvrtc):
    @T.inline
    def body(x, lane):
        x[lane] = T.cuda.func_call("shift", 2 * lane, 3, source_code=SHIFT, return_type="uint32")

    x = np.zeros(32, "uint32")
    hopper(kernel_of(body, "uint32"), x)
    assert x.tolist() == [(3 << 2 * lane) % 2**32 for lane in range(32)]


def test_pointers_arrive_as_generic_addresses(hopper, no_nvrtc):
    @T.inline
    def body(x, lane):
        scratch = T.alloc_shared((32,))
        T.cuda.func_call("put", scratch.ptr_to([lane]), lane, source_code=STORE)
        T.cuda.cta_sync()
        T.cuda.func_call("put", x.ptr_to([lane]), scratch[31 - lane], source_code=STORE)

    x = np.zeros(32, "float32")
    hopper(kernel_of(body, "float32"), x)
    assert x.tolist() == list(range(31, -1, -1))


def test_other_source_says_that_it_needs_nvrtc(no_nvrtc):
    with pytest.raises(ww.CompileError, match="pip install nvidia-cuda-nvrtc"):
        calling("twice", "__device__ int twice(int x) { return 2 * x; }")


@needs_nvrtc
def test_source_with_loops_and_helpers_can_be_called_twice(run):
    @T.inline
    def body(x, lane):
        for _ in T.unroll(2):
            x[lane] = T.cuda.func_call(
                "steps", x[lane], lane == 5, source_code=COLLATZ, return_type="int32"
            )

    def steps(n):
        return 0 if n <= 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x = np.arange(32, dtype="int32")
    compiled = run(kernel_of(body, "int32"), x)
    assert x.tolist() == [-1 if n == 5 else steps(steps(n)) for n in range(32)]
    assert not toolkit.find_tool("ptxas") or compiled.cubin


@needs_nvrtc
def test_compiled_source_reads_and_writes_each_kind_of_memory(hopper):
    source = "__device__ void add(int* to, const int* from) { *to += *from + threadIdx.x; }"

    @T.inline
    def body(x, lane):
        own, shared = T.alloc_local((1,), "int32"), T.alloc_shared((32,), "int32")
        own[0] = 100
        shared[lane] = 1000
        T.cuda.func_call("add", own.data, shared.ptr_to([lane]), source_code=source)
        shared[lane] = own[0]
        T.cuda.func_call("add", x.ptr_to([lane]), shared.ptr_to([lane]), source_code=source)

    x = np.ones(32, "int32")
    hopper(kernel_of(body, "int32"), x)
    assert x.tolist() == [1101 + 2 * lane for lane in range(32)]


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_each_width_passes_in_and_out(hopper, dtype):
    source = "template <class T> __device__ T negated(T x) { return -x; }"
    x = np.arange(-16, 16).astype(dtype)
    hopper(calling("negated", source, dtype), x)
    assert x.tolist() == list(range(16, -16, -1))


@needs_nvrtc
def test_source_may_print():
    source = r'__device__ int f(int x) { if (x == 7) printf("%d%%\n", 6 * x); return x; }'
    run = ww.compile(calling("f", source), "sm_90a").simulate(np.arange(32, dtype="int32"))
    assert run.printed == "42%\n"


@needs_nvrtc
def test_source_may_use_what_only_blackwell_has(blackwell):
    source = "__device__ float f(float x) { return __fmul2_rn({1, x}, {1, 3}).y; }"
    x = np.arange(32, dtype="float32")
    blackwell(calling("f", source, "float32"), x)
    assert x.tolist() == list(range(0, 96, 3))


@needs_nvrtc
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n__device__ int f(int x) { return y; }", r'source_code\(2\): error: identifier "y"'),
        ("__device__ int total; __device__ int f(int x) { return total += x; }", "own body"),
        ("__device__ int f(int x) { __shared__ volatile int s; s = x; return s; }", "__shared__"),
    ],
)
def test_source_that_cannot_be_spliced_says_why(source, cause):
    with pytest.raises(ww.CompileError, match=cause):
        calling("f", source)


@pytest.mark.parametrize(
    ("name", "cause"), [("shift", "takes 2 arguments, but is given 1"), ("f(); g", "name")]
)
def test_a_wrong_call_is_refused(name, cause):
    with pytest.raises(ww.CompileError, match=cause):
        calling(name, SHIFT)


def test_source_and_ptx_may_start_with_a_byte_order_mark(hopper, no_nvrtc):
    @T.inline
    def body(x, lane):
        shifted = T.cuda.func_call(
            "shift", 1, lane, source_code="\ufeff" + SHIFT, return_type="uint32"
        )
        x[lane] = T.ptx.inline("\ufeffadd.u32 %0, %1, 1;", shifted, return_type="uint32")

    x = np.zeros(32, "uint32")
    hopper(kernel_of(body, "uint32"), x)
    assert x.tolist() == [2 * lane + 1 for lane in range(32)]
