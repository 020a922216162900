#!/usr/bin/env bash
# Each rank gets a GPU of its own under every binding, or the launch is refused.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
doctor=(lockstep doctor --megabytes 1)

# bound FIRST SECOND: two ranks, with these as their CUDA_VISIBLE_DEVICES.
bound() {
    timeout 60 mpirun -np 1 env CUDA_VISIBLE_DEVICES="$1" "${doctor[@]}" : \
        -np 1 env CUDA_VISIBLE_DEVICES="$2" "${doctor[@]}"
}

# As under mpirun or --gpus-per-node, and then under --gpus-per-task=1.
expect_status 0 ranks 2 "${doctor[@]}"
expect_once "^ +0 .* cuda:0 \(test double 0,"
expect_once "^ +1 .* cuda:1 \(test double 1,"
expect_once "transport: NCCL"
expect_status 0 bound 0 1
expect_once "^ +0 .* cuda:0 \(test double 0,"
expect_once "^ +1 .* cuda:0 \(test double 1,"

refused "ranks 0 and 1 on .* would share one GPU.* --transport mpi" bound 0 0
refused "ranks 0 and 2 on .* the node has 4 ranks, and rank 2 sees 2 GPUs" ranks 4 "${doctor[@]}"
CUDA_DOUBLE_GPUS=1 expect_status 0 ranks 2 "${doctor[@]}" --transport mpi
expect_once "^ +1 .* cuda:0 "

CUDA_DOUBLE_NCCL=connect expect_status 1 ranks 2 "${doctor[@]}"
expect_once "on rank 1 on .*invalid device ordinal.*--gpus-per-node.*NCCL_SOCKET_IFNAME"

CUDA_DOUBLE_GPUS=0 refused "sees no GPU" "${doctor[@]}" --device cuda
CUDA_DOUBLE_GPUS=0 expect_status 0 "${doctor[@]}"
expect_once "^ +0 .* cpu "
rm modules/liblockstep_nccl.so
refused "nccl module was not built.*--transport mpi" ranks 2 "${doctor[@]}"
rm modules/liblockstep_cuda.so
refused "an NVIDIA GPU is present but cannot be used.*--device cpu" "${doctor[@]}"
