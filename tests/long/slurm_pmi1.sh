#!/usr/bin/env bash
# Intel MPI on Slurm's PMI-1, which sets no variable of its own, trains under the job scripts. It
# takes the place of MPICH, whose binary interface it shares, in a build by other_mpis.sh.
# Usage: LOCKSTEP_BUILD=FOLDER/build tests/support/run-test.sh bash $PWD/tests/long/slurm_pmi1.sh
set -euo pipefail
intel=$LOCKSTEP_BUILD/intel-mpi
[[ -d $intel ]] || micromamba create -qy -p "$intel" --override-channels -c conda-forge --no-deps impi_rt
# shellcheck source=tests/support/cluster.sh
source "$LOCKSTEP_SOURCE/tests/support/cluster.sh"
unruly+=(--exact --steps 4)
train 0 1 alone

export I_MPI_PMI_LIBRARY=${I_MPI_PMI_LIBRARY:-libpmi.so.0} I_MPI_ROOT=$intel I_MPI_FABRICS=ofi
export FI_PROVIDER_PATH=$intel/lib FI_PROVIDER=tcp FI_TCP_IFACE=lo
submit "$scripts/cpu-nodes.sbatch" env LD_PRELOAD="$intel/lib/libmpi.so.12" \
    LD_LIBRARY_PATH="$intel/lib" I_MPI_DEBUG=1 "${unruly[@]}" --out connected
ends_as COMPLETED 0
expect_once 'Intel\(R\) MPI Library'
expect_once '^rank 3 of 4 '
oracle same_runs 0 alone connected
