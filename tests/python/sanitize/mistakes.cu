// The first argument names a mistake. With a second, it is mended. A comment marks each line that a
// report must name.
#include <cassert>
#include <cstdlib>
#include <cstring>

__constant__ int factor;
bool mended;
int *x, *y, *pinned;
cudaStream_t one, other;
cudaEvent_t event;

template <int kStride>
__global__ void fill(int* to) {
  to[threadIdx.x * kStride] = 1;  // fill
}
__global__ void take(int* to, const int* from) {
  to[threadIdx.x] = from[threadIdx.x];  // take
}
__global__ void scale(int* to) {
  *to = factor;  // scale
}
__global__ void tally(int* to) { atomicAdd(to, 1); }
__global__ void take_after_wait(int* to, const int* from, bool waits_first) {
  if (waits_first) cudaGridDependencySynchronize();
  to[threadIdx.x] = from[threadIdx.x];  // early
}
__global__ void take_around_trigger(int* to, const volatile int* from, bool triggers_first) {
  if (triggers_first) cudaTriggerProgrammaticLaunchCompletion();
  const int value = *from;  // late
  if (value < 2) cudaTriggerProgrammaticLaunchCompletion();
  *to = value;
}
__global__ void pass_on(bool waits_first) {
  if (waits_first) cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
}
__global__ void publish(int* data, int* flag) {
  *data = 1;  // publish
  __threadfence();
  atomicExch(flag, 1);
}
__global__ void subscribe(int* data, int* flag, bool polls) {
  while (polls && atomicAdd(flag, 0) == 0) continue;
  __threadfence();
  ++*data;  // subscribe
}
__device__ void count(int* bin) {
  atomicAdd(bin, 1);  // count
}
__global__ void histogram(int* to, bool synchronizes) {
  __shared__ int bins[64];
  bins[threadIdx.x] = 0;
  __syncthreads();
  count(&bins[63 - threadIdx.x]);
  if (synchronizes) __syncthreads();
  to[threadIdx.x] = bins[threadIdx.x];  // bins
}
__global__ void insist(bool holds) {
  assert(holds);  // insist
}
__global__ void spin(volatile int* flag) {
  while (*flag == 0) continue;  // spin
}

template <class... Parameters, class... Arguments>
void launch_early(void (*kernel)(Parameters...), Arguments... arguments) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {1, 1, 0, one, &early, 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

void hand_over() {
  cudaEventRecord(event, one);
  cudaStreamWaitEvent(other, event);
}

void two_streams() {
  fill<1><<<1, 32, 0, one>>>(x);  // first launch
  if (mended) hand_over();
  take<<<1, 32, 0, other>>>(y, x);  // second launch
}
void event_too_soon() {
  hand_over();
  fill<1><<<1, 32, 0, one>>>(x);
  if (mended) cudaStreamSynchronize(one);
  take<<<1, 32, 0, other>>>(y, x);
}
void default_stream() {
  if (mended) cudaStreamCreate(&other);
  fill<1><<<1, 32>>>(x);
  take<<<1, 32, 0, other>>>(y, x);
}
void interleaved() {
  fill<2><<<1, 16, 0, one>>>(x);
  fill<2><<<1, 16, 0, other>>>(x + (mended ? 1 : 30));
}
void atomics() {
  tally<<<1, 1, 0, one>>>(x);
  (mended ? tally : fill<1>)<<<1, 1, 0, other>>>(x);
}
void flags() {
  publish<<<1, 1, 0, one>>>(x, y);
  subscribe<<<1, 1, 0, other>>>(x, y, mended);
}
void copy_out() {
  fill<1><<<1, 32, 0, one>>>(x);
  cudaMemcpyAsync(pinned, x, 8, cudaMemcpyDeviceToHost, mended ? one : other);  // copy out
}
void copy_constant() {
  cudaMemcpyToSymbolAsync(factor, pinned, 4, 0, cudaMemcpyHostToDevice, one);  // copy constant
  scale<<<1, 1, 0, mended ? one : other>>>(x);
}
void pageable_copy() {
  const int value = 1;
  cudaMemcpy(x, mended ? pinned : &value, 4, cudaMemcpyHostToDevice);  // pageable copy
  take<<<1, 1, 0, one>>>(y, x);
}
void early_free() {
  cudaMallocAsync(&x, 4, one);
  hand_over();
  fill<1><<<1, 1, 0, one>>>(x);
  if (mended) hand_over();
  cudaFreeAsync(x, other);  // early free
}
void graph_fork() {
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
  hand_over();
  fill<1><<<1, 1, 0, one>>>(x);
  if (mended) hand_over();
  take<<<1, 1, 0, other>>>(y, x);
  cudaEventRecord(event, other);
  cudaStreamWaitEvent(one, event);
  cudaStreamEndCapture(one, &graph);
  cudaGraphInstantiate(&instance, graph);
  cudaGraphLaunch(instance, one);
}
void early_read() {
  fill<1><<<1, 1, 0, one>>>(x);
  launch_early(take_after_wait, y, x, mended);
}
void early_write() {
  take_around_trigger<<<1, 1, 0, one>>>(y, x, !mended);
  launch_early(fill<1>, x);
}
void early_by_two() {
  fill<1><<<1, 1, 0, one>>>(x);
  launch_early(pass_on, mended);
  launch_early(take_after_wait, y, x, false);
}
void shared_race() { histogram<<<1, 64>>>(x, mended); }
void overrun() { fill<1><<<1, mended ? 64 : 65>>>(x); }
void use_after_free() {
  if (!mended) cudaFree(x);  // free
  fill<1><<<1, 1>>>(x);
}
void long_copy() {
  cudaMemcpy(x, y, mended ? 256 : 260, cudaMemcpyDeviceToDevice);  // long copy
}
void large_block() {
  insist<<<1, mended ? 1024 : 1025>>>(true);  // large block
}
void much_shared() {
  insist<<<1, 1, (mended ? 48 : 49) << 10>>>(true);  // much shared
}
void assertion() { insist<<<1, 1>>>(mended); }
void hang() {
  cudaMemset(x, mended, 4);
  spin<<<1, 1>>>(x);
}
void texture() {
  cudaTextureObject_t object;
  if (!mended) cudaCreateTextureObject(&object, nullptr, nullptr, nullptr);  // texture
}
void host_reads_device() { exit(*x); }
void failure() { exit(7); }

int main(int count, char** arguments) {
  mended = count > 2;
  cudaMalloc(&x, 64 * sizeof(int));  // allocation
  cudaMalloc(&y, 64 * sizeof(int));
  cudaMallocHost(&pinned, 8);
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEventCreate(&event);
#define CASE(name) \
  if (!strcmp(arguments[1], #name)) return name(), 0;
  CASE(two_streams) CASE(event_too_soon) CASE(default_stream) CASE(interleaved) CASE(atomics)
  CASE(flags) CASE(copy_out) CASE(copy_constant) CASE(pageable_copy) CASE(early_free)
  CASE(graph_fork) CASE(early_read) CASE(early_write) CASE(early_by_two) CASE(shared_race)
  CASE(overrun) CASE(use_after_free) CASE(long_copy) CASE(large_block) CASE(much_shared)
  CASE(assertion) CASE(hang) CASE(texture) CASE(host_reads_device) CASE(failure)
  return 4;
}
