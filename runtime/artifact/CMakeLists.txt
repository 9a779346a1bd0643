# Both are used as headers, so what links the runtime needs neither.
find_package(nlohmann_json 3.11 REQUIRED)
find_path(XXHASH_HEADERS xxhash.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warpwright_artifact STATIC ${sources})
target_include_directories(warpwright_artifact SYSTEM PRIVATE ${XXHASH_HEADERS})
target_link_libraries(warpwright_artifact
  PUBLIC warpwright_options
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
