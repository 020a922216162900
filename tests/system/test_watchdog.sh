#!/usr/bin/env bash
# A rank that goes wrong ends the job with a message that names it; one that is only busy does not.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
host=$(hostname)
gradients="'the gradient all-reduce'"

ends_job "rank 2 on $host has kept rank [01] waiting in $gradients for 1 s" \
    mpirun -np 3 misbehave freeze 2 1
ends_job "rank 0 on $host has kept rank [12] waiting in $gradients" \
    env LOCKSTEP_SHARED_MEMORY=0 mpirun -np 3 misbehave slow-then-freeze 0 1

# mpirun notices these itself. Told to carry on, it is as idle as srun.
ends_job "rank 1" mpirun -np 2 misbehave exit 1 30
ends_job "rank 1|PID [0-9]+ RUNNING AT" mpirun -np 2 misbehave die 1 30
if [[ $(mpirun --version) == *"Open MPI) 4."* ]]; then
    ends_job "rank 1 on $host has kept rank 0 waiting in $gradients" \
        mpirun -np 2 --mca orte_allowed_exit_without_sync 1 misbehave exit 1 1
fi

# Ranks that wait for each other are found without any time limit.
ends_job "diverged: rank 0 on $host is in 'saving', but rank [12] on $host is in $gradients" \
    mpirun -np 3 misbehave save 0 0
ends_job "rank 1 on $host is in 'lk_comm_free'" mpirun -np 2 misbehave free 1 2
ends_job "rank 0 on $host is in 'lk_comm_free'" mpirun -np 2 misbehave free 0 2
ends_job "rank 1 had failed: its disk is on fire" mpirun -np 2 misbehave error 1 2
ends_job "its GPU fell off the bus" mpirun -np 3 misbehave break 2 30
ends_job "rank 0 on $host sums 4000 bytes of float32, but rank 1 on $host sums 3992" \
    mpirun -np 2 misbehave size 1 2

expect_status 0 ranks 3 misbehave slow 0 1.5
expect_once finished
expect_status 0 ranks 2 misbehave suspend 1 2
expect_once finished
