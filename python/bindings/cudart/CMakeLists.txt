# The stand-in for the CUDA runtime library, which `warpwright sanitize` links programs against.
add_library(warpwright_cudart SHARED)
target_link_libraries(warpwright_cudart PRIVATE warpwright_cudart_objects)
target_link_options(warpwright_cudart PRIVATE
  "LINKER:--gc-sections,--as-needed,-Bsymbolic"
  "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
add_dependencies(warpwright_modules warpwright_cudart)
install(TARGETS warpwright_cudart LIBRARY DESTINATION warpwright COMPONENT wheel EXCLUDE_FROM_ALL)
