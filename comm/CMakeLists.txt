# The communicator is part of the main library. NCCL is a module, so that it loads only with CUDA.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(lockstep_objects PRIVATE ${sources})

if(TARGET lockstep_cuda)
    find_package(CUDAToolkit REQUIRED QUIET)
    find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
    find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR}
        PATH_SUFFIXES lib)
endif()
if(TARGET lockstep_cuda AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    lockstep_add_module(nccl nccl/nccl_calls.c)
    target_include_directories(lockstep_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(lockstep_nccl PRIVATE ${NCCL_LIBRARY})
    add_dependencies(lockstep lockstep_nccl)
    add_feature_info(NCCL TRUE ${NCCL_LIBRARY})
else()
    add_feature_info(NCCL FALSE "needs CUDA and NCCL; set NCCL_ROOT if it is not found")
endif()
