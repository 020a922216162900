#!/usr/bin/env bash
# Errors of the driver and the runtime end the run with their cause and what to do.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle mlp make

# fails CALL=ERROR STATUS MESSAGE, with the numbers of driver_types.h and cublas_api.h.
fails() {
    CUDA_DOUBLE_FAIL=$1 expect_status "$2" train_mlp --data classes.h5 --hidden 8 --device cuda --out run
    expect_once "$3"
    rm -rf run
}
CUDA_DOUBLE_DRIVER=0 fails cudaGetDeviceCount=35 2 "no NVIDIA driver is installed"
CUDA_DOUBLE_DRIVER=11040 fails cudaGetDeviceCount=35 2 "driver is for CUDA 11.4, and this build needs"
CUDA_VISIBLE_DEVICES=7 fails none 2 "sees no GPU with CUDA_VISIBLE_DEVICES='7'"
fails cudaSetDevice=46 1 "cudaSetDevice: .*exclusive mode"
fails cudaLibraryLoadData=209 1 "cudaLibraryLoadData: .*LOCKSTEP_CUDA_ARCHITECTURES"
fails cudaLibraryLoadData=999 1 "cudaLibraryLoadData: some error$"
fails cublasLtMatmulAlgoGetHeuristic=14 1 "on cuda:0: cublasLtMatmulAlgoGetHeuristic"
