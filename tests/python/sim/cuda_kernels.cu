// Kernels for test_cuda_kernels.py, each with a feature of CUDA C++ that our compiler never emits.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void

// ---- Calls

__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__device__ int odd_depth(int n, int* sum);
__device__ __noinline__ int even_depth(int n, int* sum) {
  int own[3] = {n, 2 * n, 3 * n};
  const int depth = n == 0 ? 0 : 1 + odd_depth(n - 1, own + n % 3);
  *sum += own[0] + own[1] + own[2];
  return depth;
}
__device__ __noinline__ int odd_depth(int n, int* sum) {
  return n == 0 ? 0 : 1 + even_depth(n - 1, sum);
}

KERNEL recurse(int* x) {
  const int n = x[threadIdx.x];
  int sum = 0;
  x[threadIdx.x] = fibonacci(n % 9);
  x[32 + threadIdx.x] = even_depth(n, &sum);
  x[64 + threadIdx.x] = sum;
}

struct Mixed {
  char tag;
  double weight;
  short pair[2];
};
__device__ __noinline__ Mixed swapped(Mixed m) {
  return {m.tag, -m.weight, {m.pair[1], m.pair[0]}};
}

KERNEL pass_structs(int* x) {
  const int t = threadIdx.x;
  const Mixed m = swapped({static_cast<char>(-t), t * 0.5, {static_cast<short>(t), 7}});
  x[t] = m.tag + static_cast<int>(m.weight * 20) + 100 * m.pair[0] + 1000 * m.pair[1];
}

__device__ int twice(int v) { return 2 * v; }
__device__ int negated(int v) { return -v; }
__device__ int sampled(int v) { return tex1Dfetch<int>(v, 0); }
__device__ int (*operations[3])(int) = {twice, negated, sampled};

KERNEL call_pointers(int* x) { x[threadIdx.x] = operations[x[threadIdx.x]](threadIdx.x); }

struct Shape {
  __device__ virtual int area() const = 0;
  __device__ virtual ~Shape() {}
};
struct Square : Shape {
  int side;
  __device__ explicit Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Point : Shape {
  __device__ int area() const override { return -1; }
};

KERNEL call_virtual(int* x) {
  Shape* shape = threadIdx.x % 2 ? static_cast<Shape*>(new Square(threadIdx.x)) : new Point;
  x[threadIdx.x] = shape->area();
  delete shape;
}

__device__ __noinline__ int from_neighbour(int v) { return __shfl_xor_sync(~0U, v, 1); }

KERNEL meet_in_a_call(int* x) {
  if (threadIdx.x % 2)
    x[threadIdx.x] = from_neighbour(threadIdx.x) + 100;
  else
    x[threadIdx.x] = from_neighbour(-threadIdx.x) * 3;
}

// ---- Memory

__constant__ int gains[4];
__constant__ int offsets[2] = {10, 20};
__device__ int launches;

KERNEL use_variables(int* x) {
  x[threadIdx.x] = gains[x[threadIdx.x]] + offsets[threadIdx.x % 2];
  if (threadIdx.x == 0) ++launches;
}

struct Job {
  char sign;
  int* out;
  struct {
    short shift;
    float scale;
  } inner;
  long long count;
};

KERNEL take_struct(Job job) {
  if (threadIdx.x < job.count)
    job.out[threadIdx.x] = job.sign * (threadIdx.x * job.inner.scale + job.inner.shift);
}

KERNEL follow_table(int** rows, int column) { rows[threadIdx.x][column] = threadIdx.x + 1; }

// ---- Order

KERNEL rotate_grid(int* x) {
  x[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  x[gridDim.x + blockIdx.x] = x[(blockIdx.x + 1) % gridDim.x];
}

KERNEL sum_two_warps(int* x) {
  namespace cg = cooperative_groups;
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  x[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<int>());
}

__device__ unsigned finished;

KERNEL last_sums(int* x, int releases, int acquires) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    x[blockIdx.x] = blockIdx.x + 1;
    if (releases) __threadfence();
    is_last = atomicAdd(&finished, 1) == gridDim.x - 1;
    if (acquires) __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  if (threadIdx.x < gridDim.x) atomicAdd(&x[gridDim.x], x[threadIdx.x]);
  if (threadIdx.x == 0) finished = 0;
}

// `barrier` is 2 for the CTA's, 1 for the warp's and 0 for none.
KERNEL volatile_scan(int* x, int barrier) {
  __shared__ volatile int sums[64];
  sums[threadIdx.x] = x[threadIdx.x];
  for (int step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    const int before = threadIdx.x >= step ? sums[threadIdx.x - step] : 0;
    if (barrier == 2) __syncthreads();
    if (barrier == 1) __syncwarp();
    sums[threadIdx.x] += before;
  }
  x[threadIdx.x] = sums[threadIdx.x];
}

KERNEL volatile_flag(int* x) {
  __shared__ volatile int ready, message;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    message = 42;
    __threadfence_block();
    ready = 1;
  } else if (threadIdx.x == 32) {
    while (ready == 0) __nanosleep(20);
    x[0] = message;
  }
}

KERNEL volatile_lock(int* x) {
  __shared__ int lock;
  __shared__ volatile int count;
  if (threadIdx.x == 0) lock = count = 0;
  __syncthreads();
  if (threadIdx.x % 32 == 0) {
    while (atomicCAS(&lock, 0, 1) != 0) continue;
    count = count + 1;
    __threadfence_block();
    atomicExch(&lock, 0);
  }
  __syncthreads();
  if (threadIdx.x == 0) x[0] = 21 * count;
}

// ---- wmma

using namespace nvcuda::wmma;

template <class Layout>
constexpr bool kByRows = false;
template <>
constexpr bool kByRows<row_major> = true;

// Every matrix has rows or columns of 256 elements.
template <int M, int N, int K, class Element, class Sum, class LayoutA, class LayoutB, class Stored>
__device__ void product(const Stored* a, const Stored* b, Sum* d) {
  fragment<matrix_a, M, N, K, Element, LayoutA> left;
  fragment<matrix_b, M, N, K, Element, LayoutB> right;
  fragment<accumulator, M, N, K, Sum> total;
  load_matrix_sync(left, a, 256);
  load_matrix_sync(right, b, 256);
  load_matrix_sync(total, d, 256, mem_row_major);
  mma_sync(total, left, right, total);
  __syncwarp();
  store_matrix_sync(d + 32 * 256, total, 256, kByRows<LayoutA> ? mem_row_major : mem_col_major);
}

#define PRODUCT(name, Stored, M, N, K, Element, Sum, A, B) \
  KERNEL name(const Stored* a, const Stored* b, Sum* d) {  \
    product<M, N, K, Element, Sum, A, B>(a, b, d);         \
  }

PRODUCT(wmma_f16, half, 16, 16, 16, half, float, row_major, col_major)
PRODUCT(wmma_f16_wide, half, 8, 32, 16, half, half, col_major, row_major)
PRODUCT(wmma_bf16, __nv_bfloat16, 32, 8, 16, __nv_bfloat16, float, col_major, col_major)
PRODUCT(wmma_tf32, float, 16, 16, 8, precision::tf32, float, row_major, row_major)
PRODUCT(wmma_s8, signed char, 16, 16, 16, signed char, int, col_major, row_major)
PRODUCT(wmma_f64, double, 8, 8, 4, double, double, row_major, col_major)
