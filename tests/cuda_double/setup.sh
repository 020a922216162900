# shellcheck shell=bash
# Makes "cuda" the test double, for the rest of a test.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

export LD_LIBRARY_PATH=$LOCKSTEP_BUILD/tests/cuda_double/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
mkdir modules
ln -s "$LOCKSTEP_MODULE_PATH"/liblockstep_cpu_*.so \
    "$LOCKSTEP_BUILD"/tests/cuda_double/lib/liblockstep_*.so modules
export LOCKSTEP_MODULE_PATH=$PWD/modules
unset CUDA_VISIBLE_DEVICES NCCL_HOSTID

# has_cudnn convolution|attention: whether that path was built.
has_cudnn() {
    grep -q "lk_cudnn_$1_planner" "$LOCKSTEP_MODULE_PATH/liblockstep_cuda.so"
}
