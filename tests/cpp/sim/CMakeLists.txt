warpwright_add_tests(sim_tests warpwright_sim)

# The fuzzer is linked by a project of its own. Compiling it here keeps it in step, and linted.
add_library(fuzz_ptx_object OBJECT ../../fuzz/fuzz_ptx.cpp)
target_link_libraries(fuzz_ptx_object PRIVATE warpwright_sim)
