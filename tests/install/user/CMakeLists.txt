# A user's project. It takes Lockstep from the git URL in FROM_GIT, the folder in FROM_FOLDER, or
# else from an installation.
cmake_minimum_required(VERSION 3.22)
project(user C)

if(FROM_GIT)
    include(FetchContent)
    FetchContent_Declare(lockstep GIT_REPOSITORY ${FROM_GIT} GIT_TAG ${TAG})
    FetchContent_MakeAvailable(lockstep)
elseif(FROM_FOLDER)
    add_subdirectory(${FROM_FOLDER} lockstep)
else()
    find_package(lockstep 0.1 REQUIRED)
endif()

if(CMAKE_BUILD_TYPE OR CMAKE_C_STANDARD OR TARGET test_support OR TARGET iris)
    message(FATAL_ERROR "Lockstep's settings, tests or examples have reached its user")
endif()

add_executable(fit_line fit_line.c)
target_link_libraries(fit_line PRIVATE lockstep::lockstep)
install(TARGETS fit_line)

file(CONFIGURE OUTPUT ported.c CONTENT
    "#include <cten.h>\nint main(void) { cten_initilize(); cten_finalize(); }\n")
add_executable(ported ${PROJECT_BINARY_DIR}/ported.c)
target_link_libraries(ported PRIVATE lockstep::cten)

if(FORTRAN_SOURCE)
    enable_language(Fortran)
    add_executable(from_fortran ${FORTRAN_SOURCE})
    target_link_libraries(from_fortran PRIVATE lockstep::fortran)
endif()
