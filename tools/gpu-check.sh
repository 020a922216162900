#!/usr/bin/env bash
# Checks a finished build on this host's GPUs in under 8 minutes, and writes one report. It needs no
# network, and goes on after a failure. docs/gpu.md lists the checks.
# Usage: gpu-check.sh [--build DIR] [--device cuda|opencl] [--report FILE] [CHECK...]
# shellcheck disable=SC2317 # the checks are called by name
set -uo pipefail

# The checks in order, each with the most seconds that it may take.
limits=(versions:20 placement:30 ops:90 mlp:30 resnet:45 gpt:45 low_precision:45 collectives:40
    two_ranks:60 exact:40 killed_rank:45 frozen_rank:45 sanitizer:120 benchmark:300)
total_seconds=465
SKIPPED=77

# Seeded data, made without Python: 8x8 images whose class is their bright row, and a text.
make_data() {
    mkdir images
    printf '\0\0\10\3\0\0\1\0\0\0\0\10\0\0\0\10' >images/train-images-idx3-ubyte
    printf '\0\0\10\1\0\0\1\0' >images/train-labels-idx1-ubyte
    LC_ALL=C awk 'BEGIN {
        for (row = 0; row < 256; row++) {
            printf "%c", 1 + row % 7 >>"images/train-labels-idx1-ubyte"
            for (pixel = 0; pixel < 64; pixel++) {
                seed = (seed * 75 + 74) % 65537
                printf "%c", 1 + seed % 120 + 120 * (int(pixel / 8) == row % 7) >>"images/train-images-idx3-ubyte"
            }
            print row " times " row " is " row * row >"squares.txt"
        } }'
    lockstep import images -o images.h5 && lockstep import squares.txt -o text.h5
}

# Starts two ranks, each of which writes its process id to pid.RANK. If there is only one GPU, NCCL
# is told that they are on different hosts.
on_two_ranks() {
    # shellcheck disable=SC2016 # for each rank's shell to expand
    local rank='echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"'
    if [[ -e one-gpu ]]; then
        rank="export NCCL_HOSTID=rank\$OMPI_COMM_WORLD_RANK NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo \
            NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1; $rank"
    fi
    mpirun -np 2 --oversubscribe --bind-to none sh -c "$rank" rank "$@"
}

# train RANKS MODEL RUN FLAGS...: SGD, under which rounding differences stay small.
train() {
    local launcher=() model=$2 run=$3 flags
    (($1 == 1)) || launcher=(on_two_ranks)
    shift 3
    case $model in
    mlp) flags=(--data images.h5 --hidden "96,33" --dropout 0.1 --batch 50 --steps 30 --lr 0.05) ;;
    resnet) flags=(--data images.h5 --batch 14 --steps 4 --lr 0.003) ;;
    gpt) flags=(--data text.h5 --context 24 --layers 2 --width 32 --heads 2 --batch 6 --steps 8 --lr 0.05) ;;
    esac
    "${launcher[@]}" "train_$model" --out "$run" --device "$device" --optimizer sgd --momentum 0.9 \
        --clip-norm 5 --log-every 1 --timeout 30 --quiet "${flags[@]}" "$@"
}

last_loss() {
    sed -n '/"train"/s/.*"loss": *\([^,}]*\).*/\1/p' "$1/metrics.jsonl" | tail -n 1
}

# follows_cpu RANKS MODEL LOSS_TOLERANCE WEIGHT_TOLERANCE FLAGS...
follows_cpu() {
    local ranks=$1 model=$2 loss_tolerance=$3 weight_tolerance=$4 run
    shift 4
    run=$(mktemp -d "$model.XXXXXX")
    [[ -e $model-cpu/latest.h5 ]] || train 1 "$model" "$model-cpu" --device cpu || return
    train "$ranks" "$model" "$run" "$@" || return
    echo "$model on $ranks rank(s) $*: last loss $(last_loss "$run"); on the CPU $(last_loss "$model-cpu")"
    awk -v a="$(last_loss "$run")" -v b="$(last_loss "$model-cpu")" -v most="$loss_tolerance" \
        'BEGIN { exit !(a > 0 && a - b <= most && b - a <= most) }' &&
        lockstep diff "$model-cpu/latest.h5" "$run/latest.h5" --model-only --tolerance "$weight_tolerance"
}

# Runs each argument as a command, whatever became of the ones before.
all_of() {
    local command status=0
    for command in "$@"; do
        eval "$command" || { echo "FAILED: $command" && status=1; }
    done
    return $status
}

need() {
    command -v "$1" >/dev/null || { echo "$2" && exit $SKIPPED; }
}

