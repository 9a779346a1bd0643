file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warpwright_artifact STATIC ${sources})
target_link_libraries(warpwright_artifact PUBLIC warpwright_options)
