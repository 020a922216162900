# shellcheck shell=bash
# gpt2_round_trip FOLDER TEXT HOLDOUT STEPS FLAG...: evaluates a Hugging Face GPT-2, fine-tunes it on
# two ranks and exports it. transformers must agree with both on tokens, logits, loss and greedy
# text. Needs lib.sh, and mixed.txt from the gpt_transformers oracle.
gpt2_round_trip() {
    local folder=$1 text=$2 holdout=$3 steps=$4
    shift 4
    local flags=(--data data.h5 --init "$folder" --device cpu --prompt "In the beginning"
        --generate 12 --temperature 0 "$@")
    expect_status 0 lockstep import mixed.txt -o mixed.h5 --tokenizer "$folder"
    expect_status 0 lockstep import "$text" -o data.h5 --tokenizer "$folder" --holdout "$holdout"
    ranks 1 train_gpt "${flags[@]}" --out original --steps 0 >original.txt
    ranks 2 train_gpt "${flags[@]}" --out tuned --steps "$steps" --shard-optimizer >tuned.txt
    expect_status 0 lockstep export tuned/latest.h5 -o exported
    for run in original tuned; do
        expect_status 0 lockstep predict "$run/latest.h5" --data data.h5 -o "$run.h5"
    done
    LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle gpt_transformers check "original:$folder" tuned:exported
}
