#!/bin/bash
# The Fortran example builds from an installation that was moved, and writes the C example's file.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

heat=$YONDER_BUILD/examples/heat_fortran
[[ -x $heat ]] || fail "the Fortran module was not built: it needs gfortran"

"${mpirun[@]}" -n 1 "$YONDER_BUILD/examples/heat" c.nc 0 37 4
"${mpirun[@]}" -n 2 "$heat" direct.nc 0 37 4
same_dump c.nc direct.nc

install_into "$work/first"
mv first prefix
PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name yonder.pc)")${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs yonder-forward-fortran)
mpifort prefix/share/doc/yonder/examples/forward/heat.f90 "${flags[@]}" -o heat \
	"-Wl,-rpath,$(pkg-config --variable=libdir yonder-forward-fortran)"
"${mpirun[@]}" -n 4 ./heat forwarded.nc 1 37 4
same_dump c.nc forwarded.nc
