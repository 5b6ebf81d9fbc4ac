#!/bin/bash
# One MPI job has ranks on the released libyonder-forward and ranks on this tree's.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/../../library/forward/lib.sh"

declare -A libraries=([old]=$YONDER_RELEASE/lib [new]=$YONDER_BUILD)
[[ -e ${libraries[old]}/libyonder-forward.so ]] ||
	fail "$YONDER_RELEASE has no libyonder-forward; remove it, and run make test-compat"

# These have no run path, so LD_LIBRARY_PATH alone chooses their libraries.
mpicc -I "$YONDER_RELEASE/include" "$here/writer.c" -L "${libraries[old]}" \
	-lyonder-forward -lyonder -lpnetcdf -o writer
mpicc -I "$top/include" "$top/tests/interop/compat/forward.c" -L "${libraries[new]}" \
	-lyonder-forward -lyonder -lpnetcdf -o typed
for library in "${libraries[@]}"; do
	[[ $(LD_LIBRARY_PATH=$library ldd writer) == *"=> $library/libyonder-forward.so."* ]] ||
		fail "the old binary does not load the library in $library"
done

# job IO_RANKS VERSION:PROGRAM...: one argument for each rank.
job() {
	local rank file ranks=()

	echo "-- ${*:2}"
	rm -rf direct forwarded
	mkdir direct forwarded
	for rank in "${@:2}"; do
		ranks+=(: -n 1 -x "LD_LIBRARY_PATH=${libraries[${rank%:*}]}" "./${rank#*:}" "$1" 32768)
	done
	"${mpirun[@]}" "${ranks[@]:1}"
	for file in direct/*.nc; do
		same_dump "$file" "forwarded/${file#*/}"
	done
}

job 1 old:writer old:writer new:writer
job 1 new:writer new:writer old:writer
# The two I/O ranks, the second and the fourth, write each file together.
job 2 old:writer new:writer new:writer old:writer
if ! grep -q yd_forward_open "$YONDER_RELEASE/include/yonder/forward.h"; then
	job 1 new:typed new:typed old:writer
	# The Fortran example defines a record variable, and has the default ring size.
	"${mpirun[@]}" -n 1 "$YONDER_BUILD/examples/heat_fortran" plate.nc 1 \
		: -n 1 -x "LD_LIBRARY_PATH=${libraries[old]}" ./writer 1 0
	ncdump -h plate.nc | grep -F 'temperature(time, y, x)'
fi
