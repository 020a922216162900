if(LOCKSTEP_OPENCL)
    find_package(OpenCL)
    find_path(CLBLAST_INCLUDE_DIR clblast_c.h)
    find_library(CLBLAST_LIBRARY clblast)
endif()
if(NOT LOCKSTEP_OPENCL OR NOT OpenCL_FOUND OR NOT CLBLAST_INCLUDE_DIR OR NOT CLBLAST_LIBRARY)
    add_feature_info(OpenCL FALSE "needs OpenCL's headers and loader, and CLBlast")
    return()
endif()

# The host's preprocessor makes each program one text, which the device compiles on first use.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/opencl)
foreach(program IN LISTS gpu_programs)
    foreach(type IN LISTS gpu_types_${program})
        set(text ${folder}/${program}_${type}.i)
        add_custom_command(OUTPUT ${text}
            COMMAND ${CMAKE_C_COMPILER} -E -P -x c -undef -nostdinc -D__OPENCL_VERSION__=120
                -DLK_COMPUTE=${type} -I${PROJECT_SOURCE_DIR} -I${RANDOM123_INCLUDE_DIR}
                -include kernels/gpu/prelude/opencl.h -include kernels/gpu/${program}.h
                -include kernels/gpu/prelude/typed.inc -MD -MF ${text}.d -MT ${text} -o ${text}
                ${CMAKE_CURRENT_SOURCE_DIR}/gpu/${program}.cl
            DEPENDS gpu/${program}.cl DEPFILE ${text}.d
            COMMENT "Preparing OpenCL kernels ${program}.cl for ${type}" VERBATIM)
    endforeach()
endforeach()
lockstep_embed_programs(${folder}/programs.c ${folder}/<program>_<type>.i)

file(GLOB opencl_sources CONFIGURE_DEPENDS opencl/*.c)
lockstep_add_module(opencl ${gpu_host_sources} ${opencl_sources} ${folder}/programs.c)
target_include_directories(lockstep_opencl SYSTEM PRIVATE ${CLBLAST_INCLUDE_DIR})
target_link_libraries(lockstep_opencl PRIVATE OpenCL::OpenCL ${CLBLAST_LIBRARY})
add_feature_info(OpenCL TRUE "with CLBlast")
