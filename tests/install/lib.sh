# shellcheck shell=bash
# For tests of an installed Lockstep. Source tests/support/lib.sh first.
unset LOCKSTEP_MODULE_PATH

install_build() {
    ! grep -q '^LOCKSTEP_SANITIZE:BOOL=ON' "$LOCKSTEP_BUILD/CMakeCache.txt" ||
        skip "a user's program cannot link to a sanitized library"
    cmake --install "$LOCKSTEP_BUILD" --prefix "$PWD/$1" >install.log
}

# Sets `libdir`, which is lib or lib64 as the system has it.
use_prefix() {
    libdir=$(dirname "$(find "$PWD/$1" -name liblockstep.so)")
    export PATH=$PWD/$1/bin:$PATH PKG_CONFIG_PATH=$libdir/pkgconfig
}

# trains_on_iris PREFIX: with that prefix's programs and example data, on 2 ranks. The other
# trainers only start.
trains_on_iris() {
    local model
    for model in resnet gpt field onnx; do
        expect_status 0 "$1/bin/train_$model" --help
    done
    rm -rf iris-run iris.h5
    "$1/bin/lockstep" import "$1/share/doc/lockstep/examples/iris.csv" --no-header --ignore-lines 1-3 --label 5 -o iris.h5
    expect_status 0 ranks 2 "$1/bin/train_mlp" --data iris.h5 --out iris-run --device cpu \
        --hidden 16 --standardize --holdout 0.2 --lr 0.05 --steps 60 --threads 1
    expect_once 'rank 1 of 2'
    jq -se 'map(select(.split == "test"))[-1].accuracy > 0.85' iris-run/metrics.jsonl ||
        fail "it did not learn: $(cat last.log)"
}

# fits_line PROGRAM: runs a build of user/fit_line.c on 2 ranks.
fits_line() {
    expect_status 0 ranks 2 "$1"
    expect_once '^2 ranks: y = 2\.000 x \+ 1\.000$'
}
