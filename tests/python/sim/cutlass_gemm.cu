// Two of CUTLASS's own Blackwell GEMMs, both with CTA pairs, multicast, and tiles handed out by
// cluster launch control. nvcc compiles the kernels, and a plain C++ compiler the host's half,
// which works out their parameters without a driver. nvcc is far slower at that half.
#include <cuda.h>

#ifndef __CUDACC__
// CUTLASS encodes tensor maps only for nvcc 12 and later. Its wmma must not believe the same.
#include <cutlass/arch/wmma.h>
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
// What its device code names, and the host never calls.
#include <device_launch_parameters.h>
void __syncthreads();
void __syncwarp();
namespace cutlass::arch {
int SmId();
}
#endif

#include <cutlass/cutlass.h>
#include <cutlass/numeric_types.h>

#include <algorithm>
#include <cstring>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using cute::_1, cute::_2, cute::_64, cute::_128, cute::_256;
using Half = cutlass::half_t;
using cutlass::layout::ColumnMajor, cutlass::layout::RowMajor;
using Sm100 = cutlass::arch::Sm100;
using Cluster = cute::Shape<_2, _2, _1>;

template <class Class, class Element, class LayoutB, class Tile, class Schedule, class Epilogue>
using Gemm = cutlass::gemm::kernel::GemmUniversal<
    cute::Shape<int, int, int, int>,
    typename cutlass::gemm::collective::CollectiveBuilder<
        Sm100, Class, Element, RowMajor, 32, Element, LayoutB, 32, float, Tile, Cluster,
        cutlass::gemm::collective::StageCount<3>, Schedule>::CollectiveOp,
    typename cutlass::epilogue::collective::CollectiveBuilder<
        Sm100, Class, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
        void, RowMajor, 8, Half, RowMajor, 8, Epilogue>::CollectiveOp>;

// Each CTA has 64 rows, and B is MN-major.
using Dense =
    Gemm<cutlass::arch::OpClassTensorOp, Half, RowMajor, cute::Shape<_128, _128, _64>,
         cutlass::gemm::KernelTmaWarpSpecialized2SmSm100, cutlass::epilogue::TmaWarpSpecialized2Sm>;
using Nvfp4 =
    Gemm<cutlass::arch::OpClassBlockScaledTensorOp, cutlass::nv_float4_t<cutlass::float_e2m1_t>,
         ColumnMajor, cute::Shape<_256, _256, _256>,
         cutlass::gemm::KernelTmaWarpSpecialized2SmNvf4Sm100,
         cutlass::epilogue::NoSmemWarpSpecialized2Sm>;

#ifdef __CUDACC__

extern __shared__ __align__(1024) char shared[];

extern "C" __global__ void dense(const Dense::Params* params) { Dense()(*params, shared); }
extern "C" __global__ void nvfp4(const Nvfp4::Params* params) { Nvfp4()(*params, shared); }

#else

// Stands in for the driver, and leaves in each map a note of what was asked for.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  uint32_t note[4][8] = {{uint32_t(uintptr_t(address)), type, rank, swizzle}};
  std::copy_n(extents, rank, note[1]);
  std::copy_n(strides, rank - 1, note[2]);
  std::copy_n(box, rank, note[3]);
  std::memcpy(map, note, sizeof(note));
  return CUDA_SUCCESS;
}

// Stands for the address of a tensor of any type.
struct Tag {
  uint32_t value;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(uintptr_t{value});
  }
};

// `launch` gets the grid, the block and the shared bytes.
template <class Kernel>
void describe(int m, int n, int k, Tag d, const typename Kernel::MainloopArguments& operands,
              void* params, uint32_t* launch) {
  const typename Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                             {m, n, k, 1},
                                             operands,
                                             {{1, 0}, nullptr, {}, d, {n, _1{}, 0}}};
  const auto result = Kernel::to_underlying_arguments(arguments, nullptr);
  std::memcpy(params, &result, sizeof(result));
  const dim3 grid = Kernel::get_grid_shape(result);
  const uint32_t shape[] = {grid.x, grid.y, grid.z, Kernel::MaxThreadsPerBlock,
                            Kernel::SharedStorageSize};
  std::memcpy(launch, shape, sizeof(shape));
}

// The tags are of D, A and B, and then of their scales.
extern "C" void describe_dense(int m, int n, int k, const Tag* tags, void* params,
                               uint32_t* launch) {
  describe<Dense>(m, n, k, tags[0], {tags[1], {k, _1{}, 0}, tags[2], {_1{}, n, 0}}, params, launch);
}

extern "C" void describe_nvfp4(int m, int n, int k, const Tag* tags, void* params,
                               uint32_t* launch) {
  using Scales = Nvfp4::CollectiveMainloop::Sm1xxBlkScaledConfig;
  const auto shape = cute::make_shape(m, n, k, 1);
  describe<Nvfp4>(m, n, k, tags[0],
                  {tags[1],
                   {k, _1{}, 0},
                   tags[2],
                   {k, _1{}, 0},
                   tags[3],
                   Scales::tile_atom_to_shape_SFA(shape),
                   tags[4],
                   Scales::tile_atom_to_shape_SFB(shape)},
                  params, launch);
}

#endif
