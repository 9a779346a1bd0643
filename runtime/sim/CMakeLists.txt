find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(warpwright_sim STATIC ${sources})
target_link_libraries(warpwright_sim PUBLIC warpwright_artifact Threads::Threads)

# A simulated multiply and add must round twice, whatever the host could fuse. The matrix kernel's
# products are exact, so there fusing changes only the speed.
target_compile_options(warpwright_sim PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
  -Wno-psabi)
set_source_files_properties(numeric/matrix.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=fast")
