#!/usr/bin/env bash
# Models from both of PyTorch's exporters train to PyTorch's weights on 1 and 3 ranks, and to the
# same bits under --exact. Given a folder that onnx_torch.py has filled, it exports nothing.
# Usage: onnx_training.sh [/FOLDER [MODEL...]]
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

folder=${1:-$PWD}
models=("${@:2}")
((${#models[@]})) || models=(mlp cnn unet lstm vit bert loss dropout)
(($#)) || LOCKSTEP_PYTHON=$LOCKSTEP_TORCH_PYTHON oracle onnx_torch "$folder" "${models[@]}"

declare -A recognised=([mlp-old]='tanh GELU 1, layer norm 1' [unet-old]='group norm 5'
    [unet-new]='group norm 5' [vit-old]='layer norm 5, attention 2, GELU 2'
    [vit-new]='transpose 2, attention 2' [bert-old]='layer norm 5, attention 2, GELU 2'
    [bert-new]='transpose 2, attention 2' [loss-old]='attention 1' [loss-new]='attention 1')

# run RANKS NAME FLAGS...
run() {
    expect_status 0 ranks "$1" train_onnx --model "$folder/$export.onnx" --data "$data" \
        --out "$export-$2" --batch 6 --steps 6 --optimizer sgd --lr 0.05 --momentum 0.9 \
        --no-shuffle --log-every 1 --device cpu --threads 1 "${@:3}"
    ! grep -i warning last.log | grep -Ev 'not mark buffers|unless its rate is 0' || fail "$export warns"
}

for model in "${models[@]}"; do
    data=$folder/$model.h5
    for export in "$model"-{old,new}; do
        expect_status 0 lockstep inspect "$folder/$export.onnx"
        [[ -z ${recognised[$export]:-} ]] || expect_once "^recognised: .*${recognised[$export]}"

        run 1 exact-one --exact --micro-batch 2
        run 3 exact-three --exact --micro-batch 2 --recompute --steps 2
        run 3 exact-three --exact --micro-batch 2 --recompute
        oracle same_runs 0 "$export"-exact-{one,three}

        run 1 one
        run 3 three
        if [[ $model == dropout ]]; then # its masks are not PyTorch's, but alike on any ranks
            oracle same_runs 1e-4 "$export"-{one,three}
            run 1 other --seed 1
            expect_status 1 oracle same_runs 1e-4 "$export"-{one,other}
            continue
        fi
        oracle same_runs 1e-4 "$folder/$model-torch" "$export"-{one,three}
        expect_status 0 lockstep predict "$export-three" --data "$data" -o "$export.h5" --batch 5
        oracle onnx_outputs torch "$folder/$model-torch" "$export.h5"
    done
    echo "$model: passed"
done
