#!/usr/bin/env bash
# Runs a Markdown tutorial in the current folder, as a reader would, and stops at the first failure.
# Usage: tutorial.sh FILE.md [SECONDS]
#
#   ```sh                      commands; all such blocks run in one shell, in order
#   ```LANGUAGE file=NAME      is saved as NAME
#   <!-- not tested -->        on the line before a block: it is passed over
#
# Other blocks, such as sample output, are passed over too.
set -euo pipefail

script=$(mktemp)
trap 'rm -f "$script"' EXIT
awk '
    BEGIN { marked = -1 }
    inside && /^```/ { if (saving) print "END_OF_TUTORIAL_FILE"; inside = copying = saving = 0; next }
    inside { if (copying) print; next }
    /^```/ {
        inside = 1
        if (marked == NR - 1) next
        saving = $2 ~ /^file=/
        copying = saving || $1 == "```sh"
        if (saving) printf "cat >\047%s\047 <<\047END_OF_TUTORIAL_FILE\047\n", substr($2, 6)
        else commands += copying
    }
    $0 == "<!-- not tested -->" { marked = NR }
    END {
        if (inside || !commands) {
            print FILENAME ": " (inside ? "a block is not closed" : "no sh block") >"/dev/stderr"
            exit 1
        }
    }
' "$1" >"$script"
timeout "${2:-500}" bash -euxo pipefail "$script" </dev/null
