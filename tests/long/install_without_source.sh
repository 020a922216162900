#!/usr/bin/env bash
# Lockstep trains on 2 ranks with its source gone: built from a git URL by FetchContent, and from
# the .deb. It builds the last commit, and needs root, as it installs the package and removes it.
# Usage: tests/support/run-test.sh bash "$PWD/tests/long/install_without_source.sh" [CMAKE_FLAG...]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/install/lib.sh
source "$LOCKSTEP_SOURCE/tests/install/lib.sh"
user=$LOCKSTEP_SOURCE/tests/install/user

((EUID == 0)) || skip "installing a package needs root"
! dpkg -s lockstep &>/dev/null || skip "a lockstep package is already installed"
git clone -q "$LOCKSTEP_SOURCE" source

cmake -S "$user" -B fetched -DFROM_GIT="file://$PWD/source" -DTAG="$(git -C source rev-parse HEAD)" \
    -DLOCKSTEP_INSTALL=ON -DCMAKE_INSTALL_PREFIX="$PWD/prefix" "-DCMAKE_INSTALL_RPATH=\$ORIGIN/../lib" \
    -DCMAKE_INSTALL_LIBDIR=lib "$@"
cmake --build fetched -j "$(nproc)"
fits_line fetched/fit_line
cmake --install fetched >install.log

cmake -S source -B source/build -DLOCKSTEP_TESTS=OFF "$@"
cmake --build source/build -j "$(nproc)"
cpack --config source/build/CPackConfig.cmake -B .
rm -rf source fetched _CPack_Packages

fits_line prefix/bin/fit_line

trap 'dpkg --purge lockstep' EXIT
apt-get install -q -y --no-install-recommends ./lockstep_*.deb
trains_on_iris /usr
cmake -S "$user" -B found
cmake --build found
fits_line found/fit_line
read -ra flags < <(pkg-config --cflags --libs lockstep)
cc "$user/fit_line.c" "${flags[@]}" -o by_pkg_config
fits_line ./by_pkg_config
echo "trained from the git URL and from the package"
