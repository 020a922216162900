#!/usr/bin/env bash
# Adds libcsv, Random123 and stb's image headers to the active conda environment, without root.
# Usage: conda-extras.sh [FOLDER]
# FOLDER holds the three projects' unpacked sources, at any depth. Without it, they are taken from
# Debian's or Ubuntu's packages, which are unpacked and not installed: through apt where that knows
# them, and otherwise from Debian's archive or DEBIAN_MIRROR.
set -euo pipefail
prefix=${CONDA_PREFIX:?activate the environment first}

# Debian 12's, whose libcsv runs on any glibc.
download_pinned() {
    local sum path
    while read -r sum path; do
        curl -fsS -o "${path##*/}" "${DEBIAN_MIRROR:-https://deb.debian.org/debian}/pool/main/$path"
        sha256sum --quiet -c <<<"$sum  ${path##*/}"
    done <<END
0eeb57b4ea16ff95689ff5f10c7033566e875ddfed3fe5fa80719dca6591b778 libc/libcsv/libcsv-dev_3.0.3+dfsg-6_amd64.deb
8e50bde3daa1da0de671cc9977676bc23a6073e220a3dec1c80bc0b359da4380 libc/libcsv/libcsv3_3.0.3+dfsg-6_amd64.deb
47439c9220098f49684be81f700e328f080e0a7028f6bd704ca47e108dff5b19 libr/librandom123/librandom123-dev_1.14.0+dfsg-4_all.deb
4f85f82942c61845ac96d64d722ef1b2f4897d6662cb98bc5ff78596b8fbb144 libs/libstb/libstb-dev_0.0~git20220908.8b5f1f3+ds-1_amd64.deb
END
}

download_with_apt() {
    apt-get download -qq libcsv-dev librandom123-dev libstb-dev
    local library
    library=$(dpkg-deb -f libcsv-dev*.deb Depends)
    apt-get download -qq "${library%% *}"
}

if (($#)); then
    folder=$1
else
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    cd "$folder"
    if [[ -z ${DEBIAN_MIRROR:-} ]] && apt-cache show libcsv-dev >/dev/null 2>&1; then
        download_with_apt
    else
        download_pinned
    fi
    for package in *.deb; do
        cmake -E tar xf "$package"
        cmake -E tar xf data.tar.* && rm data.tar.*
    done
fi

locate() {
    find "$folder" -path "*/$1" -print -quit | grep . || { echo "$folder holds no $1" >&2 && return 2; }
}
csv=$(locate csv.h)
philox=$(locate Random123/philox.h)
stb=$(locate stb_image_write.h)

cp -r "$csv" "${philox%/*}" "${stb%/*}/stb_image.h" "$stb" "$prefix/include"
if (($#)); then
    "${CC:-cc}" -O2 -shared -fPIC -Wl,-soname,libcsv.so -o "$prefix/lib/libcsv.so" "${csv%/*}/libcsv.c"
else
    cp -P "$folder"/usr/lib/*/libcsv.so* "$prefix/lib"
fi
