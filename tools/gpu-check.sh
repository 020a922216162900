#!/usr/bin/env bash
# Checks a finished build on this host's GPUs, and writes one report. It needs no network and no
# Python, and goes on after a failure. docs/gpu.md lists the checks and the options.
# shellcheck disable=SC2317 # the checks are called by name
set -uo pipefail

checks=(versions placement mlp resnet gpt low_precision gpt2 resnet18 ops collectives two_ranks
    exact killed_rank frozen_rank sanitizer benchmark)
# These limits are only for hangs. A first run may load gigabytes of libraries over a slow network,
# and compile kernels for a new GPU or for cuDNN.
HUNG_SECONDS=3600 RANK_SECONDS=900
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
        --clip-norm 5 --log-every 1 --timeout $RANK_SECONDS --quiet "${flags[@]}" "$@"
}

# logged RUN NAME: its value in each line of training.
logged() {
    sed -n "/\"train\"/s/.*\"$2\": *\([^,}]*\).*/\1/p" "$1/metrics.jsonl"
}

last_loss() {
    logged "$1" loss | tail -n 1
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
    on_two_ranks lockstep doctor --device "$device" --timeout $RANK_SECONDS --megabytes 16 >doctor.log 2>&1 && cat doctor.log && return
    grep -q 'would share one GPU' doctor.log || { cat doctor.log && return 1; }
    echo "There is one GPU, so two ranks share it over sockets. That tests neither NVLink nor scaling."
    touch one-gpu
    on_two_ranks lockstep doctor --device "$device" --timeout $RANK_SECONDS --megabytes 16
}

# Every unit test that runs on each device.
device_tests() {
    grep -lE 'test_(device|gpu)' "$source"/tests/unit/test_*.c | xargs -d '\n' basename -s .c
}

# Each test is a process that starts the GPU afresh, so the suites run side by side where they may.
check_ops() {
    need test_op_table "The build has no tests; it needs the Check library."
    local at_once=8
    (($(nproc) >= at_once)) || at_once=$(nproc)
    [[ $(nvidia-smi --query-gpu=compute_mode --format=csv 2>&1) != *Exclusive* ]] || at_once=1
    # shellcheck disable=SC2016 # for each suite's shell to expand
    device_tests | CK_TIMEOUT_MULTIPLIER=0 LOCKSTEP_TEST_DEVICES=cpu,$device xargs -n 1 -P "$at_once" sh -c \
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

gpu_fact() {
    nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits 2>/dev/null | head -n 1
}

# NVIDIA's figures for dense bf16 products, in TFLOP/s.
peak_of_gpu() {
    case $(gpu_fact name) in
    *H100*PCIe*) echo 756 ;;
    *H[12]00*NVL*) echo 835 ;;
    *H[12]00*) echo 989 ;;
    *A100*) echo 312 ;;
    esac
}

# timed RUN UNIT PROGRAM FLAGS...: reports the speed of the last 10 of 30 steps.
timed() {
    local run=$1 unit=$2 steps=$((small ? 2 : 10))
    "${@:3}" --out "$run" --steps $((3 * steps)) --log-every $steps --quiet || return
    awk -v run="$run" -v unit="$unit" -v peak="${peak:-$(peak_of_gpu)}" \
        -v rate="$(logged "$run" "${unit}_per_second" | tail -n 1)" \
        -v flops="$(logged "$run" flops_per_second | tail -n 1)" 'BEGIN {
        printf "%s: %.0f %s/s, %.3g TFLOP/s", run, rate, unit, flops / 1e12
        print(peak ? sprintf(", %.1f%% of %g", flops / 1e10 / peak, peak) : "; give --peak for its share")
        exit !(rate > 0 && flops > 0) }' | tee -a speeds
}

# takes_paths PROFILE PATH...: on CUDA, a path that the profile lacks counts as a fallback.
takes_paths() {
    local path
    cat "$1"
    for path in "${@:2}"; do
        [[ $device != cuda ]] || grep -q "^ *$path  " "$1" ||
            echo "warning: fallback: no kernel took the path '$path'"
    done
}

