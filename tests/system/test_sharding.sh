#!/usr/bin/env bash
# A sharded model or optimizer trains as a whole one does. tests/long/sharding.sh has more ways.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
oracle mlp make

# 75 rows in batches of 34: the last has 7, so some ranks have no micro-batch.
task=(awkward_task --data values.h5 --batch 34 --lr 0.003 --clip-norm 0.5 --log-every 1 --device cpu
    --timeout 60)
run() {
    expect_status 0 ranks "$1" "${task[@]}" --out "$2" "${@:3}"
}

exact=(--exact --micro-batch 4 --root --ema 0.5 --optimizer muon --muon-skip 'expand.*' --freeze 'input.*')
run 1 whole "${exact[@]}" --steps 7
run 3 changing "${exact[@]}" --steps 3 --shard-model
run 4 changing "${exact[@]}" --steps 6 --shard-model --shard-within 2
run 2 changing "${exact[@]}" --steps 7 --shard-optimizer
oracle same_runs 0 whole changing

# Batch norm spans the ranks, and in the third step one of them has no rows.
rounded=(--batch 37 --steps 4 --optimizer sgd --momentum 0.9 --init whole/latest.h5)
run 1 plain "${rounded[@]}"
run 2 divided "${rounded[@]}" --shard-model
oracle same_runs 2e-5 plain divided

# With no flag, ranks that share memory divide the update. The state is 12 bytes for each of 0.18
# million parameters. Two terms have the same sum by any route.
adam=(--steps 4 --optimizer adamw --weight-decay 0.1 --ema 0.5 --freeze 'input.*')
LOCKSTEP_SHARED_MEMORY=0 run 2 repeated "${adam[@]}"
expect_once ' 2\.1[0-9] MB of optimizer state on rank 0'
run 2 halved "${adam[@]}"
expect_once ' 1\.1 MB of optimizer state on rank 0'
oracle same_runs 0 repeated halved
LOCKSTEP_SHARED_MEMORY=no refused "LOCKSTEP_SHARED_MEMORY must be 0 or 1, not 'no'" ranks 2 "${task[@]}" --out no

# A kernel fails on one rank, in the midst of the exchanges.
expect_status 1 ranks 2 "${task[@]}" --out no --shard-model --cue bad-index
expect_once 'the index 77 is out of range'

refused 'same weights in the same order.*ranks 0 and 1' ranks 2 "${task[@]}" --out no --shard-model --cue differ
refused 'shard-model needs a task that can be replayed' ranks 2 "${task[@]}" --out no --shard-model --cue read
refused 'shard-model needs a task that sets' "${task[@]}" --out no --shard-model --cue eager
refused 'shard-model needs the replay that --eager' "${task[@]}" --out no --shard-model --eager
refused 'shard-within is for --shard-model' "${task[@]}" --out no --shard-within node
refused "'2', but must be node or a divisor of the 1 ranks" "${task[@]}" --out no --shard-model --shard-within 2
