# Compiler settings for every target, and the rule that makes a device module.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(LOCKSTEP_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lockstep)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE)
if(NOT PROJECT_IS_TOP_LEVEL)
    # The parent may have no build type, or flags under which the checks for NaN would vanish.
    add_compile_options($<$<CONFIG:>:-O3> $<$<COMPILE_LANGUAGE:C>:-fno-fast-math>)
endif()
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes;-fno-math-errno>")
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 11)
    # These warn of designated initializers too, if a compound literal is among them.
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wno-missing-field-initializers>)
endif()
add_link_options(LINKER:--as-needed)
if(LOCKSTEP_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror>)
endif()
if(LOCKSTEP_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:${sanitizers}>")
    add_link_options(${sanitizers})
endif()

# Every target gets the whole C library, which before glibc 2.34 comes in parts.
find_package(Threads REQUIRED)
link_libraries($<BUILD_INTERFACE:Threads::Threads> $<BUILD_INTERFACE:${CMAKE_DL_LIBS}>
    $<BUILD_INTERFACE:rt> $<BUILD_INTERFACE:m>)

# The library loads only modules that were built from the same interface as itself.
file(GLOB interface CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/backend.h
    ${PROJECT_SOURCE_DIR}/kernels/calls/* ${PROJECT_SOURCE_DIR}/kernels/math/*
    ${PROJECT_SOURCE_DIR}/comm/nccl/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${interface})
set(digest "")
foreach(header IN LISTS interface)
    file(READ ${header} text)
    string(MD5 digest "${digest}${text}")
endforeach()
string(SUBSTRING ${digest} 0 12 digest)
set(LOCKSTEP_MODULE_VERSION ${PROJECT_VERSION}+${digest})
file(CONFIGURE OUTPUT module_version.c CONTENT "#include \"kernels/backend.h\"
LK_EXPORT const char lk_module_version[] = \"${LOCKSTEP_MODULE_VERSION}\";\n")
set(LOCKSTEP_MODULE_SOURCES ${PROJECT_SOURCE_DIR}/kernels/fault.c ${PROJECT_BINARY_DIR}/module_version.c)

# Makes the target lockstep_NAME, which lk_module_open(NAME) loads.
function(lockstep_add_module name)
    add_library(lockstep_${name} MODULE ${ARGN} ${LOCKSTEP_MODULE_SOURCES})
    set_target_properties(lockstep_${name} PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${LOCKSTEP_MODULE_DIRECTORY})
    target_link_options(lockstep_${name} PRIVATE LINKER:--no-undefined)
    set_property(GLOBAL APPEND PROPERTY LOCKSTEP_MODULES lockstep_${name})
endfunction()

# Sets `result` to the header's PREFIX_MAJOR.PREFIX_MINOR, or to 0 if there is no such header.
# A further argument is what follows MAJOR and MINOR in those names.
function(lockstep_header_version result header prefix)
    set(${result} 0 PARENT_SCOPE)
    if(EXISTS ${header})
        file(STRINGS ${header} lines REGEX "^#define ${prefix}_M(AJ|IN)OR${ARGN} ")
        if(lines MATCHES "MAJOR${ARGN} +([0-9]+).*MINOR${ARGN} +([0-9]+)")
            set(${result} ${CMAKE_MATCH_1}.${CMAKE_MATCH_2} PARENT_SCOPE)
        endif()
    endif()
endfunction()
