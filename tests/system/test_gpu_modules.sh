#!/usr/bin/env bash
# Each GPU module that was built finds its libraries and has the CPU's kernels, and a missing
# driver is named. None of this needs a GPU.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
cuda=$LOCKSTEP_MODULE_PATH/liblockstep_cuda.so opencl=$LOCKSTEP_MODULE_PATH/liblockstep_opencl.so
[[ -e $cuda || -e $opencl ]] || skip "no GPU module was built"

kernels_in() {
    nm -D --defined-only "$@" | grep -oE 'lk_kernel_\w+' | sort -u
}

# kernels/calls/linear.h, and a chain after a product, are for the CPU alone.
kernels_in "$LOCKSTEP_MODULE_PATH"/liblockstep_cpu_*.so |
    grep -vE '_(linear(_delta)?|(linear|matmul)_chain)$' >wanted
grep -q lk_kernel_matmul wanted || fail "the CPU's kernels were not found"
for module in "$cuda" "$opencl"; do
    [[ -e $module ]] || continue
    missing=$(kernels_in "$module" | comm -13 - wanted)
    [[ -z $missing ]] || fail "${module##*/} lacks:"$'\n'"$missing"
    ldd -r "$module" >last.log 2>&1
    ! grep -E 'not found|undefined symbol' last.log || fail "${module##*/} cannot be loaded"
done

if [[ -e $cuda ]]; then
    CUDA_VISIBLE_DEVICES='' refused "no cuda device was found: .*NVIDIA driver" \
        lockstep doctor --device cuda
fi
if [[ -e $opencl ]]; then
    mkdir no-drivers
    OCL_ICD_VENDORS=$PWD/no-drivers refused "no OpenCL driver is installed" \
        lockstep doctor --device opencl
fi
