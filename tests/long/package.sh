#!/usr/bin/env bash
# The .deb names the libraries it needs and no GPU's, and what it holds trains.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/install/lib.sh
source "$LOCKSTEP_SOURCE/tests/install/lib.sh"

command -v dpkg-shlibdeps >/dev/null || skip "dpkg-dev is not installed"
grep -q '^DNNL_LIBRARY:FILEPATH=/usr/lib' "$LOCKSTEP_BUILD/CMakeCache.txt" ||
    skip "this build is not on the distribution's libraries"
install_build installed

cpack --config "$LOCKSTEP_BUILD/CPackConfig.cmake" -B packages
depends=$(dpkg-deb -f packages/lockstep_*.deb Depends)
for needed in libc6 libdnnl libgomp libhdf5 libjansson libcsv libopenmpi openmpi-bin; do
    [[ $depends == *$needed* ]] || fail "$needed is not among: $depends"
done
! grep -iE 'cuda|cublas|nccl|opencl|clblast|lockstep' <<<"$depends" || fail "a needless dependency"
if [[ -e $LOCKSTEP_BUILD/lib/lockstep/liblockstep_opencl.so ]]; then
    [[ $(dpkg-deb -f packages/lockstep-opencl_*.deb Depends) == *libclblast* ]] ||
        fail "lockstep-opencl does not depend on CLBlast"
fi

dpkg-deb -x packages/lockstep_*.deb unpacked
trains_on_iris unpacked/usr

for package in packages/*.deb; do dpkg-deb -x "$package" all; done
diff <(cd installed && find . | sort) <(cd all/usr && find . | sort) ||
    fail "cmake --install (<) and the packages (>) differ"
