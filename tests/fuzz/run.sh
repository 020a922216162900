#!/usr/bin/env bash
# Fuzzes the file parsers under AddressSanitizer and UBSan. Needs clang with libFuzzer, and a
# finished build without sanitizers in LOCKSTEP_BUILD (build), whose fuzz/ keeps corpora and finds.
# The seeds for onnx come from the onnx package in LOCKSTEP_TORCH_PYTHON.
# Usage: tests/fuzz/run.sh [SECONDS_EACH [csv|hex|npy|onnx|safetensors]...]
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
build=$(realpath "${LOCKSTEP_BUILD:-$source/build}")
seconds=${1:-60}
targets=("${@:2}")
((${#targets[@]})) || targets=(csv hex npy onnx safetensors)
mkdir -p "$build"/fuzz/corpus/{csv,hex,npy,onnx,safetensors}
export LOCKSTEP_MODULE_PATH=$build/lib/lockstep
cd "$build/fuzz"

npy_seed() { printf "\x93NUMPY\1\0\x76\0%-117s\n%s" "{'descr': $1, 'fortran_order': $2, 'shape': $3, }" "$4"; }
printf '8,2,2,2,1.5,-2e3,nan,inf' >corpus/csv/typed
printf 'V# note\r\n"1,5";2;\r\n3;4;\r\n' >corpus/csv/bare
printf '\0103f800000\nC0200000\r\n' >corpus/hex/floats
npy_seed "'<f4'" False '(2,)' 12345678 >corpus/npy/plain
npy_seed "'>i2'" True '(2, 1, 2)' 12345678 >corpus/npy/fortran
printf '\xa0\0\0\0\0\0\0\0%-160s12345678' '{"__metadata__":{},"a":{"dtype":"F16","shape":[1,2],
"data_offsets":[0,4]},"b":{"dtype":"I32","shape":[],"data_offsets":[4,8]}}' >corpus/safetensors/two

# The parsers are compiled again with coverage; the rest of the library comes from the build.
flags=(-g -O1 -D_GNU_SOURCE -I"$source" -I"$source/include" "-fsanitize=address,undefined"
    -fno-sanitize-recover=all)
rm -f ./*.o rest.a
clang "${flags[@]}" -fsanitize=fuzzer-no-link -c \
    "$source"/src/io/{tensor_file,tensor_csv,tensor_binary,number_text,npy_header,safetensors}.c
if [[ " ${targets[*]} " == *" onnx "* ]]; then
    "$LOCKSTEP_TORCH_PYTHON" "$source/tests/fuzz/onnx_seeds.py" corpus/onnx
    clang "${flags[@]}" -fsanitize=fuzzer-no-link -c "$source"/src/onnx/*.c
    mkdir -p modules
    ln -sf "$LOCKSTEP_MODULE_PATH"/*cpu* modules
    export LOCKSTEP_MODULE_PATH=$PWD/modules LOCKSTEP_NO_CACHE=1
    clang "${flags[@]}" -fsanitize=fuzzer-no-link -fPIC -shared -I"$build/onnx_schema" \
        "$source"/{formats/onnx.c,kernels/fault.c} "$build"/{module_version.c,onnx_schema/*.c} \
        -lprotobuf-c -o modules/liblockstep_onnx.so
fi
find "$build/src/CMakeFiles/lockstep_objects.dir" -name '*.o' -exec ar qcs rest.a {} +
mapfile -t libraries < <(ldd "$build/lib/liblockstep.so" | awk '$2 == "=>" { print $3 }')

for target in "${targets[@]}"; do
    clang "${flags[@]}" -fsanitize=fuzzer "$source/tests/fuzz/fuzz_$target.c" ./*.o rest.a \
        -Wl,--as-needed "${libraries[@]}" -o "$target"
    # A small graph may ask for large tables, up to the stated limits.
    [[ $target == onnx ]] && most=1024 || most=64
    if ! "./$target" "corpus/$target" -max_total_time="$seconds" -timeout=20 -malloc_limit_mb="$most" \
        -artifact_prefix="$target-" >"$target.log" 2>&1; then
        tail -n 40 "$target.log"
        echo "$target failed; its input and log are in $PWD" >&2
        exit 1
    fi
    echo "$target: $(tail -n 1 "$target.log")"
done
