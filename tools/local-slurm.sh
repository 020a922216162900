#!/usr/bin/env bash
# A private, throw-away Slurm cluster on one host: munged, slurmctld and one
# slurmd per node, run as the calling user. Needs neither systemd nor cgroups.
#
#   local-slurm.sh start DIR           returns once every node is idle
#   eval "$(local-slurm.sh env DIR)"   points sbatch, srun and Open MPI at it
#   local-slurm.sh stop DIR            cancels all jobs, ends the daemons
#
# Read by start: LOCAL_SLURM_NODES (2), LOCAL_SLURM_CPUS (16 per node, need not
# exist), LOCAL_SLURM_GPUS (4 fake per node) and LOCAL_SLURM_PORT (26817; node i
# takes PORT+i). Jobs in the partition `urgent` preempt and requeue the others.
#
# The daemons listen on the address the host name resolves to, srun on every
# address. For full isolation run everything in a network namespace; there,
# give lo a second address (ip addr add 127.0.0.2/8 dev lo).
set -euo pipefail
PATH=$PATH:/usr/sbin

die() { echo "local-slurm: $*" >&2; exit 1; }

# wait_for SECONDS COMMAND...: poll until COMMAND succeeds.
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# alive NAME: its pid file names a live process of this cluster (pids get reused).
alive() {
    local pid
    pid=$(cat "$dir/run/$1.pid" 2>/dev/null) || return 1
    grep -qsaF -- "$dir/" "/proc/$pid/cmdline"
}
gone() { ! alive "$1"; }

# launch NAME COMMAND...: run a foreground daemon, detached, and record its pid.
launch() {
    local name=$1
    shift
    setsid "$@" </dev/null >"$dir/log/$name.out" 2>&1 &
    echo $! >"$dir/run/$name.pid"
}

halt() {
    if alive "$1"; then
        local pid
        pid=$(<"$dir/run/$1.pid")
        kill "$pid" 2>/dev/null || true
        wait_for 10 gone "$1" || kill -KILL "$pid" 2>/dev/null || true
    fi
    rm -f "$dir/run/$1.pid"
}

all_idle() { [[ $(timeout 2 sinfo -h -p local -o '%t %D' 2>/dev/null) == "idle $1" ]]; }
no_jobs() { [[ -z $(timeout 2 squeue -h 2>/dev/null) ]]; }

start() {
    local nodes=${LOCAL_SLURM_NODES:-2} cpus=${LOCAL_SLURM_CPUS:-16}
    local gpus=${LOCAL_SLURM_GPUS:-4} port=${LOCAL_SLURM_PORT:-26817}
    local tool i g gres=
    for tool in munged mungekey slurmctld slurmd sinfo; do
        command -v "$tool" >/dev/null || die "$tool not found (install slurm-wlm and munge)"
    done
    if alive munged || alive slurmctld; then die "already running in $dir"; fi
    if [[ -d $dir && ! -e $dir/.local-slurm && -n $(ls -A "$dir") ]]; then
        die "$dir is not empty and was not made by this script"
    fi
    umask 022
    mkdir -p "$dir"/{run,log,state,dev}
    touch "$dir/.local-slurm"
    [[ -e $dir/munge.key ]] || mungekey --create --keyfile="$dir/munge.key"

    ((gpus == 0)) || gres="Gres=gpu:$gpus"
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$dir/run/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
TmpFS=$dir/tmp/%n
SlurmctldPidFile=$dir/run/slurmctld.lock
SlurmdPidFile=$dir/run/%n.lock
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=60
GresTypes=gpu
PartitionName=local Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 MaxTime=INFINITE State=UP
CONF
    : >"$dir/gres.conf"
    for ((i = 1; i <= nodes; i++)); do
        mkdir -p "$dir/spool/n$i" "$dir/tmp/n$i"
        echo "NodeName=n$i NodeHostname=$(hostname -s) NodeAddr=127.0.0.1" \
            "Port=$((port + i)) CPUs=$cpus RealMemory=4096 $gres" >>"$SLURM_CONF"
    done
    for ((g = 0; g < gpus; g++)); do
        ln -sfn /dev/null "$dir/dev/gpu$g"
        echo "Name=gpu File=$dir/dev/gpu$g" >>"$dir/gres.conf"
    done

    trap 'stop; die "start failed, see $dir/log"' EXIT
    launch munged munged --foreground --socket="$dir/run/munge.sock" \
        --key-file="$dir/munge.key" --pid-file="$dir/run/munged.lock" \
        --seed-file="$dir/run/munged.seed"
    wait_for 60 test -S "$dir/run/munge.sock"
    launch slurmctld slurmctld -D -c -f "$SLURM_CONF"
    for ((i = 1; i <= nodes; i++)); do
        # Open MPI 5 looks for its node's other ranks under this name.
        PMIX_HOSTNAME=n$i launch "node-n$i" slurmd -D -c -N "n$i" -f "$SLURM_CONF"
    done
    wait_for 120 all_idle "$nodes"
    trap - EXIT
    echo "local-slurm: $nodes node(s) idle in $dir"
}

stop() {
    local file
    if alive slurmctld; then
        timeout 5 scancel --me 2>/dev/null || true
        wait_for 45 no_jobs || echo "local-slurm: some jobs did not end" >&2
    fi
    for file in "$dir"/run/node-*.pid; do
        halt "$(basename "$file" .pid)"
    done
    halt slurmctld
    halt munged
}

print_env() {
    [[ -e $SLURM_CONF ]] || die "no cluster in $dir"
    echo "export SLURM_CONF=$SLURM_CONF"
    # The nodes share one host; with shared memory, 2 nodes x 2 ranks crash.
    echo "export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp"
    echo "export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo"
    echo "export OMPI_MCA_mpi_yield_when_idle=1"
    # hwloc's OpenCL probe can load PoCL, whose LLVM takes over SIGUSR1.
    echo "export HWLOC_COMPONENTS=-opencl"
    if ((EUID == 0)); then
        echo "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
    fi
}

(($# == 2)) || die "usage: $0 start|stop|env DIR"
dir=$(realpath -m -- "$2")
[[ $dir =~ ^[A-Za-z0-9_./+-]+$ ]] || die "DIR may hold only letters, digits and _./+-"
((${#dir} <= 60)) || die "DIR is too long for a socket path (60 characters at most)"
export SLURM_CONF=$dir/slurm.conf

case $1 in
start) start ;;
stop) stop ;;
env) print_env ;;
*) die "usage: $0 start|stop|env DIR" ;;
esac