check_versions() {
    uname -sr
    nvidia-smi --query-gpu=index,name,driver_version,memory.total,compute_mode --format=csv
    mpirun --version | head -n 1
    ldd "$LOCKSTEP_MODULE_PATH"/liblockstep_{"$device",nccl}.so 2>/dev/null |
        awk '/libcu|libnccl|libOpenCL|libclblast|not found/ { print $3 == "not" ? $0 : $3 }' |
        sort -u | xargs -r -d '\n' realpath -m
    lockstep --version
}

check_placement() {
    lockstep doctor --device "$device" --megabytes 1 || return
    on_two_ranks lockstep doctor --device "$device" --timeout 20 --megabytes 16 >doctor.log 2>&1 && cat doctor.log && return
    grep -q 'would share one GPU' doctor.log || { cat doctor.log && return 1; }
    echo "There is one GPU, so two ranks share it over sockets. That tests neither NVLink nor scaling."
    touch one-gpu
    on_two_ranks lockstep doctor --device "$device" --timeout 20 --megabytes 16
}

# Every unit test that runs on each device.
device_tests() {
    grep -l test_device "$source"/tests/unit/test_*.c | xargs -d '\n' basename -s .c
}

# Each test is a process that starts the GPU afresh, so the suites run side by side where they may.
check_ops() {
    need test_op_table "The build has no tests; it needs the Check library."
    local at_once=8
    (($(nproc) >= at_once)) || at_once=$(nproc)
    [[ $(nvidia-smi --query-gpu=compute_mode --format=csv 2>&1) != *Exclusive* ]] || at_once=1
    # shellcheck disable=SC2016 # for each suite's shell to expand
    device_tests | LOCKSTEP_TEST_DEVICES=cpu,$device xargs -n 1 -P "$at_once" sh -c \
        'mkdir "$0" && cd "$0" || exit; failed=; "$0" >../"$0.log" 2>&1 || failed="FAILED: $0"
        cat ../"$0.log"; [ -z "$failed" ] || { echo "$failed"; exit 1; }'
}

check_mlp() {
    all_of "follows_cpu 1 mlp 1e-3 1e-3"{""," --eager"}
}

check_resnet() {
    follows_cpu 1 resnet 1e-3 1e-3
}

check_gpt() {
    follows_cpu 1 gpt 1e-3 1e-3
}

check_low_precision() {
    all_of "follows_cpu 1 "{mlp,resnet,gpt}" 0.05 0.05 --precision "{bf16,tf32}
}

check_collectives() {
    need collectives "The build has no tests; it needs the Check library."
    all_of "on_two_ranks collectives $device "{auto,mpi}
}

check_two_ranks() {
    all_of "follows_cpu 2 mlp 1e-3 1e-3 --bucket-size 1"{""," --transport mpi"} \
        "follows_cpu 2 resnet 1e-3 1e-3" "follows_cpu 2 gpt 1e-3 1e-3 --shard-optimizer"
}

same_bits() {
    train 1 "$1" "$1-exact1" --exact --micro-batch "$2" &&
        train 2 "$1" "$1-exact2" --exact --micro-batch "$2" &&
        lockstep diff "$1"-exact{1,2}/latest.h5
}

check_exact() {
    all_of "same_bits mlp 16" "same_bits resnet 5" "same_bits gpt 2"
}

# ends_after SIGNAL: sent to rank 1 in mid-training, it ends the job and leaves no rank.
ends_after() {
    local run=signal-$1 job started
    train 2 mlp "$run" --steps 100000000 --checkpoint-every 20 --timeout 8 >"$run.log" 2>&1 &
    job=$!
    until [[ -e $run/latest.h5 ]]; do
        kill -0 $job 2>/dev/null || { cat "$run.log" && return 1; }
        sleep 0.1
    done
    started=$SECONDS
    kill -s "$1" "$(<pid.1)"
    wait $job && return 1
    echo "The job ended $((SECONDS - started)) s after the signal."
    sleep 1
    grep 'rank 1' "$run.log" && ! grep -s '^State:.[^Z]' /proc/{"$(<pid.0)","$(<pid.1)"}/status &&
        lockstep inspect "$run/latest.h5" >/dev/null
}

check_killed_rank() {
    ends_after KILL
}

check_frozen_rank() {
    ends_after STOP
}

