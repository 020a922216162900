# liblockstep_fortran and lockstep.mod, and the example that uses them.
if(LOCKSTEP_FORTRAN)
    if(NOT CMAKE_Fortran_COMPILER)
        unset(CMAKE_Fortran_COMPILER CACHE) # it may have been installed since
    endif()
    include(CheckLanguage)
    check_language(Fortran)
endif()
if(NOT LOCKSTEP_FORTRAN OR NOT CMAKE_Fortran_COMPILER)
    add_feature_info(Fortran FALSE "needs a Fortran 2018 compiler")
    return()
endif()
enable_language(Fortran)
if(CMAKE_Fortran_COMPILER_ID STREQUAL GNU)
    set(fortran_flags -std=f2018 -Wall)
endif()
include(CheckFortranSourceCompiles)
list(JOIN fortran_flags " " CMAKE_REQUIRED_FLAGS)
check_fortran_source_compiles([[
subroutine stop_with(message, values)
    character(*) :: message
    type(*) :: values(..)
    if (rank(values) > 0) error stop message
end
end]] LOCKSTEP_HAS_FORTRAN_2018 SRC_EXT f90)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT LOCKSTEP_HAS_FORTRAN_2018)
    add_feature_info(Fortran FALSE "${CMAKE_Fortran_COMPILER} lacks Fortran 2018; gfortran 8 has it")
    return()
endif()
add_feature_info(Fortran TRUE "for ${CMAKE_Fortran_COMPILER_ID} ${CMAKE_Fortran_COMPILER_VERSION}")

set(LOCKSTEP_FORTRAN_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/fortran)
add_library(lockstep_fortran SHARED fortran/lockstep_c.f90 fortran/lockstep_calls.f90
    fortran/lockstep.f90 fortran/fields.c fortran/refuse.c)
add_library(lockstep::fortran ALIAS lockstep_fortran)
set_target_properties(lockstep_fortran PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
    EXPORT_NAME fortran Fortran_MODULE_DIRECTORY ${LOCKSTEP_FORTRAN_MODULE_DIRECTORY}
    LINKER_LANGUAGE Fortran)
target_link_libraries(lockstep_fortran PRIVATE lockstep::lockstep)
target_include_directories(lockstep_fortran PUBLIC
    $<BUILD_INTERFACE:${LOCKSTEP_FORTRAN_MODULE_DIRECTORY}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lockstep/fortran>)
target_compile_options(lockstep_fortran PRIVATE "$<$<COMPILE_LANGUAGE:Fortran>:${fortran_flags}>")

if(LOCKSTEP_PROGRAMS)
    find_package(MPI QUIET COMPONENTS Fortran)
endif()
if(LOCKSTEP_PROGRAMS AND MPI_Fortran_HAVE_F08_MODULE)
    add_executable(train_fortran examples/train_fortran.f90)
    target_link_libraries(train_fortran PRIVATE lockstep::fortran MPI::MPI_Fortran)
endif()
