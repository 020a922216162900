#!/usr/bin/env bash
# The flags of everyday work: with each other, on any number of ranks and across a resume.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make
oracle gpt make
oracle everyday make
mlp=(train_mlp --data classes.h5 --init init.h5 --hidden '17,9' --batch 32 --log-every 1 --device cpu)
evaluated() { jq -r 'select(.split == "test").step' "$1/metrics.jsonl" | xargs; }

# All the new state is in the checkpoint.
all=("${mlp[@]}" --exact --optimizer muon --lr 0.02 --ema 0.5 --freeze 'layers.0.*, *1.bias' --eval-every 2
    --lr-scale '*2.weight=3' --schedule plateau --plateau-patience 1 --best max:loss --dropout 0.1)
expect_status 0 "${all[@]}" --out whole --steps 13
expect_once 'plateau: the learning rate is now 0.002\.'
expect_status 0 ranks 3 "${all[@]}" --out parts --steps 8 --shard-optimizer
expect_status 0 ranks 2 "${all[@]}" --out parts --steps 13 --shard-optimizer
oracle same_runs 0 whole parts
[[ $(evaluated whole) == '2 4 6 8 10 12 13' ]] || fail "evaluated at $(evaluated whole)"
oracle everyday frozen whole layers.0.weight layers.0.bias layers.1.bias

# The average is the model.
expect_status 0 lockstep predict whole --data classes.h5 -o p.h5 --device cpu
expect_once 'using the moving average in whole/latest.h5, of step 13'
oracle everyday predicts whole/latest.h5 ema p.h5
expect_status 0 lockstep export whole/latest.h5 -o w.h5
oracle everyday holds w.h5/model whole/latest.h5/ema
expect_status 0 lockstep export whole/latest.h5 -o w.h5 --no-ema
oracle everyday holds w.h5/model whole/latest.h5/model

# A run that ends early stands for its best, by any metric.
expect_status 0 ranks 2 "${mlp[@]}" --out early --lr 0.03 --steps 90 --eval-every 1 --best accuracy --patience 6
expect_once 'test accuracy has not improved'
expect_once 'the model is early/best.h5'
expect_once 'last results are of step .* those of early/best.h5'
oracle everyday best early accuracy
expect_status 0 lockstep predict early --data classes.h5 -o p.h5 --device cpu
expect_once 'using early/best.h5, of step'
oracle everyday predicts early/best.h5 model p.h5
expect_status 0 lockstep compare whole early
expect_once '^early .* adam .* accuracy '
expect_status 0 lockstep export early -o w.h5
oracle everyday holds w.h5/model early/best.h5/model
expect_status 0 "${mlp[@]}" --out tuned --init early --steps 0 --best balanced_accuracy --batch-norm local
expect_once 'Starting from the weights in early/best.h5'
expect_once 'test loss .* balanced_accuracy'
expect_once 'warning: --batch-norm local has no effect'
oracle everyday holds tuned/latest.h5/model early/best.h5/model

expect_status 0 ranks 2 "${mlp[@]}" --out clock --steps 4 --eval-every 0.000001s
[[ $(evaluated clock) == '1 2 3 4' ]] || fail "evaluated at $(evaluated clock)"
expect_status 0 "${mlp[@]}" --out short --steps 2 --patience 1 --ema 0.999
expect_once 'warning: --patience can have no effect.* --eval-every'
expect_once 'warning: with --ema 0.999, the initial weights will still be 100%'
for _ in first again; do
    expect_status 1 "${mlp[@]}" --out nan --data extreme.h5 --steps 1
    expect_once 'error: the test loss of the last evaluation, at step 1, is NaN'
done

# Warm-up-stable-decay may be made longer until it begins to fall.
wsd=("${mlp[@]}" --schedule wsd --decay-steps 3 --exact --no-eval)
expect_status 75 "${wsd[@]}" --out longer --steps 6 --time-limit 0.001
expect_status 0 "${wsd[@]}" --out longer --steps 9
expect_status 0 "${wsd[@]}" --out long --steps 9
oracle same_runs 0 long longer
refused 'wsd schedule was 9 steps long' "${wsd[@]}" --out long --steps 12

# 13 * 17 + 17 * 9 + 9 * 4 = 410 weights and 30 biases. A product takes two operations for each
# weight, and backward two more products, but only one for the first layer.
row_flops=$((6 * 410 - 2 * 13 * 17))
oracle everyday rates clock $row_flops
before=$(find . -printf '%p %T@\n' | grep -v last.log)
for eager in off on; do
    expect_status 0 ranks 2 "${mlp[@]}" --out new/run --dry-run --shard-optimizer --eager=$eager --epochs 2
    expect_once '^steps: 6 of 32 rows, 3 to an epoch'
    expect_once '^parameters: 440, of which 440 are trained'
    # Two moments of half of the two larger matrices, and of the other 66 numbers.
    expect_once '^weights: 1.76 kB; gradients: 1.76 kB; optimizer state: 2.02 kB for each rank'
    expect_once '^memory for each rank: [0-9.]+ kB on cpu, with 2 ranks'
    expect_once '^arithmetic for each step: 64.6 kFLOP'
