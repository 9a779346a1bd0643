// Compiled into each program, with the program's own toolkit: the calls whose answers depend on that
// toolkit's version.
#include <cuda_runtime_api.h>
#include <string.h>

int cuDeviceGetName(char* name, int room, int device);
int cuDeviceTotalMem_v2(size_t* bytes, int device);

cudaError_t cudaRuntimeGetVersion(int* version) {
  if (!version) return cudaErrorInvalidValue;
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
int cuDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  int value = 0;
  const cudaError_t status = cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, device);
  if (status != cudaSuccess) return status;
  if (!properties) return cudaErrorInvalidValue;
  memset(properties, 0, sizeof(*properties));
  cuDeviceGetName(properties->name, sizeof(properties->name), device);
  cuDeviceTotalMem_v2(&properties->totalGlobalMem, device);

#define SET(field, attribute)                                     \
  cudaDeviceGetAttribute(&value, cudaDevAttr##attribute, device); \
  properties->field = value

  SET(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize);
  SET(asyncEngineCount, AsyncEngineCount);
  SET(canMapHostMemory, CanMapHostMemory);
  SET(canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem);
  SET(clusterLaunch, ClusterLaunch);
  SET(computePreemptionSupported, ComputePreemptionSupported);
  SET(concurrentKernels, ConcurrentKernels);
  SET(concurrentManagedAccess, ConcurrentManagedAccess);
  SET(cooperativeLaunch, CooperativeLaunch);
  SET(globalL1CacheSupported, GlobalL1CacheSupported);
  SET(hostRegisterSupported, HostRegisterSupported);
  SET(l2CacheSize, L2CacheSize);
  SET(localL1CacheSupported, LocalL1CacheSupported);
  SET(major, ComputeCapabilityMajor);
  SET(managedMemory, ManagedMemory);
  SET(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  SET(maxGridSize[0], MaxGridDimX);
  SET(maxGridSize[1], MaxGridDimY);
  SET(maxGridSize[2], MaxGridDimZ);
  SET(maxThreadsDim[0], MaxBlockDimX);
  SET(maxThreadsDim[1], MaxBlockDimY);
  SET(maxThreadsDim[2], MaxBlockDimZ);
  SET(maxThreadsPerBlock, MaxThreadsPerBlock);
  SET(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  SET(memPitch, MaxPitch);
  SET(memoryBusWidth, GlobalMemoryBusWidth);
  SET(memoryPoolsSupported, MemoryPoolsSupported);
  SET(minor, ComputeCapabilityMinor);
  SET(multiProcessorCount, MultiProcessorCount);
  SET(persistingL2CacheMaxSize, MaxPersistingL2CacheSize);
  SET(regsPerBlock, MaxRegistersPerBlock);
  SET(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  SET(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  SET(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  SET(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  SET(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  SET(streamPrioritiesSupported, StreamPrioritiesSupported);
  SET(textureAlignment, TextureAlignment);
  SET(texturePitchAlignment, TexturePitchAlignment);
  SET(totalConstMem, TotalConstantMemory);
  SET(unifiedAddressing, UnifiedAddressing);
  SET(warpSize, WarpSize);
#if CUDART_VERSION < 13000
  SET(clockRate, ClockRate);
  SET(deviceOverlap, GpuOverlap);
  SET(memoryClockRate, MemoryClockRate);
  SET(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
#endif
  return cudaSuccess;
}
