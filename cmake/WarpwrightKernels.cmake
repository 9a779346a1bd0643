# warpwright_add_kernels(<library> FILE <file.py> KERNELS <name>... [TARGETS <target>...]
#                        [DEFINES <name=value>...] [INCLUDE_DIRECTORIES <folder>...] [WERROR])
#
# Makes a library with the header <library/name.h> for each kernel, which holds it for every target
# and declares library::name::launch. It is made again when the file, or anything that it imports,
# changes. WARPWRIGHT_COMMAND is the program to run.
function(warpwright_add_kernels library)
  cmake_parse_arguments(PARSE_ARGV 1 arg WERROR FILE "KERNELS;TARGETS;DEFINES;INCLUDE_DIRECTORIES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_FILE OR NOT arg_KERNELS)
    message(FATAL_ERROR "usage: warpwright_add_kernels(<library> FILE <file.py> KERNELS <name>...)")
  endif()
  find_program(WARPWRIGHT_COMMAND warpwright)
  if(NOT WARPWRIGHT_COMMAND)
    message(FATAL_ERROR "The warpwright program was not found: "
      "put the Python package's scripts on PATH, or set WARPWRIGHT_COMMAND")
  endif()

  list(TRANSFORM arg_TARGETS PREPEND --target=)
  list(TRANSFORM arg_DEFINES PREPEND -D)
  list(TRANSFORM arg_INCLUDE_DIRECTORIES PREPEND -I)
  set(options ${arg_TARGETS} ${arg_DEFINES} ${arg_INCLUDE_DIRECTORIES})
  if(arg_WERROR)
    list(APPEND options --Werror)
  endif()

  cmake_path(ABSOLUTE_PATH arg_FILE)
  string(MAKE_C_IDENTIFIER ${library} namespace)
  set(root ${CMAKE_CURRENT_BINARY_DIR}/${library}.warpwright)
  set(headers "")
  foreach(kernel IN LISTS arg_KERNELS)
    set(header ${root}/${library}/${kernel}.h)
    add_custom_command(OUTPUT ${header}
      COMMAND ${CMAKE_COMMAND} -E make_directory ${root}/${library}
      COMMAND ${WARPWRIGHT_COMMAND} compile ${arg_FILE}:${kernel} ${options}
        --emit header --namespace ${namespace}::${kernel} -o ${header} --depfile ${header}.d
      DEPENDS ${arg_FILE}
      DEPFILE ${header}.d
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      COMMENT "Compiling the kernel ${kernel}"
      VERBATIM)
    list(APPEND headers ${header})
  endforeach()

  add_library(${library} INTERFACE ${headers})
  target_include_directories(${library} SYSTEM INTERFACE ${root})
  target_link_libraries(${library} INTERFACE Warpwright::runtime)
endfunction()
