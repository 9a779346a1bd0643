cmake_minimum_required(VERSION 3.25)
project(BuiltKernel LANGUAGES CXX)

find_package(Warpwright REQUIRED COMPONENTS compiler)

add_executable(builder main.cpp)
target_link_libraries(builder PRIVATE Warpwright::compiler)
