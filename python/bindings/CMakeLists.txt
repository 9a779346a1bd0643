find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3 CONFIG REQUIRED)

add_custom_target(warpwright_modules)  # all that a wheel needs

# Builds this folder's sources into the extension module warpwright.<name>. Only its entry point is
# exported, so that our LLVM never meets Triton's or Numba's in one process. The cache knows the
# compiler by its build ID.
function(warpwright_add_module name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  pybind11_add_module(${name} NO_EXTRAS ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE
    "LINKER:--gc-sections,--as-needed,--exclude-libs,ALL,--build-id=sha1"
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map")
  add_dependencies(warpwright_modules ${name})
  install(TARGETS ${name} LIBRARY DESTINATION warpwright COMPONENT wheel EXCLUDE_FROM_ALL)
endfunction()

add_subdirectory(cudart)
add_subdirectory(runtime)
add_subdirectory(simulator)
if(WARPWRIGHT_COMPILER)
  add_subdirectory(compiler)
endif()
if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/Notices.cmake)
endif()
