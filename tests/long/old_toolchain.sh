#!/usr/bin/env bash
# Builds with what RHEL 8 has, from conda-forge: gcc, g++ and gfortran 8.5, glibc 2.28, HDF5 1.10.5,
# and binutils from before 2.33. Then trains on two ranks, and continues on one. Needs micromamba.
# FOLDER is kept, so a second run is short.
# Usage: tests/long/old_toolchain.sh [FOLDER [CMAKE_FLAG...]]
set -eo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
folder=$(realpath -m "${1:-work}")
shift || true

create=(micromamba create -qy --override-channels -c conda-forge)
[[ -d $folder/env ]] || "${create[@]}" -p "$folder/env" gcc_linux-64=8 gxx_linux-64=8 \
    gfortran_linux-64=8 sysroot_linux-64=2.28 hdf5=1.10.5 openmpi 'onednn=*=*omp*' zlib jansson pcre2 \
    xxhash libutf8proc dlpack pkg-config libnetcdf libmatio liblzf libzip expat freexl libexif
# That gcc's package insists on newer ones.
[[ -d $folder/binutils ]] || "${create[@]}" -p "$folder/binutils" --no-deps 'binutils_impl_linux-64<2.33'
mkdir -p "$folder/tools"
ln -sf "$folder"/binutils/bin/*-conda-linux-gnu-as "$folder/tools/as"
ln -sf "$folder"/binutils/bin/*-conda-linux-gnu-ld "$folder/tools/ld"

eval "$(micromamba shell hook --shell bash)"
micromamba activate "$folder/env"
[[ -e $CONDA_PREFIX/include/stb_image_write.h ]] || "$source/tools/conda-extras.sh"
# The old linker cannot read this library's compressed debugging sections.
"$STRIP" --strip-debug "$("$CC" -print-libgcc-file-name)" -o "$folder/tools/libgcc.a"
export CFLAGS="$CFLAGS -B$folder/tools" FFLAGS="$FFLAGS -B$folder/tools"

cmake -S "$source" -B "$folder/build" -G Ninja -DLOCKSTEP_TESTS=OFF -DLOCKSTEP_OPENCL=OFF "$@"
! grep '^LOCKSTEP_ASSEMBLES_BF16:.*=1' "$folder/build/CMakeCache.txt" || exit 1
cmake --build "$folder/build" -j "$(nproc)" -- -k 0

cat >"$folder/train.sh" <<'END'
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
newest=$(objdump -T "$LOCKSTEP_BUILD"/{bin/*,lib/*.so,lib/lockstep/*.so} | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
[[ $(sort -V <<<"$newest"$'\nGLIBC_2.28' | tail -n 1) == GLIBC_2.28 ]] || fail "the build needs $newest"

lockstep import "$LOCKSTEP_SOURCE/examples/iris.csv" --no-header --ignore-lines 1-3 --label 5 --holdout 0.2 -o iris.h5
flags=(--data iris.h5 --device cpu --standardize --batch 30 --lr 0.01 --hidden 32 --exact)
for precision in fp32 bf16; do
    ranks 2 train_mlp "${flags[@]}" --precision $precision --out $precision --epochs 20
    ranks 1 train_mlp "${flags[@]}" --precision $precision --out $precision --epochs 40
    jq -se 'map(select(.split == "test"))[-1].accuracy >= 0.9' $precision/metrics.jsonl
done
[[ -e $LOCKSTEP_BUILD/lib/liblockstep_fortran.so ]] || fail "the Fortran module was left out"
END
LOCKSTEP_BUILD=$folder/build "$source/tests/support/run-test.sh" bash "$folder/train.sh"
