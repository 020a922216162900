#!/usr/bin/env bash
# Installs what is missing of the Debian or Ubuntu packages in the named lists of tools/packages/.
# Usage: install-packages.sh LIST...
set -euo pipefail
lists=$(dirname "$0")/packages

missing=()
for list in "$@"; do
    while read -r package _; do
        [[ -z $package || $package == \#* ]] && continue
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done <"$lists/$list.txt"
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -q
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -q -y --no-install-recommends "${missing[@]}"
