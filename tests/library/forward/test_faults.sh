#!/bin/bash
# Refusals, a full disk and a lost rank reach every compute rank.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

# run_scenario SCENARIO COMPUTE_RANKS IO_RANKS [MPIRUN_OPTION...]: after a loss, the job has to be ended.
run_scenario() {
	local job line passed=0

	exec 3< <(exec "${mpirun[@]}" "${@:4}" -n $(($2 + $3)) "$programs/faults" "$1" "$3" 2>&1)
	job=$!
	while ((passed < $2)) && read -r line <&3; do
		echo "$line"
		[[ $line != *passed ]] || passed=$((passed + 1))
		[[ $line != *"last error:"* ]] || break
	done
	[[ $1 == errors && $passed == "$2" ]] || kill "$job" || true
	cat <&3
	wait "$job" || [[ $1 != errors ]] || fail "the job failed"
	((passed == $2)) || fail "$1: only $passed of $2 compute ranks passed"
	echo "ok: $1, $2+$3 ranks"
}

mkdir small
mount -n -t tmpfs -o size=256k small small
echo "This is text, and longer than any signature of a netCDF file." >text.nc
run_scenario errors 4 2
# MPICH's mpirun has no way to keep a job running after a rank is killed.
[[ $(mpirun --version) != HYDRA* ]] || exit 0
# Without this option, mpirun itself ends the job when a rank dies.
run_scenario killed 4 2 --enable-recovery
run_scenario compute_killed 2 1 --enable-recovery
# A timeout that is short enough to wait for is too short for a busy machine.
[[ ! ${YONDER_TEST_LONG-} ]] || run_scenario silent 4 2
