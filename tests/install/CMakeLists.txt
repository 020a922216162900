lockstep_add_test(system.install bash ${CMAKE_CURRENT_SOURCE_DIR}/test_install.sh)
