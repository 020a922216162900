#!/usr/bin/env bash
# A small ONNX model trains and predicts as in NumPy, and bad files are refused by their cause.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
[[ -e $LOCKSTEP_MODULE_PATH/liblockstep_onnx.so ]] || skip "the build has no ONNX module"
oracle onnx_files make

# Every second batch has one row, which leaves a rank without any.
train=(train_onnx --data data.h5 --batch 8 --steps 4 --optimizer sgd --lr 0.3 --momentum 0
    --no-shuffle --device cpu)
expect_status 0 ranks 2 "${train[@]}" --model net.onnx --out two
! grep ^parameter last.log || fail "only --dry-run lists the weights"
expect_status 0 "${train[@]}" --model net.onnx --out double --precision fp64 --eager --recompute
expect_status 0 lockstep predict two --data data.h5 -o run.h5 --device cpu
for name in net single; do
    expect_status 0 lockstep predict $name.onnx --data data.h5 -o $name.h5 --device cpu
done
oracle onnx_files check two double

# Exported again, it notes its classes, and has the run's loss.
expect_status 0 lockstep export two -o again.onnx
for model in two again.onnx; do
    lockstep evaluate $model --data data.h5 --json --device cpu
done | jq -es '(.[0].loss - .[1].loss | fabs) < 1e-5 and .[0].accuracy == .[1].accuracy'

expect_status 0 "${train[@]}" --model net.onnx --out none --dry-run --freeze fc.bias
expect_once '^parameter +onnx::MatMul_7 +float32 \[5, 3\]'
expect_once '^frozen +fc.bias'
expect_once '^constant +val_3'
expect_once 'the exporter has folded'
refused 'has no Dropout' "${train[@]}" --model net.onnx --out none --dropout 0.1
refused 'an output such as scores' "${train[@]}" --model net.onnx --out none --loss hinge
refused 'with a fixed number of rows' "${train[@]}" --model bad/fixed.onnx --out none

while read -r name pattern; do
    refused "bad/$name.onnx: .*$pattern" lockstep inspect "bad/$name.onnx"
done <<'END'
operators not supported: Loop, TopK$
attribute node 7 \(Add\): the attribute 'broadcast'
order nothing before it gives its input 'later'
opset it has opset 99
parent outside the model's folder
absolute outside the model's folder
link outside the model's folder
short 'short.data' of 'fc.weight': it is cut short
cut cut short or damaged
deep nesting is past the limit of 32
END
