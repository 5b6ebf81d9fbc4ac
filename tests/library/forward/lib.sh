# shellcheck shell=bash
# Sourced by each test of this directory, which then runs on the first of the two hosts that
# tests/support/two-hosts makes, in a directory that vanishes with it.
set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
if [[ ! ${YONDER_TEST_ISOLATED-} ]]; then
	YONDER_TEST_ISOLATED=1 exec "$here/../../support/two-hosts" bash "$0" "$@"
fi

TMPDIR=/run
# shellcheck source=tests/support/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../support/lib.sh"

programs=$YONDER_BUILD/tests/forward
cd "$work"
# There is no key file in this home: the key must travel through MPI.
export HOME=$work TMPDIR=$work

# Reading the names of PCI devices would take each sanitized rank a second.
export HWLOC_COMPONENTS=-pci HWLOC_PLUGINS_PATH=/nonexistent

mpirun=(timeout --kill-after 5 240 mpirun)
if [[ $(mpirun --version) == HYDRA* ]]; then
	# MPICH passes its standard input on to rank 0, and has no option against that.
	exec </dev/null
	# Its waiting ranks give up the processor only in this mode, and only if it expects threads.
	export MPIR_CVAR_ENABLE_HEAVY_YIELD=1 MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
	mpirun+=(-iface cable -launcher rsh -launcher-exec "$here/agent")
else
	mpirun+=(--allow-run-as-root --oversubscribe --bind-to none --stdin none
		--mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl "self,vader,tcp"
		--mca odls_base_sigkill_timeout 0 --mca plm_rsh_agent "$here/agent")
fi

case ${YONDER_SANITIZE-} in
*address*)
	mpirun+=(-x "LD_PRELOAD=$programs/libforward_mpi_leaks.so")
	export ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS-}
	# Symbols would cost each rank a second. For a report with them, set LSAN_OPTIONS=symbolize=1.
	export LSAN_OPTIONS=suppressions=$here/leaks.supp:print_suppressions=0:symbolize=0:${LSAN_OPTIONS-}
	;;
*thread*) export TSAN_OPTIONS="suppressions=$here/threads.supp ${TSAN_OPTIONS-}" ;;
esac

[[ -x $programs/writer ]] || fail "libyonder-forward was not built: it needs MPI and PnetCDF"

# same_dump FILE FILE
same_dump() {
	ncdump -n file -p 9,17 "$1" >first.cdl
	ncdump -n file -p 9,17 "$2" >second.cdl
	cmp -s first.cdl second.cdl || fail "$1 and $2 differ:" "$(diff first.cdl second.cdl | head)"
	[[ $(ncdump -k "$1") == "$(ncdump -k "$2")" ]] || fail "$1 and $2 differ in format"
}

# compare_writers COMPUTE_RANKS IO_RANKS RING_SIZE [MPIRUN_OPTION...]
compare_writers() {
	local name

	rm -rf direct forwarded
	mkdir direct forwarded
	"${mpirun[@]}" "${@:4}" -n $(($1 + $2)) "$programs/writer" "$2" "$3"
	for name in empty types cdf1 cdf2 large boxes; do
		same_dump "direct/$name.nc" "forwarded/$name.nc"
	done
	echo "ok: $1+$2 ranks, a ring of $3 bytes ${*:4}"
}
