#!/usr/bin/env bash
# On Debian or Ubuntu: installs the packages, builds, imports Fashion-MNIST and trains on two ranks.
# Run it again and it continues where it was. Flags go to train_mlp.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/install-packages.sh build example
cmake -S . -B build
cmake --build build -j "$(nproc)" --target lockstep_programs

mkdir -p runs
[[ -e runs/fashion.h5 ]] || build/bin/lockstep import /usr/share/datasets/fashion-mnist -o runs/fashion.h5

# Open MPI refuses root, and more ranks than cores, unless it is told otherwise.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
set -x
mpirun -np 2 --oversubscribe --bind-to none build/bin/train_mlp --data runs/fashion.h5 \
    --out runs/quickstart --device cpu --epochs 10 --schedule cosine "$@"
