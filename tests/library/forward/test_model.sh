#!/bin/bash
# Converted values, range errors, filling and restarts equal PnetCDF's.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

mkdir direct forwarded
"${mpirun[@]}" -n 5 "$programs/model" 2 4096
for name in pairs5 pairs2 random0 random1 random2; do
	same_dump "direct/$name.nc" "forwarded/$name.nc"
done
