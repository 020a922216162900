#!/usr/bin/env bash
# On several GPUs, batch norm's exchanges and the gradients' buckets are inside one CUDA graph, and
# the hosts do not meet. A rank that fails or has no rows does no harm.
# shellcheck source=tests/cuda_double/setup.sh
source "$LOCKSTEP_SOURCE/tests/cuda_double/setup.sh"
oracle survival make
export CUDA_DOUBLE_GPUS=3

# An epoch has three steps. The last has one row, so all ranks but one have none.
train=(unruly_trainer --data rows.h5 --batch 37 --optimizer sgd --lr 0.1 --bucket-size 1
    --log-every 1 --no-eval --timeout 60)

# counted RUN FLAGS...: on two GPUs.
counted() {
    CUDA_DOUBLE_COUNTS=$1 expect_status 0 ranks 2 \
        env LD_PRELOAD="${LD_PRELOAD:-} libcuda.so.1" "${train[@]}" --device cuda --out "$@"
}

# expect_more SHORT LONG COUNTER TEST NUMBER: what the longer run adds, on each rank.
expect_more() {
    local rank added
    for rank in 0 1; do
        added=$(awk -v name="$3" '$1 == name { n = $2 - n } END { print n }' "$1.$rank" "$2.$rank")
        test "$added" "$4" "$5" || fail "$2 adds $added $3 on rank $rank, which is not $4 $5"
    done
}

# By the third epoch each pass has been captured. A step of the fourth has one exchange in each
# direction and several buckets, of which the host starts only the last.
counted short --epochs 3
CUDA_DOUBLE_SEED=1 counted long --epochs 4
grep -q '^meetings [1-9]' short.0 || fail "the meetings of the start were not seen"
expect_more short long meetings -eq 0
expect_more short long graph_launches -eq 3
expect_more short long groups_issued -eq 3
expect_more short long groups_run -ge $((3 * (2 + 2)))
expect_more short long kernels_beside -ge 2
expect_status 0 "${train[@]}" --device cpu --out cpu --epochs 4
oracle same_runs 1e-4 cpu long

# 19 and 18 rows make two passes, the second with one row and none.
CUDA_DOUBLE_SEED=2 counted micro_short --epochs 3 --micro-batch 18
counted micro_long --epochs 4 --micro-batch 18
expect_more micro_short micro_long meetings -eq 0
expect_more micro_short micro_long graph_launches -eq $((2 * 2 + 1))
expect_status 0 ranks 2 "${train[@]}" --device cpu --out micro_cpu --epochs 4 --micro-batch 18
oracle same_runs 1e-4 micro_cpu micro_long

# Three ranks; and one rank that calls the model while the other replays it.
CUDA_DOUBLE_SEED=3 expect_status 0 ranks 3 "${train[@]}" --device cuda --out three --epochs 4 --shard-optimizer
CUDA_DOUBLE_SEED=4 counted mixed --epochs 4 --cue eager --cue-rank 1 --replay
oracle same_runs 1e-4 cpu three mixed

# The gradients are narrowed inside the graph.
CUDA_DOUBLE_SEED=6 counted narrow --epochs 4 --exchange bf16
oracle same_runs 1e-2 cpu narrow
expect_status 1 oracle same_runs 1e-6 long narrow

expect_status 0 "${train[@]}" --device cuda --out exact1 --steps 5 --exact --micro-batch 8
CUDA_DOUBLE_SEED=5 counted exact2 --steps 5 --exact --micro-batch 8
oracle same_runs 0 exact1 exact2

# Local statistics are not exchanged: there is just the one bucket.
counted local_short --steps 2 --batch-norm local --bucket-size 1M
counted local_long --steps 6 --batch-norm local --bucket-size 1M
expect_more local_short local_long meetings -eq 0
expect_more local_short local_long groups_run -eq 4

# Faults in step 11, when the other rank is inside a graph.
faulty=(mpirun -np 2 "${train[@]}" --device cuda --epochs 5 --replay --cue-rank 1 --cue-step 11)
ends_job "rank 1 had failed: .*packed.h5" "${faulty[@]}" --out unreadable --cue unreadable --data packed.h5 --memory-budget 1000 --cue-steps 5
ends_job "rank 1 on .* has kept rank 0 waiting" "${faulty[@]}" --out frozen --cue STOP --timeout 2
CUDA_DOUBLE_NCCL=error CUDA_DOUBLE_NCCL_AFTER=60 ends_job "NCCL failed .* on rank 1" "${faulty[@]}" --out broken
