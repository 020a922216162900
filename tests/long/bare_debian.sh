#!/usr/bin/env bash
# Runs the README's two commands in a minimal Debian, and between them the programs that its next
# lines name. Needs root and debootstrap. FOLDER is kept, so a second run is shorter.
# Usage: [TESTS=REGEX] tests/long/bare_debian.sh [FOLDER [QUICKSTART_FLAG...]]
# CFLAGS and CMAKE_BUILD_TYPE are passed on, for a quicker build.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
root=$(realpath -m "${1:-work}")
shift || true

if [[ ! -e $root/etc/debian_version || -e $root/debootstrap ]]; then
    debootstrap --variant=minbase bookworm "$root"
fi
cp /etc/hosts /etc/resolv.conf "$root/etc"
mkdir -p "$root/lockstep"
find "$root/lockstep" -mindepth 1 -maxdepth 1 ! -name build -exec rm -r {} +
git -C "$source" ls-files -z | tar -C "$source" --null -T - -c | tar -C "$root/lockstep" -x

cat >"$root/readme.sh" <<'END'
set -euo pipefail
cd /lockstep
tools/quickstart.sh "$@"
for program in lockstep $(grep -oE '\btrain_[a-z]+ --' README.md | cut -d ' ' -f 1 | sort -u); do
    "build/bin/$program" --help >/dev/null
done
tools/test.sh
END
# The mounts and all processes end with the namespaces.
# shellcheck disable=SC2016
unshare --mount --pid --fork --kill-child sh -ec '
    mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; mount --rbind /sys "$0/sys"
    exec chroot "$0" "$@"' "$root" \
    env -i HOME=/root PATH=/usr/sbin:/usr/bin CFLAGS="${CFLAGS:-}" TESTS="${TESTS:-}" \
    CMAKE_BUILD_TYPE="${CMAKE_BUILD_TYPE:-}" bash /readme.sh "$@"
