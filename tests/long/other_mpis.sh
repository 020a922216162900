#!/usr/bin/env bash
# Installs without root, on conda-forge's compilers and libraries with MPICH or Open MPI 5, and runs
# the tests that launch ranks, Slurm's included. FOLDER is kept, so a second run is short.
# Usage: [TESTS=REGEX] tests/long/other_mpis.sh [FOLDER mpich|openmpi [CMAKE_FLAG...]]
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
folder=$(realpath -m "${1:-work}")
"$source/tools/install-without-root.sh" "$folder" --mpi "${2:-mpich}" "${@:3}"
export PATH=$folder/env/bin:$PATH

needed=$(ldd "$folder"/env/bin/lockstep "$folder"/env/lib/lockstep/*cpu*.so)
if grep -E 'lib(mpi|hdf5|dnnl|gomp|jansson|csv|z)\.so' <<<"$needed" | grep -vF "$folder/"; then
    echo "FAIL: these libraries are not the environment's" >&2
    exit 1
fi

mapfile -t programs < <(basename -s .c "$source"/tests/programs/*.c)
[[ -z ${TESTS:-} ]] || programs=(all)
micromamba run -p "$folder/env" cmake "$folder/build" -DLOCKSTEP_TESTS=ON
micromamba run -p "$folder/env" cmake --build "$folder/build" -j "$(nproc)" --target "${programs[@]}"
LOCKSTEP_PYTHON=$folder/env/bin/python ctest --test-dir "$folder/build" --output-on-failure \
    -R "${TESTS:-^system\.(launch|collectives|batch_norm|exact|resume|watchdog|slurm)$}"
