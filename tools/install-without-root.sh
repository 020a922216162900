#!/usr/bin/env bash
# Builds and installs Lockstep on any x86-64 Linux, with conda-forge's compilers and libraries.
# It needs micromamba, mamba or conda, and about 3 GB in FOLDER. Run it again to rebuild.
# Usage: install-without-root.sh FOLDER [--mpi openmpi|mpich|site] [CMAKE_FLAG...]
# "site" takes the MPI whose mpicc is on the PATH, and with it the compilers that are there.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
refuse() { echo "install-without-root: $*" >&2 && exit 2; }

[[ ${1:--} != -* ]] || refuse "usage: $0 FOLDER [--mpi openmpi|mpich|site] [CMAKE_FLAG...]"
folder=$(realpath -m -- "$1") mpi=openmpi
shift
if [[ ${1:-} == --mpi ]]; then
    mpi=${2:-}
    [[ $mpi =~ ^(openmpi|mpich|site)$ ]] || refuse "--mpi is '$mpi', but must be openmpi, mpich or site"
    shift 2
fi
[[ $folder != *[[:space:]]* ]] || refuse "conda's compilers cannot work in a folder with blanks in its path"
[[ $mpi != site ]] || command -v mpicc >/dev/null || refuse "there is no mpicc; load the site's MPI module"
conda=$(type -P "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}" | head -n 1) || true
[[ -n $conda ]] || refuse "this needs micromamba, mamba or conda; see docs/install.md"

choice="s/^openmpi\$/$mpi/"
[[ $mpi != site ]] || choice='/^openmpi$/d; /-compiler$/d'
mapfile -t packages < <(sed -n -e '1,/^dependencies:/d' -e 's/ *#.*//' -e 's/^  - //p' \
    "$source/tools/packages/conda.yml" | sed "$choice")
made=$folder/.lockstep-packages
if [[ ! -e $made && -d $folder && -n $(ls -A "$folder") ]]; then
    refuse "$folder is not empty, and was not made by this script"
fi
mkdir -p "$folder" && touch "$made"
if [[ $(<"$made") != "${packages[*]}" ]]; then
    rm -rf "$folder/env" "$folder/build"
    "$conda" create -y -q -p "$folder/env" --override-channels -c conda-forge "${packages[@]}"
    CONDA_PREFIX=$folder/env PATH=$folder/env/bin:$PATH "$source/tools/conda-extras.sh"
    echo "${packages[*]}" >"$made"
fi

inside=("$conda" run -p "$folder/env")
[[ ${conda##*/} != conda ]] || inside+=(--no-capture-output)
"${inside[@]}" cmake -S "$source" -B "$folder/build" -G Ninja -DLOCKSTEP_TESTS=OFF \
    -DCMAKE_PREFIX_PATH="$folder/env" -DCMAKE_INSTALL_PREFIX="$folder/env" \
    -DCMAKE_INSTALL_LIBDIR=lib -DIconv_IS_BUILT_IN=OFF "$@"
"${inside[@]}" cmake --build "$folder/build" -j "$(nproc)" --target install

echo "Lockstep is installed. To use it:"
printf '    export PATH=%q:"$%s"\n' "$folder/env/bin" PATH
