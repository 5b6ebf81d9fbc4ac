#!/bin/bash
# Output forwarding with MPICH: one build, and then the tests that compare with PnetCDF, on both links.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

mpich=${YONDER_CONDA:?run these tests with make test-conda}/forward
export PATH=$mpich/bin:$PATH PKG_CONFIG_PATH=$mpich/lib/pkgconfig MPICH_CC=cc MPICH_FC=gfortran
cd "$work"

# MPICH needs its own libibverbs, so the programs' run path must apply to libyonder's needs too.
quietly cmake -S "$top" -B . -G 'Unix Makefiles' -DCMAKE_BUILD_TYPE=Debug -DYONDER_LTO=OFF \
	-DYONDER_WERROR=ON -DYONDER_INSTALL=OFF -DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags
# libyonder does not depend on MPI. It is copied, and a target's "/fast" form leaves it alone.
cp -P "$YONDER_BUILD"/libyonder.so* .
build() {
	MAKEFLAGS='' quietly make -f CMakeFiles/"$1".dir/build.make CMakeFiles/"$1".dir/depend
	MAKEFLAGS='' quietly make --jobs "$(nproc)" "$1/fast"
}
for target in yonder_forward forward_{writer,model,faults} example_heat yonder_fortran_objects \
	yonder_forward_fortran forward_fortran_{direct,forwarded,refusals}; do
	build "$target"
done
matches "$(ldd tests/forward/writer)" "libmpi\.so[.0-9]* => $mpich/"

ctest --parallel "$(nproc)" --no-tests=error --output-on-failure \
	-R '^forward/(equal|model|heat|hosts|fortran:|faults:shm)'
