cmake_minimum_required(VERSION 3.25)
file(STRINGS python/warpwright/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
project(Warpwright VERSION ${version} LANGUAGES CXX)
include(GNUInstallDirs)

option(WARPWRIGHT_COMPILER "Build the compiler, which needs LLVM 22" ON)
option(WARPWRIGHT_PYTHON "Build the Python extension modules" ON)
option(WARPWRIGHT_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(fmt 9 REQUIRED)

# What every target of ours is built with.
add_library(warpwright_options INTERFACE)
target_include_directories(warpwright_options INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/warpwright>)
target_link_libraries(warpwright_options INTERFACE $<BUILD_INTERFACE:fmt::fmt-header-only>)
target_compile_features(warpwright_options INTERFACE cxx_std_20)
set(flags -Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
target_compile_options(warpwright_options INTERFACE "$<BUILD_INTERFACE:${flags}>")

add_subdirectory(runtime)
if(WARPWRIGHT_COMPILER)
  add_subdirectory(compiler)
endif()
if(WARPWRIGHT_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(WARPWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
include(cmake/Install.cmake)
