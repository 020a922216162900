#!/usr/bin/env bash
# Runs one test in an empty folder of its own, which is kept only if the test fails.
# Usage: [LOCKSTEP_BUILD=DIR] run-test.sh COMMAND...
# If LOCKSTEP_ALLOWED_SKIPS is set, a skip whose reason does not match that pattern is a failure.
set -u
LOCKSTEP_SOURCE=$(cd "$(dirname "$0")/../.." && pwd)
export LOCKSTEP_SOURCE
export LOCKSTEP_BUILD=${LOCKSTEP_BUILD:-$LOCKSTEP_SOURCE/build}
export LOCKSTEP_MODULE_PATH=$LOCKSTEP_BUILD/lib/lockstep
export PATH=$LOCKSTEP_BUILD/bin:$LOCKSTEP_BUILD/tests/bin:$PATH
export PYTHONDONTWRITEBYTECODE=1

# Tests start more ranks than there are cores, perhaps as root, and only ever on this host.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_plm_rsh_agent=false OMPI_MCA_odls_base_sigkill_timeout=0
export HWLOC_COMPONENTS=-opencl OMP_WAIT_POLICY=passive
export POCL_CACHE_DIR=${POCL_CACHE_DIR:-$LOCKSTEP_BUILD/pocl-cache}
# With libraries loaded at run time, GCC 12's leak checker crashes on what it intercepts of their TLS.
export ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1

folder=$(mktemp -d -t lockstep-test.XXXXXX)
export LOCKSTEP_SKIP_LOG=$folder.skips
: >"$LOCKSTEP_SKIP_LOG"
(cd "$folder" && "$@")
status=$?
((status != 77)) || [[ -s $LOCKSTEP_SKIP_LOG ]] || echo "no reason given" >"$LOCKSTEP_SKIP_LOG"
if [[ -v LOCKSTEP_ALLOWED_SKIPS ]] && grep -vE "$LOCKSTEP_ALLOWED_SKIPS" "$LOCKSTEP_SKIP_LOG"; then
    echo "that skip is not among LOCKSTEP_ALLOWED_SKIPS" >&2
    status=1
fi
rm -f "$LOCKSTEP_SKIP_LOG"
if ((status == 0 || status == 77)); then
    rm -rf "$folder"
else
    echo "the test's files are in $folder" >&2
fi
exit $status
