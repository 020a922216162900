# The CUDA and NCCL modules once more, linked to a test double instead of NVIDIA's libraries; see
# double.h. They go in a folder of their own, and are never installed.
if(NOT TARGET lockstep_nccl)
    return()
endif()
enable_language(CXX)
find_package(CUDAToolkit REQUIRED QUIET)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE -O1)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})

get_property(kernels GLOBAL PROPERTY LOCKSTEP_CUDA_KERNEL_SOURCES)
set(programs "")
foreach(source IN LISTS kernels)
    get_filename_component(program ${source} NAME_WE)
    file(CONFIGURE OUTPUT ${program}.cpp CONTENT "#define DOUBLE_PROGRAM \"${program}\"
#include \"tests/cuda_double/kernel_prelude.h\"\n#include \"${source}\"\n")
    list(APPEND kernel_sources ${CMAKE_CURRENT_BINARY_DIR}/${program}.cpp)
    foreach(type f32 f64 i64 u64)
        string(APPEND programs "{\"${program}\", \"${type}\", \"${program}\"},\n")
    endforeach()
endforeach()
file(CONFIGURE OUTPUT programs.c CONTENT "#include \"kernels/gpu/module.h\"
const lk_gpu_program lk_gpu_programs[] = {\n${programs}{0}};\n")

# It has the driver's name, which is what --device auto looks for. The sanitizers cannot follow its
# coroutines.
add_library(cuda_double SHARED counts.c cublas.c cublas_interpreter.c
    devices.c kernels.c nccl.c streams.c ${kernel_sources})
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(cuda_double PRIVATE -fno-sanitize=all -fno-strict-aliasing
    $<$<COMPILE_LANGUAGE:C>:-O3>)
target_link_libraries(cuda_double PRIVATE ${MPI_C_LIBRARIES} m)
target_include_directories(cuda_double SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
if(TARGET lockstep_cudnn_parts)
    target_sources(cuda_double PRIVATE cudnn_descriptors.c cudnn_engines.c cudnn_frontend.c
        cudnn_interpreter.c)
    target_include_directories(cuda_double SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
endif()

# gpu_model.py compiles these itself, for any build. Here they only meet the warnings and linters.
add_library(gpu_trace OBJECT ${PROJECT_SOURCE_DIR}/tools/bench/gpu_trace/trace.c
    $<$<TARGET_EXISTS:lockstep_cudnn_parts>:${PROJECT_SOURCE_DIR}/tools/bench/gpu_trace/cudnn.c>)
target_include_directories(gpu_trace SYSTEM PRIVATE
    $<$<TARGET_EXISTS:lockstep_cudnn_parts>:${CUDNN_INCLUDE_DIR}>)

function(add_doubled_module name)
    add_library(doubled_${name} MODULE ${ARGN} ${LOCKSTEP_MODULE_SOURCES})
    set_target_properties(doubled_${name} PROPERTIES OUTPUT_NAME lockstep_${name})
    target_link_libraries(doubled_${name} PRIVATE cuda_double m ${CMAKE_DL_LIBS})
    target_link_options(doubled_${name} PRIVATE LINKER:--no-undefined)
endfunction()
get_property(host_sources GLOBAL PROPERTY LOCKSTEP_CUDA_HOST_SOURCES)
add_doubled_module(cuda ${host_sources} ${CMAKE_CURRENT_BINARY_DIR}/programs.c)
target_link_libraries(doubled_cuda PRIVATE $<TARGET_NAME_IF_EXISTS:lockstep_cudnn_parts>)
add_doubled_module(nccl ${PROJECT_SOURCE_DIR}/comm/nccl/nccl_calls.c)

file(GLOB scripts CONFIGURE_DEPENDS test_*.sh)
foreach(script IN LISTS scripts)
    get_filename_component(name ${script} NAME_WE)
    string(REPLACE "test_" "cuda_double." test ${name})
    lockstep_add_test(${test} bash ${script})
endforeach()
