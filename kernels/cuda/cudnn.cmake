# Adds to cuda_sources what the cuDNN at hand can serve. With cuDNN, lockstep_cudnn_parts has the
# rest that those files need, but for the library itself, which the tests replace.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
lockstep_header_version(cudnn_version ${CUDNN_INCLUDE_DIR}/cudnn_version.h CUDNN)
if(CUDNN_LIBRARY AND cudnn_version VERSION_GREATER_EQUAL 9.0)
    set(has_cudnn TRUE)
    file(GLOB sources CONFIGURE_DEPENDS cuda/cudnn_library.c cuda/cudnn_convolution*.c)
    list(APPEND cuda_sources ${sources})
    add_library(lockstep_cudnn_parts INTERFACE)
    target_include_directories(lockstep_cudnn_parts SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR}
        ${CUDAToolkit_INCLUDE_DIRS})
endif()
add_feature_info(cuDNN has_cudnn "faster convolutions on CUDA; needs 9.0 or newer")

find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_INCLUDE_DIR}
    PATHS /opt/nvidia-cudnn-frontend/include)
lockstep_header_version(frontend_version ${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h
    CUDNN_FRONTEND _VERSION)
if(has_cudnn AND CUDA_nvrtc_LIBRARY AND frontend_version VERSION_GREATER_EQUAL 1.35)
    set(has_frontend TRUE)
    enable_language(CXX) # nvcc has already used a C++ compiler
    list(APPEND cuda_sources ${CMAKE_CURRENT_LIST_DIR}/cudnn_attention.c)
    # Optimizing it would only slow the build: a step that is a CUDA graph never runs it.
    add_library(lockstep_cudnn_frontend STATIC cuda/cudnn_attention_graph.cpp)
    set_target_properties(lockstep_cudnn_frontend PROPERTIES CXX_STANDARD 17
        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    target_compile_options(lockstep_cudnn_frontend PRIVATE -O0 -g0 -Wall -Wextra
        $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
    target_include_directories(lockstep_cudnn_frontend SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR}
        ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    # Not the target CUDA::nvrtc, which may put the driver's stub on the module's search path.
    target_link_libraries(lockstep_cudnn_parts INTERFACE lockstep_cudnn_frontend
        ${CUDA_nvrtc_LIBRARY} stdc++)
endif()
add_feature_info("cuDNN attention" has_frontend "fused attention on CUDA; needs cuDNN, NVRTC and \
cuDNN's frontend 1.35 or newer (tools/install-packages.sh cuda)")
