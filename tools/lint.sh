#!/usr/bin/env bash
# Runs every linter on the given files, or on all of them. clang-tidy reads the configured build
# in LOCKSTEP_BUILD (build).
set -euo pipefail
cd "$(dirname "$0")/.."
build=${LOCKSTEP_BUILD:-build}

files=("$@")
((${#files[@]})) || mapfile -t files < <(git ls-files --cached --others --exclude-standard)
matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

# One command per file, or clang-tidy would check each CPU kernel once per instruction set.
database=$(mktemp -d)
trap 'rm -rf "$database"' EXIT
jq 'sort_by(.command | contains("cpu_avx2") | not) | unique_by(.file)' \
    "$build/compile_commands.json" >"$database/compile_commands.json"
compiled() { grep -Fxf <(jq -r --arg top "$PWD/" '.[].file | ltrimstr($top)' "$database"/*.json) || true; }

status=0
matching '\.(c|h|inc|cu|cl|cpp)$' | xargs -r clang-format --dry-run --Werror || status=1
matching '\.c$' | compiled | xargs -r -n 4 -P "$(nproc)" clang-tidy --quiet -p "$database" \
    --extra-arg=-w --extra-arg=-fno-caret-diagnostics || status=1
matching '\.(sh|sbatch)$|^\.ci/run$' | xargs -r shellcheck -x || status=1
matching '\.py$' | xargs -r ruff check --quiet || status=1
matching '\.py$' | xargs -r ruff format --check --quiet || status=1
matching '^tools/.*\.py$' | xargs -r mypy --strict --ignore-missing-imports \
    --allow-subclassing-any --allow-untyped-decorators || status=1
exit $status
