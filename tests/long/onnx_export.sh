#!/usr/bin/env bash
# Exported models pass onnx.checker, and ONNX Runtime gives what `lockstep predict` does.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch
oracle gpt make
oracle images images.h5 12 3 12 12
oracle meshes make
mv train.h5 meshes.h5
oracle stations make
export LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON
oracle onnx_export make
sed -e '1i a,b,c,d,kind' -e '/^#/d; s/0$/setosa/; s/1$/versicolor/; s/2$/virginica/' \
    "$LOCKSTEP_SOURCE/examples/iris.csv" >iris.csv
lockstep import iris.csv -o table.h5 --holdout 0.2 --label kind >/dev/null
cc -o ops "$LOCKSTEP_SOURCE/tests/long/onnx_export_ops.c" -I"$LOCKSTEP_SOURCE/include" \
    -L"$LOCKSTEP_BUILD/lib" -Wl,-rpath,"$LOCKSTEP_BUILD/lib" -llockstep -lm

# try NAME DATA[,OTHER] TRAINER FLAGS...: trains on DATA, exports with $how, and predicts on each.
pairs=()
try() {
    local name=$1 sets=$2 data
    shift 2
    expect_status 0 "$@" --data "${sets%,*}.h5" --out "$name" --steps 3 --batch 4 --device cpu --no-eval
    grep -i warning last.log || true
    expect_status 0 lockstep export "$name" -o "$name.onnx" ${how:+"$how"}
    ! grep warning last.log || fail "a warning for $name"
    for data in ${sets/,/ }; do
        expect_status 0 lockstep predict "$name" --data "$data.h5" -o "$name-$data.h5" --device cpu
        pairs+=("$name:$data")
    done
}

try iris table train_mlp --hidden 9,5 --standardize --ema 0.1
try filled gaps train_mlp --hidden 9 --standardize --fill-missing mean --mark-missing
how=--float64 try wide large train_mlp --hidden 9 --standardize
try resnet images train_resnet
try mesh meshes train_mesh --standardize
try stations train train_stations --standardize
gpt=(train_gpt --context 12 --layers 2 --width 24 --heads 4 --lr 0.03)
how=--external-data try gpt tokens "${gpt[@]}"
try lora tokens "${gpt[@]}" --init gpt --lora-rank 2 --lora-alpha 5 --frozen-precision bf16
try llama tokens "${gpt[@]}" --model llama --key-heads 2
try again tokens train_onnx --model llama.onnx --context 12
for model in fno unet; do
    field=(train_field --model "$model" --width 6 --layers 2 --lr 0.03)
    try "$model-1" line "${field[@]}"
    try "$model-2" grid,finer "${field[@]}" --standardize-channels --periodic 1 --fill-missing mean --mark-missing
    try "$model-3" volume "${field[@]}"
done
expect_status 0 train_pinn --hidden 5,4 --batch 450 --precision fp64 --steps 3 --out pinn --device cpu
expect_status 0 lockstep predict pinn --data points.h5 -o pinn-points.h5 --device cpu
expect_status 0 lockstep export pinn -o pinn.onnx
pairs+=(pinn:points)
how=--float64 try double large train_mlp --hidden 9 --standardize --precision fp64 --lora-rank 2
for part in 0 1 2; do
    try "ops$part" grid,finer ./ops --part $part
done
try ops3 grid ./ops --part 3
oracle onnx_export check "${pairs[@]}"

[[ -s gpt.onnx.data ]] || fail "--external-data wrote no file"
expect_status 0 lockstep export wide -o wide.onnx
expect_once 'x has a mean of 1e\+09 .* see --float64'
expect_status 0 ./ops --part 4 --data grid.h5 --out unfit --steps 0 --no-eval
refused 'no ONNX form: convolution_adjoint_0$' lockstep export unfit -o unfit.onnx
