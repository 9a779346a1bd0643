// CUTLASS's own Blackwell GEMM: CTA pairs, multicast, an MN-major B, and tiles handed out by
// cluster launch control. The host half works out its parameters without a driver.
#include <cuda.h>
#include <cutlass/cutlass.h>
#include <cutlass/numeric_types.h>

#include <cstring>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using cute::_1, cute::_2, cute::_64, cute::_128;
using Half = cutlass::half_t;
using RowMajor = cutlass::layout::RowMajor;
using Sm100 = cutlass::arch::Sm100;
using TensorOp = cutlass::arch::OpClassTensorOp;
using Cluster = cute::Shape<_2, _2, _1>;

template <int M>
using Tile = cute::Shape<cute::Int<M>, _128, _64>;

template <int M>
using Gemm = cutlass::gemm::kernel::GemmUniversal<
    cute::Shape<int, int, int, int>,
    typename cutlass::gemm::collective::CollectiveBuilder<
        Sm100, TensorOp, Half, RowMajor, 8, Half, RowMajor, 8, float, Tile<M>, Cluster,
        cutlass::gemm::collective::StageCount<3>,
        cutlass::gemm::KernelTmaWarpSpecialized2SmSm100>::CollectiveOp,
    typename cutlass::epilogue::collective::CollectiveBuilder<
        Sm100, TensorOp, Tile<M>, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
        float, void, RowMajor, 8, Half, RowMajor, 8,
        cutlass::epilogue::TmaWarpSpecialized2Sm>::CollectiveOp>;

extern __shared__ __align__(1024) char shared[];

extern "C" __global__ void gemm_128(const Gemm<128>::Params* params) {
  Gemm<128>()(*params, shared);
}
extern "C" __global__ void gemm_256(const Gemm<256>::Params* params) {
  Gemm<256>()(*params, shared);
}

// Stands in for the driver, and leaves in each map a note of what was asked for.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void* address,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t* box,
                                const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  const uint32_t note[] = {uint32_t(uintptr_t(address)), box[0], box[1], swizzle};
  std::memcpy(map, note, sizeof(note));
  return CUDA_SUCCESS;
}

template <class Kernel>
void describe(int m, int n, int k, const uint32_t* tags, void* params, uint32_t* launch) {
  const auto tagged = [&](int i) { return reinterpret_cast<Half*>(uintptr_t{tags[i]}); };
  const typename Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                             {m, n, k, 1},
                                             {tagged(0), {k, _1{}, 0}, tagged(1), {_1{}, n, 0}},
                                             {{1, 0}, nullptr, {}, tagged(2), {n, _1{}, 0}}};
  const auto result = Kernel::to_underlying_arguments(arguments, nullptr);
  std::memcpy(params, &result, sizeof(result));
  const dim3 grid = Kernel::get_grid_shape(result);
  const uint32_t shape[] = {grid.x, grid.y, grid.z, Kernel::MaxThreadsPerBlock,
                            Kernel::SharedStorageSize};
  std::memcpy(launch, shape, sizeof(shape));
}

// `tags` stand for the addresses of A, B and D. `launch` gets the grid, the block and shared bytes.
extern "C" void describe(int tile, int m, int n, int k, const uint32_t* tags, void* params,
                         uint32_t* launch) {
  (tile == 128 ? describe<Gemm<128>> : describe<Gemm<256>>)(m, n, k, tags, params, launch);
}
