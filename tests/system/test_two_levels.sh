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
