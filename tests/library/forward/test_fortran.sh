#!/bin/bash
# The Fortran module writes what PnetCDF's does, and refuses bad calls.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

[[ -x $programs/fortran_direct ]] || fail "the Fortran module was not built: it needs gfortran"

mkdir direct forwarded
env -C direct "${mpirun[@]}" -n 2 "$programs/fortran_direct"
env -C forwarded "${mpirun[@]}" -n 3 "$programs/fortran_forwarded"
same_dump {direct,forwarded}/model.nc
same_dump {direct,forwarded}/classic.nc

"${mpirun[@]}" -n 2 "$programs/fortran_refusals" "$YONDER_LINK"
equal "$(ncdump refusals.nc | sed -n '/^variables:/,$p' | xargs)" "$(xargs <<'CDL'
variables:
	float v(y, x) ; v:_FillValue = -9.f ; v:column = 4.f, 6.f ;
	short series(time, x) ;
	char text(x) ; text:_FillValue = "-" ;
data:
	v = _, 5, 6, _, _, _ ;
	series = _, _, _, 1, 2, 3 ;
	text = "---" ;
}
CDL
)"
