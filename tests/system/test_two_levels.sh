#!/usr/bin/env bash
# Sums within nodes and between them: on equal nodes whose ranks alternate, and on unequal ones.
# shellcheck source=tests/support/two_hosts.sh
source "$LOCKSTEP_SOURCE/tests/support/two_hosts.sh"

both="shared memory within nodes and MPI between them$"
expect_status 0 timeout 120 mpirun -np 4 --host 10.9.0.1:2,10.9.0.2:2 --map-by node collectives
expect_once "right on 4 ranks, over $both"
expect_status 0 timeout 120 mpirun -np 3 --host 10.9.0.1:1,10.9.0.2:2 -x LOCKSTEP_ALL_REDUCE=mpi \
    collectives
expect_once "right on 3 ranks, over $both"

# Each node divides the update among its ranks, and the first saves it. Unequal nodes repeat it.
oracle mlp make
task=(awkward_task --data values.h5 --batch 34 --clip-norm 0.5 --log-every 1 --device cpu --exact
    --micro-batch 4 --root --ema 0.5 --no-eval --freeze 'input.*')
expect_status 0 "${task[@]}" --out whole --steps 4
expect_status 0 timeout 120 mpirun -np 4 --host 10.9.0.1:2,10.9.0.2:2 --map-by node "${task[@]}" \
    --out changing --steps 2
expect_once ' 1\.1 MB of optimizer state on rank 0'
expect_status 0 timeout 120 mpirun -np 3 --host 10.9.0.1:2,10.9.0.2:1 "${task[@]}" --out changing \
    --steps 4
expect_once ' 2\.1[0-9] MB of optimizer state on rank 0'
oracle same_runs 0 whole changing
