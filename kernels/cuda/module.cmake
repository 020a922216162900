# The host code is plain C, so nvcc only makes the fatbins and CMake needs no CUDA language.
set(LOCKSTEP_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "Compute capabilities to build for; the last is also kept as PTX, for newer GPUs")
if(LOCKSTEP_CUDA)
    find_package(CUDAToolkit 12.8 QUIET)
endif()
if(NOT LOCKSTEP_CUDA OR NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
    add_feature_info(CUDA FALSE "needs the CUDA toolkit, 12.8 or newer, with cuBLAS")
    return()
endif()

foreach(architecture IN LISTS LOCKSTEP_CUDA_ARCHITECTURES)
    list(APPEND nvcc_flags -gencode arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET LOCKSTEP_CUDA_ARCHITECTURES -1 newest)
list(APPEND nvcc_flags -gencode arch=compute_${newest},code=compute_${newest}
    -std=c++17 -diag-suppress 177,186,550 -I${PROJECT_SOURCE_DIR})
if(NOT RANDOM123_INCLUDE_DIR IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
    list(APPEND nvcc_flags -I${RANDOM123_INCLUDE_DIR})
endif()

# nvcc refuses host compilers that are newer than itself, and a toolkit may lack parts.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/cuda)
set(trial ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -std=c++17)
if(NOT LOCKSTEP_WORKING_NVCC STREQUAL "${trial}")
    file(WRITE ${folder}/trial.cu "#include <cublasLt.h>\n#include <nvtx3/nvToolsExt.h>\n")
    execute_process(COMMAND ${trial} trial.cu WORKING_DIRECTORY ${folder}
        RESULT_VARIABLE failed OUTPUT_VARIABLE complaint ERROR_VARIABLE complaint)
    if(failed)
        message(WARNING "CUDA is left out, because nvcc fails (${failed}). NVCC_CCBIN in the "
            "environment gives it another host compiler.\n${complaint}")
        add_feature_info(CUDA FALSE "nvcc does not work; see the warning above")
        return()
    endif()
    set(LOCKSTEP_WORKING_NVCC "${trial}" CACHE INTERNAL "")
endif()

foreach(program IN LISTS gpu_programs)
    set(text "#include \"kernels/gpu/prelude/cuda.h\"\n#include \"kernels/gpu/${program}.h\"\n")
    foreach(type IN LISTS gpu_types_${program})
        string(APPEND text "#define LK_COMPUTE ${type}\nnamespace lk_${program}_${type} {\n"
            "#include \"kernels/gpu/prelude/typed.inc\"\n#include \"kernels/gpu/${program}.cl\"\n"
            "}\n#undef LK_COMPUTE\n")
    endforeach()
    file(CONFIGURE OUTPUT ${folder}/${program}.cu CONTENT "${text}")
    set(contraction "")
    if(program MATCHES "^(map|chain|reduce)$") # see gpu/formulas.inc
        set(contraction -fmad=false)
    endif()
    add_custom_command(OUTPUT ${folder}/${program}.fatbin
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin ${nvcc_flags} ${contraction}
            -MD -MF ${folder}/${program}.d -o ${folder}/${program}.fatbin ${folder}/${program}.cu
        DEPENDS ${folder}/${program}.cu DEPFILE ${folder}/${program}.d
        COMMENT "Building CUDA kernels ${program}.cl" VERBATIM)
    set_property(GLOBAL APPEND PROPERTY LOCKSTEP_CUDA_KERNEL_SOURCES ${folder}/${program}.cu)
endforeach()
lockstep_embed_programs(${folder}/programs.c ${folder}/<program>.fatbin)

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
list(FILTER cuda_sources EXCLUDE REGEX "/cudnn[^/]*$")
include(cuda/cudnn.cmake)
set_property(GLOBAL PROPERTY LOCKSTEP_CUDA_HOST_SOURCES ${gpu_host_sources} ${cuda_sources})
lockstep_add_module(cuda ${gpu_host_sources} ${cuda_sources} ${folder}/programs.c)
target_link_libraries(lockstep_cuda PRIVATE CUDA::cudart CUDA::cublasLt ${CMAKE_DL_LIBS})
if(TARGET lockstep_cudnn_parts)
    target_link_libraries(lockstep_cuda PRIVATE lockstep_cudnn_parts ${CUDNN_LIBRARY})
endif()
set_target_properties(lockstep_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
list(JOIN LOCKSTEP_CUDA_ARCHITECTURES ", sm_" listed)
add_feature_info(CUDA TRUE "${CUDAToolkit_VERSION}, for sm_${listed} and newer")
