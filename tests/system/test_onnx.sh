#!/usr/bin/env bash
# A small ONNX model trains and predicts as in NumPy, and bad files are refused by their cause.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
[[ -e $LOCKSTEP_MODULE_PATH/liblockstep_onnx.so ]] || skip "the build has no ONNX module"
oracle onnx_files make

# Every second batch has one row, which leaves a rank without any.
train=(train_onnx --data data.h5 --batch 8 --steps 4 --optimizer sgd --lr 0.3 --momentum 0
    --no-shuffle --device cpu)
cp net.onnx changing.onnx
expect_status 0 "${train[@]}" --model changing.onnx --out two --steps 1
! grep ^parameter last.log || fail "only --dry-run lists the weights"
for name in tanh third; do
    cp $name.onnx changing.onnx
    refused 'the graph in changing.onnx has changed' "${train[@]}" --model changing.onnx --out two
done
cp renamed.onnx changing.onnx
expect_status 0 ranks 2 "${train[@]}" --model changing.onnx --out two
expect_status 0 "${train[@]}" --model detached.onnx --out detached
expect_status 0 "${train[@]}" --model net.onnx --out double --precision fp64 --eager --recompute
expect_status 0 lockstep predict two --data data.h5 -o run.h5 --device cpu
for name in net single; do
    expect_status 0 lockstep predict $name.onnx --data data.h5 -o $name.h5 --device cpu
done
oracle onnx_files check two double

# Exported again, it notes its fields, and has the run's loss.
expect_status 0 lockstep export two -o again.onnx
for model in two again.onnx; do
    lockstep evaluate $model --data data.h5 --json --device cpu
done | jq -es '(.[0].loss - .[1].loss | fabs) < 1e-5 and .[0].accuracy == .[1].accuracy'

# An export finds its datasets by name, marks its own gaps, and cuts a text into rows.
printf 'the quick brown fox jumps over the lazy dog' >text.txt
expect_status 0 lockstep import text.txt -o text.h5
expect_status 0 train_gpt --data text.h5 --context 4 --layers 1 --width 8 --heads 2 --steps 0 --out gpt --device cpu
expect_status 0 train_mlp --data columns.h5 --x u,v --y w --fill-missing 1 --mark-missing --hidden 3 --steps 0 \
    --out mlp --device cpu
while read -r model flags; do
    expect_status 0 lockstep export "$model" -o "$model.onnx"
    for form in "$model"{,.onnx}; do
        # shellcheck disable=SC2086
        lockstep evaluate "$form" $flags --json --device cpu </dev/null
    done | jq -es '(.[0].loss - .[1].loss | fabs) < 1e-5 and .[0].count == .[1].count'
done <<'END'
gpt --data text.h5 --context 3
mlp --data columns.h5 --x v,u
END
expect_status 0 lockstep predict gpt.onnx --data text.h5 -o next.h5 --device cpu
expect_once 'rows of \[4, 256\]'
refused 'net.onnx is an ONNX model' lockstep generate net.onnx --prompt a
refused 'train_onnx --context N' lockstep predict net.onnx --data text.h5 -o next.h5 --device cpu
refused "'v' was number 2" "${train[@]}" --model mlp.onnx --data columns.h5 --x v,u --y w --fill-missing 1 --out none

for name in dropout linear; do
    expect_status 0 "${train[@]}" --model $name.onnx --out $name --dropout 0
done
expect_status 0 lockstep diff {dropout,linear}/latest.h5
expect_status 0 lockstep inspect eval.onnx
expect_once 'left out a Dropout'
expect_status 0 lockstep inspect folded.onnx
expect_once 'the exporter has folded'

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
