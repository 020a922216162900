# The objects are a target of their own, so that unit tests can reach inside the library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/src/compat/[^/]*$")
add_library(lockstep_objects OBJECT ${sources})
target_compile_definitions(lockstep_objects PRIVATE LK_VERSION="${PROJECT_VERSION}")
set_property(SOURCE core/module.c APPEND PROPERTY COMPILE_DEFINITIONS
    LK_MODULE_VERSION="${LOCKSTEP_MODULE_VERSION}")
foreach(variant IN LISTS LOCKSTEP_CPU_VARIANTS)
    string(TOUPPER ${variant} variant)
    set_property(SOURCE core/device.c APPEND PROPERTY COMPILE_DEFINITIONS LK_HAS_CPU_${variant})
endforeach()
target_link_libraries(lockstep_objects PUBLIC HDF5::HDF5 MPI::MPI_C ZLIB::ZLIB PkgConfig::JANSSON
    PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::XXHASH ${CSV_LIBRARY} Threads::Threads
    ${CMAKE_DL_LIBS} m lockstep_format_LZF)

add_library(lockstep SHARED)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep PRIVATE $<BUILD_INTERFACE:lockstep_objects>)
target_include_directories(lockstep PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# It may leave an exit handler behind, so it is never unloaded.
target_link_options(lockstep PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(lockstep PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
get_property(modules GLOBAL PROPERTY LOCKSTEP_MODULES)
add_dependencies(lockstep ${modules})

include(compat/compat.cmake)