# One batch has 3.3e9 logits, and a quarter of it fewer than 2^31, so the two must agree only if
# every index is wide enough.
check_gpt2() {
    local sizes=(--layers 12 --width 768 --heads 12 --context 1024) classes=50257 memory
    ((!small)) || sizes=(--layers 1 --width 16 --heads 2 --context 8) classes=259
    local gpt=(train_gpt --data long.h5 --classes "$classes" "${sizes[@]}" --batch 64 --device "$device"
        --precision bf16 --optimizer adamw --lr 3e-4 --clip-norm 1 --no-eval)
    memory=$(gpu_fact memory.free)
    if ((!small)) && [[ $device != cuda || ${memory:-0} =~ ^[0-9]+$ && $memory -lt 38000 ]]; then
        echo "It needs CUDA and 38,000 MiB of free memory." && return $SKIPPED
    fi
    seq 500000 >long.txt && lockstep import long.txt -o long.h5 || return
    timed gpt2 tokens "${gpt[@]}" || return
    "${gpt[@]}" --out gpt2-whole --steps 4 --log-every 1 --profile >gpt2.profile &&
        "${gpt[@]}" --out gpt2-parts --steps 4 --log-every 1 --micro-batch 16 || return
    takes_paths gpt2.profile "product: cuBLASLt fused" attention{,_grad}": cuDNN"
    echo "Loss and gradient norm of each step, whole and in parts:"
    paste <(logged gpt2-whole loss && logged gpt2-whole grad_norm) \
        <(logged gpt2-parts loss && logged gpt2-parts grad_norm) |
        awk '{ print; good += $1 > 0 && $1 / $2 > 0.98 && $1 / $2 < 1.02 } END { exit good != 8 }' || return
    # Whether the library's epilogues pay on this GPU.
    [[ $device != cuda ]] || LOCKSTEP_SKIP_PATHS="cuBLASLt fused" timed gpt2-unfused tokens "${gpt[@]}"
    local status=$?
    rm -r gpt2{,-whole,-parts,-unfused} 2>/dev/null
    return $status
}

# 256 grey images of noise, which it must begin to learn by heart.
check_resnet18() {
    local side=$((small ? 8 : 224)) model=resnet18 batch=128
    ((!small)) || model=resnet20 batch=2
    ((small)) || [[ $device == cuda ]] || { echo "It needs CUDA." && return $SKIPPED; }
    mkdir photos && cp images/train-labels-idx1-ubyte photos
    {
        printf '\0\0\10\3\0\0\1\0\0\0\0%b\0\0\0%b' "\\0$(printf %o $side)"{,}
        head -c $((256 * side * side)) /dev/urandom
    } >photos/train-images-idx3-ubyte
    lockstep import photos -o photos.h5 || return
    local resnet=(train_resnet --data photos.h5 --model "$model" --batch "$batch" --classes 1000
        --device "$device" --precision bf16 --optimizer sgd --lr 0.01 --no-eval)
    timed resnet18 samples "${resnet[@]}" &&
        "${resnet[@]}" --out resnet18-profile --steps 4 --profile >resnet18.profile || return
    takes_paths resnet18.profile convolution{,_input_grad,_weight_grad}": cuDNN"
    logged resnet18 loss | awk '{ print "loss", $1 } NR == 1 { first = $1 } END { exit !($1 < first) }'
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
    train 2 mlp "$run" --steps 100000000 --checkpoint-every 20 --timeout 30 >"$run.log" 2>&1 &
    job=$!
    until [[ -e $run/latest.h5 ]]; do
        kill -0 $job 2>/dev/null || { cat "$run.log" && return 1; }
        sleep 0.1
    done
    started=$SECONDS
    kill -s "$1" "$(<pid.1)"
    wait $job && return 1
    echo "The job ended $((SECONDS - started)) s after the signal."
    while grep -qs '^State:.[^Z]' /proc/{"$(<pid.0)","$(<pid.1)"}/status; do
        ((SECONDS - started < RANK_SECONDS)) || { echo "A rank outlived the job." && return 1; }
        sleep 0.2 # a driver takes its time to free a GPU
    done
    grep 'rank 1' "$run.log" && lockstep inspect "$run/latest.h5" >/dev/null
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

# run_check NAME: leaves its output in NAME.log and prints the verdict.
run_check() {
    local left=$((budget ? budget - SECONDS : HUNG_SECONDS + 1)) status
    : >"$1.log"
    ((left > 0)) || { echo "not run" && return; }
    timeout -k 5 $((left < HUNG_SECONDS ? left : HUNG_SECONDS)) \
        bash "$source/tools/gpu-check.sh" --inside "$1" >"$1.log" 2>&1 </dev/null
    status=$?
    if grep 'warning: fallback' "$1.log" | grep -qvE "$allowed"; then
        echo "FAILED (fallback)"
    elif ((status == 124 && left < HUNG_SECONDS || status == 137 && budget && SECONDS >= budget)); then
        echo unfinished
    else
        case $status in
        0) echo passed ;;
        "$SKIPPED") echo skipped ;;
        124) echo "FAILED (hung)" ;;
        *) echo "FAILED (status $status)" ;;
        esac
    fi
}

