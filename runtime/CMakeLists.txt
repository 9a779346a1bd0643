add_subdirectory(artifact)
add_subdirectory(cuda)
add_subdirectory(sim)
add_subdirectory(cudart)
