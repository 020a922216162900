#!/usr/bin/env bash
# train_gpt: exact sums with dropout, masked tokens, bfloat16, generation and refusals.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle gpt make

model=(--context 9 --layers 2 --width 12 --heads 3 --log-every 1 --device cpu)
run() {
    local count=$1 out=$2
    shift 2
    expect_status 0 ranks "$count" train_gpt --out "$out" "${model[@]}" "$@"
}

# 44 rows in batches of 13: the last has five, which leaves some ranks without any.
exact=(--data tokens.h5 --batch 13 --micro-batch 2 --exact --dropout 0.2 --lr 0.01 --clip-norm 1)
run 1 exact-1 "${exact[@]}" --epochs 2
expect_once 'step 8 .* perplexity'
run 2 exact-2 "${exact[@]}" --epochs 2 --eager --recompute
run 3 exact-3 "${exact[@]}" --epochs 2 --shard-optimizer
run 5 exact-5 "${exact[@]}" --epochs 2
expect_status 75 ranks 2 train_gpt --out resumed "${model[@]}" "${exact[@]}" --epochs 2 \
    --shard-optimizer --time-limit 0.001
run 3 resumed "${exact[@]}" --epochs 2 --recompute --threads 2
oracle same_runs 0 exact-{1,2,3,5} resumed

# Without --exact the masks are still those of the global batch.
run 3 rounded --data tokens.h5 --batch 13 --dropout 0.2 --lr 0.1 --optimizer sgd
run 1 whole --data tokens.h5 --batch 13 --dropout 0.2 --lr 0.1 --optimizer sgd
oracle same_runs 1e-5 whole rounded

# The loss is a mean over unmasked tokens, however they fall among ranks and micro-batches.
masked=(masked_tokens --steps 1 --optimizer sgd --lr 0.5 --log-every 1 --device cpu)
expect_status 0 "${masked[@]}" --out one --rows 1
expect_status 0 "${masked[@]}" --out nine --first 1 --rows 1
expect_status 0 "${masked[@]}" --out together
expect_status 0 "${masked[@]}" --out in-turn --micro-batch 1
expect_status 0 ranks 3 "${masked[@]}" --out apart
oracle gpt mixture one nine together in-turn apart

# Wide enough for the bfloat16 instructions, where there are any.
model=(--context 9 --layers 1 --width 128 --heads 2 --log-every 1 --device cpu)
for precision in fp32 bf16; do
    run 1 "$precision" --data tokens.h5 --batch 44 --steps 12 --precision "$precision"
done
oracle gpt near fp32 bf16

# A model that has learnt a text by heart carries on with it, past its context.
for _ in {1..60}; do printf 'the quick brown fox. '; done >fox.txt
expect_status 0 lockstep import fox.txt -o fox.h5
model=(--data fox.h5 --context 8 --layers 1 --width 32 --heads 2 --batch 16 --lr 0.01 --device cpu)
run 2 fox --steps 150 --prompt 'quick br' --generate 24 --temperature 0
expect_once '^quick brown fox\. the quick brown$'
for out in hot again; do # the run has finished, so this only generates
    run 1 fox --steps 150 --prompt 'quick br' --generate 24 --temperature 5
    tail -c 33 last.log >"$out"
done
cmp hot again
! grep -q 'brown fox' hot || fail "a temperature of 5 drew the likeliest tokens"

refused 'does not split into 5 heads' train_gpt --data fox.h5 --out no --width 12 --heads 5
refused 'context 0 does not fit' train_gpt --data fox.h5 --out no --context 0
refused 'prompt needs the whole model' train_gpt --data fox.h5 --out no --prompt a --shard-model
refused 'prompt is empty' train_gpt --data fox.h5 --out no --prompt ''
refused 'model has 23 tokens' train_gpt --data tokens.h5 --out no --context 9 --prompt a

# A folder's sizes replace the defaults, and contradict no flag in silence.
expect_status 0 lockstep export fox/latest.h5 -o folder
expect_status 0 train_gpt --init folder --prompt 'brown fo' --generate 6 --temperature 0 --device cpu
expect_once '^brown fox\. the$'
! grep -q warning last.log || fail "flags that were used got a warning: $(<last.log)"
expect_status 0 train_gpt --init folder --prompt 'brown fo' --generate 6 --temperature 0 --device cpu \
    --seed 1 --layers 1 --heads 4 --context 4 --lr 0.1 --steps 5 --dropout 0.5
expect_once '^brown fox\. the$'
expect_once 'had no effect: --context --heads --steps --dropout --lr$'
refused 'not the checkpoint of a language model' train_gpt --init fox.h5 --prompt a
expect_status 0 train_gpt --data fox.h5 --init folder --out copy --context 4 --steps 0 --generate 5
expect_once 'only for --prompt'
expect_status 0 lockstep export copy/latest.h5 -o second
cmp folder/model.safetensors second/model.safetensors
cmp folder/config.json second/config.json
refused 'context 128 does not fit a model of 8' train_gpt --data fox.h5 --init folder --out no
refused 'heads is 4, but' train_gpt --data fox.h5 --init folder --out no --context 8 --heads 4
refused 'vocabulary of 23 but' train_gpt --data tokens.h5 --init folder --out no --context 8
[[ ! -e no/latest.h5 ]] || fail "a refused run saved a checkpoint"
