#!/usr/bin/env bash
# Builds without root as docs/install.md says, on conda-forge's compilers and libraries, and runs
# the tests there. Needs micromamba and about 3 GB; FOLDER is kept, so a second run is short.
# Usage: tests/long/conda_build.sh FOLDER [CMAKE_FLAG...]
set -eo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
folder=$(realpath -m "${1:?name a folder to build in}")
shift

[[ -d $folder/env ]] || micromamba create -qy -p "$folder/env" -f "$source/tools/packages/conda.yml"
eval "$(micromamba shell hook --shell bash)"
micromamba activate "$folder/env"
"$source/tools/conda-extras.sh"

cmake -S "$source" -B "$folder/build" -G Ninja -DCMAKE_INSTALL_PREFIX="$CONDA_PREFIX" "$@"
cmake --build "$folder/build" -j "$(nproc)"

needed=$(ldd "$folder"/build/bin/lockstep "$folder"/build/lib/lockstep/*cpu*.so)
if grep -E 'lib(mpi|hdf5|dnnl|gomp|jansson|csv|z)\.so' <<<"$needed" | grep -vF "$folder/"; then
    echo "FAIL: these libraries are not the environment's" >&2
    exit 1
fi
# The system's Slurm cannot launch this MPI; see docs/install.md.
LOCKSTEP_PYTHON=$CONDA_PREFIX/bin/python ctest --test-dir "$folder/build" -j "$(nproc)" \
    --output-on-failure -E '^system\.slurm$'