run_checks() {
    local name started verdict
    for name in "${checks[@]}"; do
        started=$SECONDS
        # Placement finds out how two ranks can run.
        [[ $# == 0 || " $* placement " == *" $name "* ]] || continue
        verdict=$(run_check "$name")
        printf '| %-13s | %-7s | %3d |\n' "$name" "$verdict" $((SECONDS - started)) | tee -a summary
        printf '\n## %s: %s\n\n%s\n' "$name" "$verdict" \
            "$({ grep 'warning: fallback' "$name.log" | sort -u; tail -n 200 "$name.log"; } | sed 's/^/    /')" >>details
        { cat summary && echo && sed 's/^/- /' speeds && cat details; } >"$report"
    done
    cat speeds
}

usage() {
    echo "Usage: gpu-check.sh [--build DIR] [--device cuda|opencl] [--report FILE] [--seconds N]"
    echo "                    [--allow-fallback PATTERN] [--peak TFLOPS] [--small] [CHECK...]"
    echo "Checks: ${checks[*]}"
    exit "$1"
}

if [[ ${1:-} == --inside ]]; then
    "check_$2"
    exit
fi

source=$(cd "$(dirname "$0")/.." && pwd)
build=$source/build device=cuda report=gpu-report.md budget=0 allowed='^$' peak='' small=0 chosen=()
while (($#)); do
    case $1:${2:+value} in
    --build:value) build=$2 && shift ;;
    --device:value) device=$2 && shift ;;
    --report:value) report=$2 && shift ;;
    --seconds:value) budget=$2 && shift ;;
    --allow-fallback:value) allowed=$2 && shift ;;
    --peak:value) peak=$2 && shift ;;
    --small:*) small=1 ;;
    --help:* | -h:*) usage 0 ;;
    *)
        [[ " ${checks[*]} " == *" $1 "* ]] || usage 2 >&2
        chosen+=("$1")
        ;;
    esac
    shift
done
[[ $device == cuda || $device == opencl ]] || usage 2 >&2
[[ $budget =~ ^(0|[1-9][0-9]*)$ && $peak =~ ^[0-9.]*$ ]] || usage 2 >&2
grep -E "$allowed" </dev/null
(($? == 1)) || usage 2 >&2
[[ -x $build/bin/lockstep ]] || { echo "gpu-check.sh: there is no finished build in $build" >&2 && exit 2; }
build=$(realpath "$build") report=$(realpath -m "$report")
: >"$report" || exit 2

export source build device peak small PATH=$build/bin:$build/tests/bin:$PATH:/usr/local/cuda/bin
export LOCKSTEP_MODULE_PATH=${LOCKSTEP_MODULE_PATH:-$build/lib/lockstep}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
work=$(mktemp -d -t lockstep-gpu-check.XXXXXX) && cd "$work" || exit 1
trap 'rm -rf "$work"' EXIT

: >speeds
make_data >data.log 2>&1 || cat data.log >&2
printf '# Lockstep on %s, %s, %s\n\n| check | result | seconds |\n|---|---|---|\n' \
    "$device" "$(uname -n)" "$(date -u +%F)" >summary
run_checks "${chosen[@]}"
echo "The report is in $report."
! grep -q FAILED summary || exit 1
! grep -qE 'unfinished|not run' summary || exit 3
