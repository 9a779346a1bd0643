# llvm-config rather than find_package(LLVM), which would also ask for z3 and others that we never link.
find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config NAMES_PER_DIR
  HINTS $ENV{CONDA_PREFIX}/bin /usr/lib/llvm-22/bin)
set(llvm_fix "Install llvm-22-dev (Debian, Ubuntu) or llvmdev=22 (conda-forge), or set LLVM_CONFIG. \
With pip, that is -C cmake.define.LLVM_CONFIG=PATH.")
if(NOT EXISTS "${LLVM_CONFIG}")
  message(FATAL_ERROR "Warpwright needs LLVM 22, and found no llvm-config. ${llvm_fix}")
endif()

function(ask_llvm answer)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(text UNIX_COMMAND "${text}")
  set(${answer} ${text} PARENT_SCOPE)
endfunction()

ask_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "Warpwright needs LLVM 22, but ${LLVM_CONFIG} is ${llvm_version}. ${llvm_fix}")
endif()
ask_llvm(llvm_headers --includedir)
ask_llvm(llvm_library_dir --libdir)
ask_llvm(llvm_libraries --libfiles nvptx scalaropts instcombine)
find_library(ZLIB_LIBRARY NAMES z libz.so.1 HINTS ${llvm_library_dir} REQUIRED)
find_library(ZSTD_LIBRARY NAMES zstd libzstd.so.1 HINTS ${llvm_library_dir} REQUIRED)

# Everything but the code generator, which alone includes LLVM.
file(GLOB core_sources CONFIGURE_DEPENDS
  analysis/*.cpp ir/*.cpp layout/*.cpp passes/*.cpp target/*.cpp tile/*.cpp values/*.cpp)
add_library(warpwright_compiler_core STATIC ${core_sources})
target_link_libraries(warpwright_compiler_core
  PUBLIC warpwright_artifact $<INSTALL_INTERFACE:fmt::fmt-header-only>)

file(GLOB codegen_sources CONFIGURE_DEPENDS codegen/*.cpp)
add_library(warpwright_compiler STATIC ${codegen_sources} compile.cpp)
target_include_directories(warpwright_compiler SYSTEM PRIVATE ${llvm_headers})
target_link_libraries(warpwright_compiler
  PUBLIC warpwright_compiler_core
  PRIVATE ${llvm_libraries} ${ZLIB_LIBRARY} ${ZSTD_LIBRARY})
# GNU ld 2.40 mislinks conda-forge's archives when it relaxes their relocations.
target_link_options(warpwright_compiler INTERFACE "LINKER:--no-relax")
