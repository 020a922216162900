# shellcheck shell=bash
# Starts the calling script again on the first of two hosts, `near` and `far`, which are made of
# namespaces. As on a cluster, the cable `data` carries MPI's traffic and `control` the launcher's.
# Sets `two_hosts` to an mpirun with a rank on each, and `far` to a process of the second.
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
export OMPI_MCA_plm_rsh_agent=$PWD/ssh OMPI_MCA_btl=self,tcp
export OMPI_MCA_oob_tcp_if_include=control OMPI_MCA_btl_tcp_if_include=data
export PRTE_MCA_plm_ssh_agent=$PWD/ssh PRTE_MCA_prte_if_include=control # Open MPI 5
unset PRTE_MCA_rmaps_default_mapping_policy
# shellcheck disable=SC2034
two_hosts=(mpirun -np 2 --host "10.9.0.1,10.9.0.2")
