#!/usr/bin/env bash
# An installation that has been moved serves CMake, pkg-config, C, C++ and Fortran.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
# shellcheck source=tests/install/lib.sh
source "$LOCKSTEP_SOURCE/tests/install/lib.sh"
user=$LOCKSTEP_SOURCE/tests/install/user

install_build first
mv first moved
use_prefix moved
paths=$(cat "$libdir"/{cmake/lockstep,pkgconfig}/* && readelf -d moved/bin/* "$libdir"/{.,lockstep}/*.so)
! grep -F -e "$PWD/first" -e "$LOCKSTEP_BUILD/" -e "$LOCKSTEP_SOURCE/include" <<<"$paths" ||
    fail "the installation remembers where it was made"
for script in "$LOCKSTEP_SOURCE"/slurm/*; do
    cmp "$script" "moved/share/lockstep/slurm/${script##*/}"
done
trains_on_iris moved

# The exported symbols are exactly the functions that the headers declare.
nm -D --defined-only "$libdir/liblockstep.so" | awk '{ print $3 }' | sort >exported
! grep -v '^lk_' exported || fail "the library exports foreign symbols"
cc -E -P -I moved/include moved/include/lockstep/lockstep.h | grep -v typedef |
    grep -oP '\blk_\w+(?=\()' | sort -u >declared
diff declared exported || fail "the headers (<) and the library (>) differ"

mkdir alone
for header in moved/include/lockstep/{.,compat}/*.h; do
    echo "#include <${header#moved/include/}>" >"alone/$(basename "$header" .h).c"
done
strict=(-Wall -Wextra -pedantic-errors -Werror -fsyntax-only -I moved/include)
cc -std=c11 "${strict[@]}" alone/*.c
c++ -std=c++11 "${strict[@]/-pedantic-errors/-Wshadow}" -x c++ alone/cten.c # has a flexible array
rm alone/cten.c
c++ -std=c++11 "${strict[@]}" -x c++ alone/*.c

read -ra flags < <(pkg-config --cflags --libs lockstep)
cc -std=c11 "$user/fit_line.c" "${flags[@]}" -o by_pkg_config
fits_line ./by_pkg_config
c++ -U_GNU_SOURCE -std=c++17 -Wall -Werror -x c++ "$user/fit_line.c" "${flags[@]}" -o in_cxx
fits_line ./in_cxx

fortran=()
if [[ -e $libdir/liblockstep_fortran.so ]]; then
    compiler=$(sed -n 's/^CMAKE_Fortran_COMPILER:[A-Z]*=//p' "$LOCKSTEP_BUILD/CMakeCache.txt")
    awk '/^```$/ { copying = 0 } copying; /^```fortran file=/ { copying = 1 }' \
        "$LOCKSTEP_SOURCE/docs/fortran.md" >line.f90
    read -ra flags < <(pkg-config --cflags --libs lockstep-fortran)
    "$compiler" line.f90 "${flags[@]}" -o line
    expect_status 0 ./line
    expect_once '^ *7\.00$'
    fortran=(-DFORTRAN_SOURCE="$PWD/line.f90" -DCMAKE_Fortran_COMPILER="$compiler")
fi

cmake -S "$user" -B found -DCMAKE_PREFIX_PATH="$PWD/moved" -DCMAKE_C_FLAGS= "${fortran[@]}"
cmake --build found
fits_line found/fit_line
found/ported
[[ ! -e line ]] || found/from_fortran

# As a subdirectory, configured only: the parent's compile command is its own.
cmake -S "$user" -B parent -DFROM_FOLDER="$LOCKSTEP_SOURCE" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_C_FLAGS=-DPARENT -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_OPENCL=OFF >parent.log
command_for() { jq -r --arg file "$1" '.[] | select(.file | endswith($file)).command' parent/compile_commands.json; }
[[ $(command_for fit_line.c) =~ ^[^\ ]+\ +-I[^\ ]+/include\ +-DPARENT\ +-o ]] ||
    fail "flags reached the parent: $(command_for fit_line.c)"
[[ $(command_for src/core/pool.c) == *-O3* ]] || fail "without a build type, Lockstep is not optimized"
