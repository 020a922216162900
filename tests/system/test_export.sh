#!/usr/bin/env bash
# lockstep export writes safetensors and GPT-2 folders, and spares its inputs.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

oracle export_files write
mkdir start
echo '{"a": 0}' >start/vocab.json
echo '#version: 0.2' >start/merges.txt

expect_status 0 lockstep export gpt.h5 -o gpt.safetensors
expect_once '^wrote gpt.safetensors: 28 tensors, 1888 values$'
expect_status 0 lockstep export gpt.h5 -o folder
cmp start/merges.txt folder/merges.txt
oracle export_files plain

expect_status 0 lockstep export bare.h5 -o second/ --heads 2
expect_once 'no tokenizer was copied'
cmp folder/model.safetensors second/model.safetensors
expect_status 0 lockstep export mlp.h5 -o mlp.safetensors
expect_once 'standardized values'

refused 'give --heads N' lockstep export bare.h5 -o out
refused 'was trained with 2' lockstep export gpt.h5 -o out --heads 4
refused '3 heads do not divide' lockstep export bare.h5 -o out --heads 3
refused 'cannot write out as GPT-2' lockstep export partial.h5 -o out
refused 'neither tokenizer.json' lockstep export gpt.h5 -o out --tokenizer absent
refused 'name a .safetensors' lockstep export mlp.h5 -o out
refused 'name a .safetensors' lockstep export gpt.h5 -o out.gguf
refused 'does not match its checksum' lockstep export edited.h5 -o out.safetensors
refused 'cannot read absent.h5' lockstep export absent.h5 -o out.safetensors
refused 'is also an input' lockstep export gpt.h5 -o ./gpt.h5
refused 'is also an input' lockstep export gpt.h5 -o start/
mkdir theirs
echo '{}' >theirs/config.json
refused 'would replace theirs/config.json' lockstep export gpt.h5 -o theirs
echo 'their weights' >theirs/model.safetensors
refused 'theirs/model.safetensors.*--force' lockstep export gpt.h5 -o theirs
expect_status 0 lockstep export gpt.h5 -o theirs --force
expect_status 0 lockstep export gpt.h5 -o theirs

# Nothing of an older model stays for a loader to mix with the new one.
echo 'their weights' >theirs/model.safetensors
touch theirs/{generation_config.json,chat_template.jinja,tokenizer.json,notes.txt}
expect_status 0 lockstep export gpt.h5 -o theirs --force
[[ $(cd theirs && echo *) == 'config.json merges.txt model.safetensors notes.txt vocab.json' ]] ||
    fail "the folder holds" theirs/*
touch theirs/{generation_config.json,chat_template.jinja}
refused 'would remove theirs/chat_template.jinja' lockstep export gpt.h5 -o theirs
rm theirs/chat_template.jinja
expect_status 0 lockstep export gpt.h5 -o theirs
[[ -e theirs/generation_config.json ]] || fail "a file that was added to an export is gone"
touch theirs/model.safetensors.index.json
refused 'holds a model in shards' lockstep export gpt.h5 -o theirs --force
touch theirs/adapter_config.json
refused 'holds an adapter' lockstep export gpt.h5 -o theirs --force
refused 'holds a PEFT adapter' lockstep export theirs -o out
! compgen -G 'out*' || fail "a refused export left something behind"

# From a trainer's checkpoint, both forms go back in with nothing changed.
seq 300 >text.txt
lockstep import text.txt -o text.h5 >/dev/null
gpt=(train_gpt --data text.h5 --context 8 --layers 1 --width 12 --heads 3 --batch 2 --no-eval)
expect_status 0 "${gpt[@]}" --steps 2 --out run
for form in trained trained.safetensors; do
    expect_status 0 lockstep export run/latest.h5 -o $form
    expect_status 0 "${gpt[@]}" --steps 1 --lr 0 --seed 1 --init $form --out from-$form
    expect_status 0 lockstep diff run/latest.h5 from-$form/latest.h5 --model-only
done
expect_status 1 lockstep diff run/latest.h5 from-trained/latest.h5
grep -q '"n_head": 3' trained/config.json || fail "the heads were not taken from the checkpoint"

# An old export in a run's folder does not hide what the run has learnt since.
expect_status 0 "${gpt[@]}" --steps 1 --out longer
expect_status 0 lockstep export longer -o longer
expect_status 0 "${gpt[@]}" --steps 2 --out longer
expect_status 0 lockstep export longer -o later.safetensors
cmp trained.safetensors later.safetensors
expect_status 0 "${gpt[@]}" --steps 0 --init longer --out from-longer
expect_once 'starting from the safetensors, not from longer/latest.h5'

# ONNX: an earlier export is replaced, and nothing else is.
expect_status 0 lockstep export run -o model.onnx
expect_status 0 lockstep export run -o model.onnx --external-data
grep -qa 'h\.0\.attn\.c_attn\.weight' model.onnx || fail "the weights have lost their names"
mv model.onnx.data theirs.onnx
refused 'theirs.onnx.*--force' lockstep export run -o theirs.onnx
refused 'is no checkpoint' lockstep export gpt.h5 -o out.onnx
refused '--no-ema does not apply' lockstep export run -o out.onnx --no-ema

# Read back, it predicts the same, with its scaling. tests/long/onnx_export.sh asks ONNX Runtime.
oracle mlp make
expect_status 0 train_mlp --data values.h5 --hidden 40 --standardize --out net --device cpu
expect_status 0 lockstep export net -o net.onnx --external-data
for form in net net.onnx; do
    expect_status 0 lockstep predict $form --data values.h5 -o $form.h5 --device cpu
done
oracle export_files same net.h5 net.onnx.h5
