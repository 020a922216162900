#!/usr/bin/env bash
# Two hosts, made of namespaces and virtual cables, work over TCP. Cutting a cable ends the ranks on
# both. As on a cluster, one network carries the data and another the launcher's own traffic.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

if [[ ${1:-} != inside ]]; then
    # Whatever is started inside ends with this script.
    isolate=(unshare --net --uts --pid --mount-proc --kill-child)
    ((EUID == 0)) || isolate+=(--map-root-user)
    "${isolate[@]}" ip link add type veth 2>/dev/null || skip "cannot make network namespaces"
    exec "${isolate[@]}" bash "$0" inside
fi

export TMPDIR=$PWD
hostname near
unshare --net --uts sh -c 'hostname far && touch far.ready && exec sleep 600' &
far=$!
until [[ -e far.ready ]]; do sleep 0.02; done

# lay_cable NAME NETWORK
lay_cable() {
    local plug_in="ip link set lo up && ip link set $1 up && ip address add dev $1"
    ip link add "$1" type veth peer name "$1" netns $far
    sh -c "$plug_in $2.1/24"
    nsenter -t $far --net sh -c "$plug_in $2.2/24"
}
lay_cable control 10.9.0
lay_cable data 10.9.1

cat >ssh <<END
#!/bin/sh
while [ "\$1" != 10.9.0.2 ]; do shift; done
shift
exec nsenter -t $far --net --uts sh -c "\$*"
END
chmod +x ssh
unset OMPI_MCA_plm
export OMPI_MCA_plm_rsh_agent=$PWD/ssh OMPI_MCA_btl=self,tcp
export OMPI_MCA_oob_tcp_if_include=control OMPI_MCA_btl_tcp_if_include=data
two_hosts=(mpirun -np 2 --host "10.9.0.1,10.9.0.2")

expect_status 0 timeout 120 "${two_hosts[@]}" collectives
expect_once "right on 2 ranks, over MPI$"

# Each host checks a part of a dataset and then loads the rest, or streams it.
"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c "import h5py, numpy
h5py.File('d.h5', 'w').create_dataset('a', data=numpy.random.rand(4000, 128), compression='gzip')"
for budget in 0 3e6; do
    rows=(read_dataset d.h5 x=a y=a standardize=1 "memory_budget=$budget")
    expect_status 0 "${rows[@]}" out=one
    expect_status 0 timeout 120 "${two_hosts[@]}" "${rows[@]}" out=two
    cmp one.train.x two.train.x
done

cut_once_running() {
    for _ in {1..600}; do [[ -s pid.0 && -s pid.1 ]] || sleep 0.1; done
    for cable in "$@"; do ip link set "$cable" down; done
}
verdict="rank (1 on far has kept rank 0|0 on near has kept rank 1) waiting in 'the gradient all-reduce'"
cut_once_running data &
ends_job "$verdict" "${two_hosts[@]}" misbehave endless 0 1

# Cut off from the far host, mpirun lingers until TCP gives up. The ranks end all the same.
ip link set data up
rm pid.*
"${two_hosts[@]}" misbehave endless 0 1 >last.log 2>&1 &
cut_once_running data control
expect_ranks_gone
expect_once "$verdict"
