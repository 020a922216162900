# The architectures, which the trainers and the command share.
file(GLOB models CONFIGURE_DEPENDS models/*.c)
add_library(lockstep_models STATIC ${models})
target_include_directories(lockstep_models PUBLIC .)
target_link_libraries(lockstep_models PUBLIC lockstep::lockstep m)

# Each file is one program, built on the public headers alone.
add_custom_target(lockstep_programs)
add_dependencies(lockstep_programs lockstep_command)
file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS examples)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE lockstep_models MPI::MPI_C)
    add_dependencies(lockstep_programs ${name})
endforeach()
