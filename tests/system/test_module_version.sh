#!/usr/bin/env bash
# A device module of another build is refused by its version, before anything in it is called.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make

mkdir modules
export LOCKSTEP_CPU=other LOCKSTEP_MODULE_PATH=$PWD/modules
for version in lk_module_version:0.0.9+abc unversioned:"not recorded"; do
    cc -shared -fPIC -x c - -o modules/liblockstep_cpu_other.so \
        <<<"void *lk_backend_table[64]; const char ${version%:*}[] = \"${version#*:}\";"
    expect_status 1 train_mlp --data classes.h5 --out run --steps 1
    expect_once "liblockstep_cpu_other.so is a module of another build: its version is .*${version: -3},"
done
