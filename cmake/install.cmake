# What `cmake --install` copies. Every path between the parts is relative, so the prefix may move.
include(CMakePackageConfigHelpers)

set(libraries lockstep lockstep_cten)
set(pkg_config_names lockstep)
if(TARGET lockstep_fortran)
    list(APPEND libraries lockstep_fortran)
    list(APPEND pkg_config_names lockstep-fortran)
    install(FILES ${LOCKSTEP_FORTRAN_MODULE_DIRECTORY}/lockstep.mod
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep/fortran COMPONENT main)
endif()
set(programs "")
if(LOCKSTEP_PROGRAMS)
    set(programs lockstep_command train_mlp train_resnet train_gpt train_field train_onnx)
endif()
get_property(modules GLOBAL PROPERTY LOCKSTEP_MODULES)

# Dependencies outside the system's folders, as on most clusters, are found where they were linked.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
set_property(TARGET ${programs} ${libraries} ${modules} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ${libraries} EXPORT lockstep COMPONENT main)
if(programs)
    install(TARGETS ${programs} COMPONENT main)
endif()
foreach(module IN LISTS modules)
    set(component main)
    if(module MATCHES "_(cuda|nccl)$")
        set(component cuda)
    elseif(module MATCHES "_opencl$")
        set(component opencl)
    endif()
    install(TARGETS ${module} DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT ${component})
endforeach()

install(DIRECTORY include/lockstep TYPE INCLUDE COMPONENT main)
install(DIRECTORY slurm DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep
    USE_SOURCE_PERMISSIONS COMPONENT main)
install(DIRECTORY docs examples TYPE DOC COMPONENT main PATTERN CMakeLists.txt EXCLUDE)
install(FILES README.md TYPE DOC COMPONENT main)

# The public headers include no other library's, so the exported targets are the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepConfig.cmake
    DESTINATION ${package_folder} COMPONENT main)
write_basic_package_version_file(lockstepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
    DESTINATION ${package_folder} COMPONENT main)

foreach(folder INCLUDEDIR DOCDIR)
    file(RELATIVE_PATH lib_to_${folder} ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_${folder}})
endforeach()
foreach(name IN LISTS pkg_config_names)
    configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT main)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
    include(cmake/package.cmake)
endif()
