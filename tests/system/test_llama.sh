#!/usr/bin/env bash
# The Llama family and lockstep generate, against NumPy; exact sums, exports and refusals.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
oracle llama make
for _ in {1..12}; do printf 'the quick brown fox. '; done >fox.txt
expect_status 0 lockstep import fox.txt -o fox.h5
data=(--data fox.h5 --context 12 --device cpu)
write() { lockstep generate "$@" --device cpu; }

# A checkpoint is enough to predict on shorter rows, and writes what its folder does.
greedy=(--prompt "$(<prompt.txt)" --max-tokens 12 --temperature 0)
for family in llama qwen2 qwen3; do
    expect_status 0 train_gpt "${data[@]}" --init $family --out $family-run --steps 0
    expect_status 0 lockstep predict $family-run --data short.h5 -o $family.h5 --device cpu
    write $family "${greedy[@]}" >$family.txt
done
expect_status 0 lockstep predict llama-run --data text.npy --context 7 -o cut.h5 --device cpu
expect_status 0 lockstep evaluate llama-run --data short.h5 --x text --json --device cpu
tail -n 1 last.log | jq -e '.count == 8' >/dev/null || fail "a text of 9 tokens has 8 targets"
oracle llama check llama qwen2 qwen3
expect_status 0 lockstep export llama-run -o exported
for model in llama-run exported; do
    write $model "${greedy[@]}" | cmp - llama.txt
done

write llama --prompt a --max-tokens 150 --temperature 0.5 --top-k 40 --top-p 0.8 --seed 1 >drawn.txt
oracle llama sampled drawn.txt 0.5 40 0.8
write llama --prompt a --max-tokens 150 --temperature 0.5 --top-k 40 --top-p 0.8 --seed 2 >other.txt
! cmp -s drawn.txt other.txt || fail "--seed changed nothing"

# An end token stops the text, and is not printed.
first=$(od -An -tu1 -j "$(wc -c <prompt.txt)" -N1 llama.txt)
echo "{\"eos_token_id\": [300, $first]}" >exported/generation_config.json
[[ $(write exported "${greedy[@]}") == "$(<prompt.txt)" ]] || fail "it wrote past an end token"

# From scratch: the same bits on any ranks, and a text by heart, past the context.
scratch=(--data fox.h5 --context 8 --device cpu --model llama --layers 1 --width 32 --heads 4 --key-heads 2 --lr 0.01)
exact=("${scratch[@]}" --batch 7 --micro-batch 2 --exact --dropout 0.1 --steps 4)
expect_status 0 train_gpt "${exact[@]}" --out one
expect_status 0 ranks 3 train_gpt "${exact[@]}" --out three --recompute --shard-model
expect_status 0 lockstep diff one/latest.h5 three/latest.h5 --model-only
expect_status 0 train_gpt "${scratch[@]}" --out fox --batch 10 --steps 120
expect_status 0 write fox --prompt 'quick br' --max-tokens 24 --temperature 0
expect_once '^quick brown fox\. the quick brown$'

# The first release's checkpoints have no config.json in them, but their sizes are found.
refused 'model has 23 tokens' write "$LOCKSTEP_SOURCE/tests/data/release-0.1.0/gpt/finished" --prompt a

refused 'need --model llama' train_gpt "${data[@]}" --out no --key-heads 2
refused '4 heads cannot share 3 key heads' train_gpt "${data[@]}" --out no --model llama --key-heads 3
refused 'model is gpt2, but llama is not' train_gpt "${data[@]}" --out no --model gpt2 --init llama
refused 'hidden is 8, but' train_gpt "${data[@]}" --out no --init llama --hidden 8
refused 'not the checkpoint of a language model' write fox.h5 --prompt a
refused 'top-p must be above 0' write llama --prompt a --top-p 0

# Two tokenizers of one size. Their tokens are single bytes, of "é€😀" and of no character at all.
tokenizer_of() {
    mkdir "$1"
    jq -n --arg letters "$2" '{pre_tokenizer: {type: "ByteLevel", add_prefix_space: false},
        model: {merges: [], vocab: ($letters | split("") | with_entries({key: .value, value: .key}))}}' \
        >"$1/tokenizer.json"
}
tokenizer_of pieces 'Ã©âĤ¬ðŁĺĢàíłôÀab'
tokenizer_of swapped 'Ã©âĤ¬ðŁĺĢàíłôÀba'
printf 'aé€😀b%.0s' {1..4} >wide.txt
small=(train_gpt --context 8 --device cpu --steps 0)
for name in pieces swapped; do
    expect_status 0 lockstep import wide.txt --tokenizer $name -o $name.h5
done
expect_status 0 "${small[@]}" --data pieces.h5 --out random --layers 1 --width 8 --tokenizer swapped
expect_once 'tokenizer is only for --prompt'
expect_status 0 "${small[@]}" --data swapped.h5 --init random --out mixed
expect_once "2 of the data's 16 tokens mean something else to random"
tokenizer_of larger ABCDEFGHIJKLMNOPQ
expect_status 0 lockstep export random -o misfit --tokenizer larger
expect_once 'larger has 17 tokens, but the model only 16'

# As in Qwen2, the embedding has spare entries. Evaluation gives the trainer's loss all the same.
expect_status 0 lockstep export random -o spare
jq '.vocab_size = 24' spare/config.json >config.json
mv config.json spare
expect_status 0 lockstep import wide.txt --tokenizer pieces --holdout 0.3 -o held.h5
expect_status 0 "${small[@]}" --data held.h5 --model spare --out spare-run
expect_status 0 lockstep evaluate spare-run --data held.h5 --json --device cpu
tail -qn 1 last.log spare-run/metrics.jsonl | jq -es '.[0].loss - .[1].loss | fabs < 1e-5' >/dev/null ||
    fail "evaluate and the trainer differ: $(cat last.log)"

# The same draws with a letter for each token show what Python makes of those bytes.
tokenizer_of lettered ABCDEFGHIJKLMNab
for name in pieces lettered; do
    write random --prompt a --max-tokens 1500 --temperature 9 --tokenizer $name >$name.txt
done
tr A-N '\303\251\342\202\254\360\237\230\200\340\355\240\364\300' <lettered.txt >bytes.txt
oracle llama replaced bytes.txt pieces.txt
