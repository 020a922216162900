#!/usr/bin/env bash
# Installs what is missing of the Debian or Ubuntu packages in the named lists of tools/packages/.
# A line NAME==VERSION is a PyPI package, which goes into /opt/NAME without its dependencies.
# Usage: install-packages.sh LIST...
set -euo pipefail
lists=$(dirname "$0")/packages

missing=() wheels=()
for list in "$@"; do
    while read -r package _; do
        [[ -z $package || $package == \#* ]] && continue
        if [[ $package == *==* ]]; then
            name=${package%==*}
            [[ -d /opt/$name/${name//-/_}-${package#*==}.dist-info ]] || wheels+=("$package")
        elif [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done <"$lists/$list.txt"
done

as_root=()
((EUID == 0)) || as_root=(sudo)
if ((${#missing[@]})); then
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -q
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -q -y --no-install-recommends "${missing[@]}"
fi
for package in "${wheels[@]}"; do
    echo "Installing $package"
    "${as_root[@]}" /usr/bin/python3 -m pip install -q --no-deps --no-compile --only-binary :all: \
        --upgrade --target "/opt/${package%==*}" "$package"
done
