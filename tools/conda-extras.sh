#!/usr/bin/env bash
# Adds libcsv, Random123 and stb_image to the active conda environment, without root.
# Usage: conda-extras.sh [FOLDER]
# FOLDER holds the three projects' unpacked sources, at any depth. Without it, they are taken from
# Debian's or Ubuntu's packages, which are unpacked and not installed.
set -euo pipefail
prefix=${CONDA_PREFIX:?activate the environment first}

if (($#)); then
    folder=$1
else
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    command -v apt-get >/dev/null || { echo "there is no apt-get here; see docs/install.md" >&2 && exit 2; }
    (cd "$folder" && apt-get download -qq libcsv-dev librandom123-dev libstb-dev)
    for package in "$folder"/*.deb; do dpkg-deb -x "$package" "$folder"; done
    library=$(dpkg-deb -f "$folder"/libcsv-dev*.deb Depends)
    (cd "$folder" && apt-get download -qq "${library%% *}" && dpkg-deb -x "${library%% *}"_*.deb .)
fi

locate() {
    find "$folder" -path "*/$1" -print -quit | grep . || { echo "$folder holds no $1" >&2 && return 2; }
}
csv=$(locate csv.h)
philox=$(locate Random123/philox.h)
stb=$(locate stb_image.h)

cp -r "$csv" "${philox%/*}" "$stb" "$prefix/include"
if (($#)); then
    "${CC:-cc}" -O2 -shared -fPIC -Wl,-soname,libcsv.so -o "$prefix/lib/libcsv.so" "${csv%/*}/libcsv.c"
else
    cp -P "$folder"/usr/lib/*/libcsv.so* "$prefix/lib"
fi
