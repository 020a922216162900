lockstep_add_test(system.install bash ${CMAKE_CURRENT_SOURCE_DIR}/test_install.sh)
lockstep_add_test(system.package bash ${CMAKE_CURRENT_SOURCE_DIR}/test_package.sh)