# sanitized TOOL MODEL: every tensor is an allocation of its own, so that an overrun shows. The
# libraries provoke API errors on purpose, and racecheck raises false alarms in their kernels.
sanitized() {
    local tool=$1 program options="--error-exitcode 1 --report-api-errors no"
    [[ $tool == memcheck ]] || options+=" --kernel-name 'regex=^[a-z_]+_[fiu](32|64)\$'"
    program=$(command -v "train_$2")
    mkdir -p sanitized
    printf '#!/bin/sh\nexec compute-sanitizer --tool %s %s "%s" "$@"\n' \
        "$tool" "$options" "$program" >"sanitized/train_$2"
    chmod +x "sanitized/train_$2"
    PATH=$PWD/sanitized:$PATH LOCKSTEP_NO_CACHE=1 train 1 "$2" "$2-$tool" --steps 2 --eager
}

check_sanitizer() {
    [[ $device == cuda ]] || { echo "compute-sanitizer is for CUDA." && return $SKIPPED; }
    need compute-sanitizer "compute-sanitizer is not on PATH."
    all_of "sanitized "{memcheck,racecheck}" "{mlp,gpt,resnet}
}

check_benchmark() {
    local python=${LOCKSTEP_TORCH_PYTHON:-python3}
    if [[ $device != cuda ]] || ! "$python" -c 'import h5py, torch; assert torch.cuda.is_available()' 2>/dev/null; then
        echo "It needs CUDA, and LOCKSTEP_TORCH_PYTHON to name a Python with h5py and PyTorch for CUDA."
        return $SKIPPED
    fi
    PYTHONUNBUFFERED=1 "$python" "$source/tools/bench/bench.py" --device cuda --build "$build" \
        --rounds 1 --no-compile
}

# run_check NAME SECONDS: leaves its output in NAME.log and prints the verdict.
run_check() {
    local left=$((total_seconds - SECONDS)) status
    : >"$1.log"
    ((left > 0)) || { echo "FAILED (no time left)" && return; }
    timeout -k 5 $(($2 < left ? $2 : left)) bash "$source/tools/gpu-check.sh" --inside "$1" \
        >"$1.log" 2>&1 </dev/null
    status=$?
    case $status in
    0) echo passed ;;
    "$SKIPPED") echo skipped ;;
    124 | 137) echo "FAILED (out of time)" ;;
    *) echo "FAILED (status $status)" ;;
    esac
}

run_checks() {
    local entry name started verdict
    for entry in "${limits[@]}"; do
        name=${entry%:*} started=$SECONDS
        # Placement finds out how two ranks can run.
        [[ $# == 0 || " $* placement " == *" $name "* ]] || continue
        verdict=$(run_check "$name" "${entry#*:}")
        printf '| %-13s | %-7s | %3d |\n' "$name" "$verdict" $((SECONDS - started)) | tee -a summary
        printf '\n## %s: %s\n\n%s\n' "$name" "$verdict" "$(tail -n 200 "$name.log" | sed 's/^/    /')" >>details
        cat summary details >"$report"
    done
}

usage() {
    echo "Usage: gpu-check.sh [--build DIR] [--device cuda|opencl] [--report FILE] [CHECK...]"
    echo "Checks: ${limits[*]%:*}"
    exit "$1"
}

if [[ ${1:-} == --inside ]]; then
    "check_$2"
    exit
fi

source=$(cd "$(dirname "$0")/.." && pwd)
build=$source/build device=cuda report=gpu-report.md chosen=()
while (($#)); do
    case $1:${2:+value} in
    --build:value) build=$2 && shift ;;
    --device:value) device=$2 && shift ;;
    --report:value) report=$2 && shift ;;
    --help:* | -h:*) usage 0 ;;
    *)
        [[ " ${limits[*]%:*} " == *" $1 "* ]] || usage 2 >&2
        chosen+=("$1")
        ;;
    esac
    shift
done
[[ $device == cuda || $device == opencl ]] || usage 2 >&2
[[ -x $build/bin/lockstep ]] || { echo "gpu-check.sh: there is no finished build in $build" >&2 && exit 2; }
build=$(realpath "$build") report=$(realpath -m "$report")
: >"$report" || exit 2

export source build device PATH=$build/bin:$build/tests/bin:$PATH:/usr/local/cuda/bin
export LOCKSTEP_MODULE_PATH=${LOCKSTEP_MODULE_PATH:-$build/lib/lockstep}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
work=$(mktemp -d -t lockstep-gpu-check.XXXXXX) && cd "$work" || exit 1
trap 'rm -rf "$work"' EXIT

make_data >data.log 2>&1 || cat data.log >&2
printf '# Lockstep on %s, %s, %s\n\n| check | result | seconds |\n|---|---|---|\n' \
    "$device" "$(uname -n)" "$(date -u +%F)" >summary
run_checks "${chosen[@]}"
echo "The report is in $report."
! grep -q FAILED summary
