# The real cuDNN plans the CUDA module's graphs for an H100, with no device; see plan_for_h100.c.
foreach(kind convolution attention)
    lockstep_add_test(cudnn.${kind}_plans bash ${CMAKE_CURRENT_SOURCE_DIR}/test_plans.sh ${kind})
endforeach()
if(NOT TARGET lockstep_cudnn_parts)
    return()
endif()

get_property(sources GLOBAL PROPERTY LOCKSTEP_CUDA_HOST_SOURCES)
list(FILTER sources INCLUDE REGEX "/cudnn_(attention|convolution)[^/]*$")
find_package(CUDAToolkit REQUIRED QUIET)
add_executable(plan_for_h100 plan_for_h100.c ${sources})
target_link_libraries(plan_for_h100 PRIVATE lockstep_cudnn_parts ${CUDNN_LIBRARY} CUDA::cudart m)
target_link_options(plan_for_h100 PRIVATE LINKER:--no-as-needed) # the frontend comes after cudart

add_library(idle_driver SHARED idle_driver.c)
set_target_properties(idle_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
add_dependencies(plan_for_h100 idle_driver)
