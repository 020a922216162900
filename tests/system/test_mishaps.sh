#!/usr/bin/env bash
# Slips that would lose a file or spoil a model in silence get a refusal or a warning.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mishap_files
small=(--device cpu --threads 1 --steps 0)
mlp=(train_mlp "${small[@]}" --data rows.h5 --hidden 2)
gpt=(train_gpt "${small[@]}" --data text.h5 --context 4 --width 4 --layers 1 --heads 2)

# Another program's files in --out are left alone.
mkdir keras logs
echo model >keras/best.h5
echo '{"epoch": 1}' >logs/metrics.jsonl
refused 'best.h5 that a new run would replace' "${mlp[@]}" --out keras
refused "another program's metrics.jsonl" "${mlp[@]}" --out logs
[[ $(cat keras/best.h5 logs/metrics.jsonl) == $'model\n{"epoch": 1}' ]] || fail "a file was lost"

# A run whose checkpoints became its data could not continue.
mkdir both
cp rows.h5 both/
for data in both/ 'b*/*.h5' 'one_class.h5,./both'; do
    refused 'would take in the checkpoints' "${mlp[@]}" --data "$data" --out both
done
refused 'would take in the checkpoints' env -C both "${mlp[@]}" --data '*.h5' --out .
expect_status 0 "${mlp[@]}" --data 'both/r*.h5' --out both

# --init from a model that differs in ways that shapes do not show.
expect_status 0 "${mlp[@]}" --out deep --hidden 2,2 --standardize
expect_status 0 "${mlp[@]}" --out same --hidden 2,2 --standardize --init deep/latest.h5 --lr 1
grep warning last.log && fail "the same model got a warning"
expect_status 0 "${mlp[@]}" --out shallow --init deep/latest.h5
expect_once 'warning: .*no place for 2 of the weights .* layers.2.bias'
expect_status 0 "${mlp[@]}" --out raw --hidden 2,2 --init deep/latest.h5
expect_once "warning: .*--standardize was 'on'"
expect_status 0 "${gpt[@]}" --out two
expect_status 0 "${gpt[@]}" --out four --heads 4 --init two/latest.h5
expect_once "warning: .*--heads was '2' and is now '4'"

# Data that trains, to no purpose.
expect_status 0 "${mlp[@]}" --data one_class.h5 --out one
expect_once 'warning: .*one class'
expect_status 0 train_resnet "${small[@]}" --data channels_last.h5 --out last
expect_once 'warning: rows of \[8, 8, 1\]'

# Messages name the flag that was given.
refused "--exact was 'off'" "${mlp[@]}" --out shallow --exact
refused '--augment has no meaning for text' "${gpt[@]}" --out none --augment
refused 'context of 2000000000 tokens' "${gpt[@]}" --out none --context 2000000000

# HDF5 is never written under another format's name.
printf 'a,y\n1.5,0\n2.5,1\n' >first.csv
refused 'second.csv is the wrong name' lockstep import first.csv -o second.csv
refused 'p.npy is the wrong name' lockstep predict deep --data rows.h5 --x /train/x -o p.npy

# An output replaces no checkpoint, and no dataset or weights unless it is the same kind of file.
predict=(lockstep predict deep --data rows.h5 --x /train/x)
for _ in new again; do
    expect_status 0 lockstep export deep/latest.h5 -o weights.h5
    expect_status 0 lockstep import first.csv -o table.h5
    expect_status 0 "${predict[@]}" -o p.h5
done
before=$(md5sum table.h5 weights.h5 raw/latest.h5)
refused 'holds a dataset' "${predict[@]}" -o table.h5
refused 'holds a dataset' lockstep export deep/latest.h5 -o table.h5
refused 'holds a model' lockstep import first.csv -o weights.h5
refused 'holds a checkpoint' lockstep export deep/latest.h5 -o raw/latest.h5
md5sum --check --quiet <<<"$before"

mkfifo pipe.h5
refused 'pipe.h5' timeout 60 lockstep export pipe.h5 -o w.safetensors
refused 'pipe.h5: it is a pipe' timeout 60 lockstep diff pipe.h5 deep/latest.h5
refused 'pipe.h5.* regular file' timeout 60 "${predict[@]}" -o pipe.h5

# A number that a spreadsheet turned into a date.
printf 'a;y\n14,5;0\n01.05.2024;1\n' >late.csv
printf 'a,y\n2024-05-01,0\n14.5,1\n' >early.csv
refused "line 3, column 'a': '01.05.2024' is a date" lockstep import late.csv -o t.h5
refused "line 3, column 'a': '14.5' is not a date" lockstep import early.csv -o t.h5
