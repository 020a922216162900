# Each file is one program, built on the public headers alone.
file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS examples)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE lockstep::lockstep MPI::MPI_C m)
endforeach()
