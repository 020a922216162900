# The rows of docs/porting.md, and a whole cTensor program, on the shared libraries alone.
file(GLOB rows CONFIGURE_DEPENDS rows_*.c)
add_executable(test_porting porting.c ${rows} ../support/unit.c)
target_link_libraries(test_porting PRIVATE lockstep::cten lockstep::lockstep PkgConfig::CHECK m)
target_compile_definitions(test_porting PRIVATE
    $<TARGET_PROPERTY:test_support,INTERFACE_COMPILE_DEFINITIONS>)
target_compile_options(test_porting PRIVATE -O0) # long lists of calls, slow to optimise
lockstep_add_test(porting.rows $<TARGET_FILE:test_porting>)
lockstep_add_test(porting.page awk -f ${CMAKE_CURRENT_SOURCE_DIR}/check_page.awk
    ${rows} ${PROJECT_SOURCE_DIR}/docs/porting.md)

add_executable(ctensor_program ctensor_program.c)
target_link_libraries(ctensor_program PRIVATE lockstep::cten)
target_compile_options(ctensor_program PRIVATE -pedantic)
lockstep_add_test(porting.program $<TARGET_FILE:ctensor_program>)
