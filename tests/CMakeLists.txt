# unit/test_*.c    Check suites; they may call the library's internals
# programs/*.c     programs that the system tests launch, often under mpirun
# system/test_*.sh the built programs, end to end; exit status 77 means skipped
# A folder with a CMakeLists.txt of its own adds tests that need more than that.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
# The tests' own code is not worth the time that optimizing it takes.
add_compile_options($<$<COMPILE_LANGUAGE:C>:-O1>)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC PkgConfig::CHECK lockstep_objects)
target_compile_definitions(test_support PUBLIC LK_MODULE_DIRECTORY="${LOCKSTEP_MODULE_DIRECTORY}"
    LK_SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")

function(lockstep_add_test name)
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/run-test.sh ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
        ENVIRONMENT LOCKSTEP_BUILD=${PROJECT_BINARY_DIR})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS unit/test_*.c programs/*.c)
foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support lockstep_objects)
    add_dependencies(${name} lockstep)
    if(source MATCHES "/unit/[^/]*$")
        string(REPLACE "test_" "unit." test ${name})
        lockstep_add_test(${test} $<TARGET_FILE:${name}>)
    endif()
endforeach()
target_link_libraries(guest PRIVATE OpenMP::OpenMP_C)
target_link_options(unruly_trainer PRIVATE LINKER:--wrap=pread,--wrap=pwrite,--wrap=lk_cache_pin
                    LINKER:--wrap=pthread_create)

file(GLOB scripts CONFIGURE_DEPENDS system/test_*.sh)
foreach(script IN LISTS scripts)
    get_filename_component(name ${script} NAME_WE)
    string(REPLACE "test_" "system." test ${name})
    lockstep_add_test(${test} bash ${script})
endforeach()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file IN LISTS folders)
    get_filename_component(folder ${list_file} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
