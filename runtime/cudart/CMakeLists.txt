find_package(nlohmann_json 3.11 REQUIRED)

# The shared library that a wheel has is made of these, in python/bindings/cudart.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(warpwright_cudart_objects OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(warpwright_cudart_objects SYSTEM PRIVATE ${XXHASH_HEADERS})
target_link_libraries(warpwright_cudart_objects
  PUBLIC warpwright_sim ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)