done
expect_status 0 "${all[@]}" --out whole --steps 20 --dry-run
expect_once 'would continue from whole/checkpoint-13.h5'
expect_once '^parameters: 440, of which 193 are trained'
[[ $(find . -printf '%p %T@\n' | grep -v last.log) == "$before" ]] || fail "a dry run wrote something"

# For each of 9 tokens: 12 w^2 weights in the block and 23 w in the head, and causal attention's
# two products of half of 9 w multiplications.
expect_status 0 train_gpt --data tokens.h5 --out gpt --context 9 --layers 1 --width 8 --heads 2 --steps 2 \
    --log-every 1 --device cpu --optimizer muon
expect_once '^step 2/2 .* tokens/s .*FLOP/s'
oracle everyday rates gpt $((9 * 6 * (12 * 64 + 23 * 8 + 9 * 8))) 9
expect_status 0 train_gpt --data tokens.h5 --out gpt-again --init gpt --context 9 --layers 1 --width 8 --heads 2 \
    --steps 0 --device cpu
oracle everyday holds gpt-again/latest.h5/model gpt/latest.h5/model

# One run's flags, as lines from Windows, as a script has them, and as JSON.
printf '\xef\xbb\xbf# a trial\r\nlr = 0.5\r\nWeight_Decay:\xc2\xa00.25  # a lot\r\nexact\r\nfreeze "*0.bias"' >lines.cfg
printf '%s\n' "--lr 0.5 --weight-decay=0.25 \\" "  --exact --freeze '*0.bias'" >script.cfg
echo '{"lr": 0.5, "weight_decay": 0.25, "exact": true, "seed": 0.0, "freeze": ["*0.bias"]}' >flags.json
expect_status 0 "${mlp[@]}" --out typed --lr 0.02 --weight-decay 0.25 --exact --freeze '*0.bias'
for file in lines.cfg script.cfg flags.json; do
    expect_status 0 "${mlp[@]}" --lr 0.02 --config $file --out "from-$file"
done
oracle same_runs 0 typed from-*
echo 'metric = lr' >plot.cfg
expect_status 0 lockstep plot typed --config plot.cfg -o lr.svg
[[ $(grep -c '^<g ' lr.svg) == 1 ]] || fail "the command ignored --config"

# warns_of 'FLAG...' COMMAND...: it runs, and names just those flags as having no effect.
warns_of() {
    expect_status 0 "${@:2}" --steps 2 --out idle
    [[ $(sed -n 's/.*warning: --\(.*\) has no effect: .*/\1/p' last.log | xargs) == "$1" ]] || fail "$(cat last.log)"
    rm -r idle
}
adam=(--beta1 0.5 --beta2 0.5 --epsilon 1e-3)
warns_of 'beta1 beta2 epsilon precision' ranks 2 "${mlp[@]}" --optimizer sgd "${adam[@]}" --precision tf32 \
    --shard-optimizer --dropout 0.1
warns_of 'beta1 beta2 schedule shard-optimizer' "${mlp[@]}" --optimizer adagrad "${adam[@]}" \
    --schedule cosine --warmup 2 --shard-optimizer --dropout 0.1 --eager
warns_of 'beta1 classes dropout' train_mlp --data classes.h5 --device cpu --optimizer rmsprop "${adam[@]}" \
    --task regression --classes 3 --hidden '' --dropout 0.1

printf 'lr 0.1\nrate 3\n' >wrong.cfg
: >empty.cfg
while IFS='|' read -r pattern flags; do
    read -ra words <<<"$flags"
    refused "$pattern" "${mlp[@]}" --out none "${words[@]}"
done <<'END'
wrong.cfg, line 2: there is no flag --rate|--config wrong.cfg
--config empty.cfg is empty|--config empty.cfg
cannot read --config absent.cfg|--config absent.cfg
--freeze: no tensor of the model matches 'head.*'|--freeze head.*
all of the model's parameters are frozen|--freeze *
--lr-scale: 'layers.0.bias' is not PATTERN=FACTOR|--lr-scale layers.0.bias
--lr-scale: '.0.bias' matches no weight that is trained|--freeze layers.0.* --lr-scale *0.bias=2
--muon-skip: '.bias' matches no matrix|--optimizer muon --muon-skip *bias
no metric 'f2'; an evaluation gives loss, accuracy|--best f2
--muon-lr is for --optimizer muon|--muon-lr 0.1
--beta1 is for --optimizer adam, adamw or muon, not lbfgs|--optimizer lbfgs --beta1 0.5
--batch-norm is for runs without --exact|--exact --batch-norm global
--whole-checkpoints is for --lora-rank or --freeze|--whole-checkpoints
--min-lr is for a --schedule|--min-lr 1e-5
--min-lr 1 is above --lr|--min-lr 1 --schedule cosine
--schedule plateau needs the evaluation|--schedule plateau --no-eval
the clock would steer|--exact --patience 2 --eval-every 1m
END
