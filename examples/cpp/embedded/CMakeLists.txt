cmake_minimum_required(VERSION 3.25)
project(EmbeddedGemm LANGUAGES CXX)

find_package(Warpwright REQUIRED)

warpwright_add_kernels(kernels FILE kernels.py KERNELS gemm
  TARGETS sm_90a sm_100a DEFINES dtype=bfloat16 WERROR)

add_executable(embedded main.cpp)
target_link_libraries(embedded PRIVATE kernels Warpwright::simulator)
