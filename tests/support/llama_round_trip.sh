# shellcheck shell=bash
# llama_round_trip NAME FOLDER TEXT HOLDOUT FLAG...: evaluates a Hugging Face model, takes ten steps
# on two ranks and exports the result, all within the new folder NAME. Adds to `pairs` what the
# oracle llama_transformers must check. Needs lib.sh.
pairs=()
llama_round_trip() {
    local name=$1 folder=$2 text=$3 holdout=$4 run
    shift 4
    mkdir "$name"
    training=(--data "$name/data.h5" --init "$folder" --device cpu --no-shuffle --log-every 1 "$@")
    expect_status 0 lockstep import "$text" -o "$name/data.h5" --tokenizer "$folder" --holdout "$holdout"
    expect_status 0 train_gpt "${training[@]}" --out "$name/original" --steps 0
    expect_status 0 ranks 2 train_gpt "${training[@]}" --out "$name/tuned" --steps 10
    expect_status 0 lockstep export "$name/tuned" -o "$name/exported"
    for run in "original:$folder" "tuned:$name/tuned"; do
        lockstep generate "${run#*:}" --prompt "In the beginning" --max-tokens 50 --temperature 0 \
            --device cpu >"$name/${run%%:*}.txt"
    done
    pairs+=("$name/original:$folder" "$name/tuned:$name/exported")
}

# follows_pytorch NAME TOLERANCE: so do the losses and weights of the last round trip's ten steps.
follows_pytorch() {
    expect_status 0 "$LOCKSTEP_TORCH_PYTHON" "$LOCKSTEP_SOURCE/tools/bench/torch_trainer.py" gpt \
        "${training[@]}" --out "$1/torch" --steps 10
    oracle same_runs "$2" "$1/torch" "$1/tuned"
}
