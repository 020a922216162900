# The communicator is part of the main library. NCCL is a module, so that it loads only with CUDA.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(lockstep_objects PRIVATE ${sources})
