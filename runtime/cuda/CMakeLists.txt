file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(warpwright_cuda STATIC ${sources})
target_link_libraries(warpwright_cuda PUBLIC warpwright_artifact PRIVATE ${CMAKE_DL_LIBS})
