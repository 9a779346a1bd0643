// Uses the runtime rightly, and checks each answer. The first argument names a part.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(condition)                                       \
  if (!(condition)) {                                           \
    fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
    exit(3);                                                    \
  }
#define OK(call) EXPECT((int)(call) == 0)

__constant__ int step[2];
__device__ int total = 100;
__managed__ int visible;

__global__ void add(int* x, int amount) { x[threadIdx.x] += amount; }
__global__ void assign(int* x, const int* y) { x[threadIdx.x] = y[threadIdx.x]; }
__global__ void use_symbols() { visible = total += step[1]; }
__global__ void say(int n) { printf("the kernel says %d\n", n); }
__global__ void number_rows(char* rows, size_t pitch) {
  ((int*)(rows + blockIdx.x * pitch))[threadIdx.x] = blockIdx.x * 10 + threadIdx.x;
}
__global__ void rank_in_cluster(int* x) {
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(x[blockIdx.x]));
}
__global__ void __launch_bounds__(256) use_shared(int* x) {
  __shared__ int own[256];
  extern __shared__ int more[];
  own[threadIdx.x] = more[threadIdx.x] = 1;
  __syncthreads();
  x[threadIdx.x] = own[0] + more[0];
}
__global__ void load_tile(const __grid_constant__ CUtensorMap map, int* x) {
  __shared__ alignas(128) int tile[2][4];
  __shared__ uint64_t barrier;
  const unsigned bar = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile);
  asm volatile(
      "{ .reg .pred done;\n"
      "mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;\n"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;\n"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%1], [%2, {4, 1}], [%0];\n"
      "again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }" ::"r"(bar),
      "r"(to), "l"(&map)
      : "memory");
  *x = tile[1][2];
}

int* managed(int count) {
  int* x;
  OK(cudaMallocManaged(&x, count * sizeof(int)));
  for (int i = 0; i < count; ++i) x[i] = i;
  return x;
}

void memory() {
  int host[4] = {1, 2, 3, 4}, *device, *pinned, *pooled;
  OK(cudaMalloc(&device, sizeof host));
  OK(cudaMallocHost(&pinned, sizeof host));
  OK(cudaMallocAsync(&pooled, sizeof host, 0));
  OK(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice));
  OK(cudaMemset(device + 3, 0, sizeof(int)));
  add<<<1, 4>>>(device, 10);
  OK(cudaMemcpy(pooled, device, sizeof host, cudaMemcpyDefault));
  assign<<<1, 4>>>(pinned, pooled);
  OK(cudaFreeAsync(pooled, 0));
  OK(cudaDeviceSynchronize());
  EXPECT(pinned[0] == 11 && pinned[3] == 10);

  OK(cudaHostRegister(host, sizeof host, 0));
  add<<<1, 4>>>(host, 1);
  OK(cudaHostUnregister(host));
  EXPECT(host[3] == 5);

  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, device + 1));
  EXPECT(attributes.type == cudaMemoryTypeDevice);
  EXPECT(cudaMalloc(&device, size_t{1} << 50) == cudaErrorMemoryAllocation);
  EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaSuccess);
  EXPECT(!strcmp(cudaGetErrorName(cudaErrorMemoryAllocation), "cudaErrorMemoryAllocation"));
}

void pitched() {
  cudaPitchedPtr box;
  OK(cudaMalloc3D(&box, {3 * sizeof(int), 2, 2}));
  number_rows<<<4, 3>>>((char*)box.ptr, box.pitch);
  int rows[4][3], corner[2] = {};
  OK(cudaMemcpy2D(rows, 12, box.ptr, box.pitch, 12, 4, cudaMemcpyDeviceToHost));
  EXPECT(rows[3][2] == 32);
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = box;
  copy.srcPos = {4, 1, 0};
  copy.dstPtr = {corner, 4, 4, 1};
  copy.extent = {4, 1, 2};
  copy.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemcpy3D(&copy));
  EXPECT(corner[0] == 11 && corner[1] == 31);
}

void symbols() {
  int value = 7;
  OK(cudaMemcpyToSymbol(step, &value, sizeof value, sizeof value));
  for (int i = 0; i < 4; ++i) use_symbols<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, total, sizeof value));
  EXPECT(value == 128 && visible == 128);
}

void properties() {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  EXPECT(device.major == 9 && device.multiProcessorCount == 132 && device.warpSize == 32);
  EXPECT(device.sharedMemPerBlockOptin == 227 << 10 && device.clusterLaunch);
  EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice);

  cudaFuncAttributes kernel;
  OK(cudaFuncGetAttributes(&kernel, use_shared));
  EXPECT(kernel.sharedSizeBytes == 1024 && kernel.maxThreadsPerBlock == 256 && kernel.numRegs > 0);
  int ctas;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&ctas, use_shared, 256, 1024));
  EXPECT(ctas == 8);
  OK(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&ctas, use_shared, 256, 100 << 10));
  EXPECT(ctas == 2);
  int* x = managed(256);
  use_shared<<<1, 256, 100 << 10>>>(x);
  OK(cudaDeviceSynchronize());
  EXPECT(x[255] == 2);
}

void clusters() {
  int* x = managed(4);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config = {4, 1, 0, 0, &cluster, 1};
  OK(cudaLaunchKernelEx(&config, rank_in_cluster, x));
  OK(cudaDeviceSynchronize());
  EXPECT(x[2] == 0 && x[3] == 1);
}

void tensor_maps() {
  void* found;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, 0));
  for (auto encode : {cuTensorMapEncodeTiled, (PFN_cuTensorMapEncodeTiled_v12000)found}) {
    int *matrix = managed(64), *x = managed(1);
    const cuuint64_t extents[] = {16, 4}, pitch = 64;
    const cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
    CUtensorMap map;
    OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, matrix, extents, &pitch, box, steps, {}, {},
              {}, {}));
    load_tile<<<1, 1>>>(map, x);
    OK(cudaDeviceSynchronize());
    EXPECT(*x == 2 * 16 + 6);
  }
}

void graphs() {
  int* x = managed(1);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add<<<1, 1, 0, stream>>>(x, 1);
  OK(cudaLaunchHostFunc(stream, [](void* x) { *(int*)x *= 2; }, x));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&instance, graph));
  EXPECT(*x == 0);
  for (int i = 0; i < 3; ++i) OK(cudaGraphLaunch(instance, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*x == 14);
}

// A launch that changes nothing is remembered, but only for as long as its input stays.
void repeats() {
  int *x = managed(1), *y = managed(1);
  for (int i = 0; i < 12; ++i) {
    *y = i / 4;
    if (i == 11) *x = -1;
    assign<<<1, 1>>>(x, y);
    OK(cudaDeviceSynchronize());
    EXPECT(*x == i / 4);
  }
}

void printing() {
  for (int i = 0; i < 4; ++i) say<<<1, 1>>>(5);
  OK(cudaDeviceSynchronize());
}

int main(int, char** arguments) {
#define PART(name) \
  if (!strcmp(arguments[1], #name)) return name(), printf("%s is right\n", #name), 0;
  PART(memory) PART(pitched) PART(symbols) PART(properties) PART(clusters) PART(tensor_maps)
  PART(graphs) PART(repeats) PART(printing)
  return 4;
}
