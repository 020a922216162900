# The CUDA and OpenCL modules. Both hold every kernels/gpu/*.c, and every NAME.cl there with its
# NAME.h, compiled once per compute type.
set(gpu_default_types f32 f64)
set(gpu_types_map f32 f64 i64 u64)
set(gpu_types_reduce f32 f64 i64 u64)
set(gpu_types_matmul f32 f64 i64 u64)

file(GLOB gpu_host_sources CONFIGURE_DEPENDS gpu/*.c)
file(GLOB gpu_programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR} gpu/*.cl)
list(TRANSFORM gpu_programs REPLACE "\\.cl$" "")
foreach(program IN LISTS gpu_programs)
    if(NOT DEFINED gpu_types_${program})
        set(gpu_types_${program} ${gpu_default_types})
    endif()
endforeach()

# Writes the C file `table`, which defines lk_gpu_programs. In `pattern`, the path of a program's
# code, <program> and <type> stand for its name and compute type.
function(lockstep_embed_programs table pattern)
    foreach(program IN LISTS gpu_programs)
        foreach(type IN LISTS gpu_types_${program})
            string(REPLACE <program> ${program} path ${pattern})
            string(REPLACE <type> ${type} path ${path})
            cmake_path(GET path STEM symbol)
            if(NOT path IN_LIST paths)
                list(APPEND paths ${path})
                string(APPEND embedded "EMBED(lk_code_${symbol}, \"${path}\");\n")
            endif()
            string(APPEND rows "    {\"${program}\", \"${type}\", lk_code_${symbol}},\n")
        endforeach()
    endforeach()
    configure_file(gpu/programs.c.in ${table} @ONLY)
    set_source_files_properties(${table} PROPERTIES OBJECT_DEPENDS "${paths}")
endfunction()

include(cuda/module.cmake)
include(opencl/module.cmake)
