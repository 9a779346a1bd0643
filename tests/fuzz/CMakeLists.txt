# A project of its own, since everything must be built with the sanitizers. It needs Clang.
# docs/simulator.md has the commands.
cmake_minimum_required(VERSION 3.25)
project(WarpwrightFuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(WARPWRIGHT_COMPILER OFF)
set(WARPWRIGHT_PYTHON OFF)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_subdirectory(../.. warpwright EXCLUDE_FROM_ALL)

add_link_options(-fsanitize=fuzzer,address,undefined)
add_executable(fuzz_ptx fuzz_ptx.cpp)
target_link_libraries(fuzz_ptx PRIVATE warpwright_sim)
add_executable(fuzz_kernel_file fuzz_kernel_file.cpp)
target_link_libraries(fuzz_kernel_file PRIVATE warpwright_artifact)
