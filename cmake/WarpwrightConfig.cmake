# Gives Warpwright::runtime, Warpwright::simulator and warpwright_add_kernels(). The component
# `compiler` adds Warpwright::compiler, which alone needs fmt and LLVM.
include(CMakeFindDependencyMacro)

find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/runtime.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/WarpwrightKernels.cmake)

if("compiler" IN_LIST Warpwright_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/compiler.cmake)
  find_dependency(fmt 9)
  include(${CMAKE_CURRENT_LIST_DIR}/compiler.cmake)
endif()

foreach(_warpwright_part IN LISTS Warpwright_FIND_COMPONENTS)
  if(TARGET Warpwright::${_warpwright_part})
    set(Warpwright_${_warpwright_part}_FOUND TRUE)
  elseif(Warpwright_FIND_REQUIRED_${_warpwright_part})
    set(Warpwright_FOUND FALSE)
    set(Warpwright_NOT_FOUND_MESSAGE "This Warpwright has no component ${_warpwright_part}")
  endif()
endforeach()
