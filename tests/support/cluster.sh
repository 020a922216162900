# shellcheck shell=bash
# Starts the calling script again inside a private Slurm cluster of two nodes with fake GPUs.
PATH=$PATH:/usr/sbin:/sbin
if [[ ${1:-} != inside ]]; then
    # shellcheck source=tests/support/lib.sh
    source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
    command -v slurmd >/dev/null || skip "slurm-wlm is not installed"
    command -v munged >/dev/null || skip "munge is not installed"
    # The cluster has a network of its own, and its daemons end with this script.
    isolate=(unshare --net --uts --pid --mount-proc --kill-child)
    ((EUID == 0)) || isolate+=(--map-current-user --keep-caps)
    "${isolate[@]}" mount -t tmpfs tmpfs /run 2>/dev/null || skip "cannot make namespaces"
    exec "${isolate[@]}" bash "$0" inside
fi

# shellcheck source=tests/support/survival.sh
source "$LOCKSTEP_SOURCE/tests/support/survival.sh"
unset "${!SLURM_@}" "${!SBATCH_@}" "${!SQUEUE_@}"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs -o mode=755 tmpfs /run # munge needs a short path that all may enter
export SLURM_CONF=/run/cluster/slurm.conf TMPDIR=$PWD
trap 'cp -r /run/cluster/log slurm-log' EXIT
"$LOCKSTEP_SOURCE/tools/local-slurm.sh" start /run/cluster
eval "$("$LOCKSTEP_SOURCE/tools/local-slurm.sh" env /run/cluster)"
[[ $(srun --mpi=list 2>&1) == *pmix_v* ]] || skip "this Slurm has no PMIx plugin"

# shellcheck disable=SC2034
scripts=$LOCKSTEP_SOURCE/slurm
submit() { job=$(sbatch --parsable "$@"); }
field() { scontrol show job "$job" | grep -oP "\\b$1=\\K\\S+" | sort -u | xargs; }
log() { cat "slurm-$job"[._]*out; }

# Slurm holds a requeued job back for two minutes; this cuts that short. Within the same second, the
# node would refuse it.
has_ended() {
    local id
    for id in $(SLURM_TIME_FORMAT=%s squeue --noheader --array --jobs="$job" --states=PENDING \
        --Format=JobArrayID,EligibleTime | awk -v soon=$(($(date +%s) + 3)) '$2 + 0 > soon {print $1}'); do
        scontrol update job "$id" StartTime=now+2 || true
    done
    [[ -z $(squeue --noheader --jobs="$job") ]]
}

# ends_as STATE RESTARTS: leaves the job's output in last.log.
ends_as() {
    wait_until has_ended
    log >last.log
    [[ "$(field JobState) $(field Restarts)" == "$*" ]] ||
        fail "job $job is $(field JobState) after $(field Restarts) restarts:"$'\n'"$(log)"
}

# hold OUT SBATCH-ARGUMENTS...: returns once the job's ranks stand before step 8.
hold() {
    rm -f waiting.*
    submit "${@:2}" "${unruly[@]}" --out "$1" --cue wait --cue-step 8
    wait_until test -e waiting.0
}
