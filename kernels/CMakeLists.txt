if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(all_variants generic avx2 avx512)
else()
    set(all_variants generic)
endif()
set(LOCKSTEP_CPU_VARIANTS "${all_variants}" CACHE STRING "Instruction sets to build kernels for")
set(flags_avx2 -march=haswell -mtune=generic)
set(flags_avx512 -march=skylake-avx512 -mtune=generic -mprefer-vector-width=512)

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.c)
foreach(variant IN LISTS LOCKSTEP_CPU_VARIANTS)
    lockstep_add_module(cpu_${variant} ${cpu_sources})
    target_compile_definitions(lockstep_cpu_${variant} PRIVATE LK_CPU_VARIANT="${variant}")
    target_compile_options(lockstep_cpu_${variant} PRIVATE
        ${flags_${variant}} -fno-trapping-math -ffp-contract=fast)
    target_link_libraries(lockstep_cpu_${variant} PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C)
endforeach()
add_feature_info(CPU TRUE "kernels for ${LOCKSTEP_CPU_VARIANTS}")

if(TARGET lockstep_cpu_avx512)
    include(CheckCSourceCompiles)
    check_c_source_compiles([[int main(void) { __asm__("vdpbf16ps %zmm0, %zmm0, %zmm0"); }]]
        LOCKSTEP_ASSEMBLES_BF16)
    if(LOCKSTEP_ASSEMBLES_BF16)
        target_compile_definitions(lockstep_cpu_avx512 PRIVATE LK_BF16_TILES)
    endif()
    add_feature_info("AVX-512 bfloat16" LOCKSTEP_ASSEMBLES_BF16
        "own products beside oneDNN's; needs binutils 2.33 or newer")
endif()

include(gpu/modules.cmake)
