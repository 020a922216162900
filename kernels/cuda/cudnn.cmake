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
