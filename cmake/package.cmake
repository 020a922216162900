# Debian packages, made by `cpack`. Each GPU module is a package of its own, so that the main one
# depends on no GPU library.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "data-parallel training of neural networks, in C on MPI")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME lockstep)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The library, its headers, the lockstep command and the trainers.")
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "lockstep-cuda, lockstep-opencl, libopenmpi-dev, pkg-config")

set(CPACK_DEBIAN_OPENCL_DESCRIPTION "The module for OpenCL devices.")
set(CPACK_DEBIAN_OPENCL_PACKAGE_DEPENDS "lockstep (= ${PROJECT_VERSION})")

# CUDA seldom comes from the distribution's packages, so dpkg cannot name its libraries.
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The modules for NVIDIA GPUs. They need CUDA's libraries and NCCL.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "lockstep (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)

include(CPack)
