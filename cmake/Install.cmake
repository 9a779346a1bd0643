# What `cmake --install` gives: static libraries, their headers, and find_package(Warpwright).
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Warpwright)

# Installs a folder's headers, and targets given as pairs of our name and the exported one.
function(warpwright_install folder)
  while(ARGN)
    list(POP_FRONT ARGN target exported)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${exported})
    install(TARGETS ${target} EXPORT ${folder})
  endwhile()
  install(EXPORT ${folder} NAMESPACE Warpwright:: DESTINATION ${package_folder})
  install(DIRECTORY ${folder} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/warpwright
    FILES_MATCHING PATTERN *.h)
endfunction()

warpwright_install(runtime
  warpwright_options headers
  warpwright_artifact artifact
  warpwright_cuda runtime
  warpwright_sim simulator)
if(WARPWRIGHT_COMPILER)
  warpwright_install(compiler
    warpwright_compiler_core compiler_core
    warpwright_compiler compiler)
endif()

write_basic_package_version_file(WarpwrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/WarpwrightConfig.cmake cmake/WarpwrightKernels.cmake
  ${PROJECT_BINARY_DIR}/WarpwrightConfigVersion.cmake DESTINATION ${package_folder})
