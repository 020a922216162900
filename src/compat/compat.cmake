# liblockstep_cten: cTensor's interface on our public one.
file(GLOB compat_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_library(lockstep_cten SHARED ${compat_sources})
add_library(lockstep::cten ALIAS lockstep_cten)
target_link_libraries(lockstep_cten PRIVATE lockstep::lockstep m)
target_link_options(lockstep_cten PRIVATE LINKER:--no-undefined)
target_include_directories(lockstep_cten
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/lockstep/compat>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lockstep/compat>
    PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/compat)
set_target_properties(lockstep_cten PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME cten)

# The example's table, as lines of FLOWER(...).
set(iris ${PROJECT_SOURCE_DIR}/examples/iris.csv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${iris})
file(STRINGS ${iris} flowers REGEX "^[0-9]")
list(JOIN flowers ")\nFLOWER(" flowers)
file(CONFIGURE OUTPUT compat/iris.inc CONTENT "FLOWER(${flowers})\n")
