#!/bin/bash
# What the Makefile's targets would compile, and what CMake makes of old or broken dependencies.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

build=$work/build
unset MAKEFLAGS MAKELEVEL SANITIZE

# Nothing is compiled and no test runs: these stand in for `cmake --build` and ctest.
mkdir "$work/bin" "$work/pkgconfig"
cat >"$work/bin/cmake" <<END
#!/bin/sh
[ "\$1" = --build ] || exec '$(command -v cmake)' "\$@"
END
ln -s "$(type -P true)" "$work/bin/ctest"
chmod +x "$work/bin/cmake"

run_make() {
	PATH=$work/bin:$PATH make -C "$top" BUILD="$build" "$@"
}

# sources JQ_CONDITION: the project's files whose compile command meets the condition.
sources() {
	jq -r --arg top "$top/" ".[] | select($1).file | select(startswith(\$top)) | ltrimstr(\$top)" \
		"$build/compile_commands.json" | grep -v "^${build#"$top"/}/" || true
}
strict='.command | contains(" -Werror")'

builds_only_the_product() {
	quietly run_make
	expect "make builds the command" src/cli/main.c "$(sources true)"
	expect_none "other program in make" "$(sources true | grep -v ^src/ || true)"
	expect_none "-Werror in make" "$(sources "$strict")"
}

# fake_module NAME VERSION CFLAGS LIBS
fake_module() {
	printf '%s\n' "Name: $1" "Description: $1" "Version: $2" "Cflags: $3" "Libs: $4" \
		>"$work/pkgconfig/$1.pc"
}

# refused PATTERN
refused() {
	! run_make all >"$work/output" 2>&1 || fail "CMake did not stop with '$1'"
	expect "CMake stops with '$1'" "$1" "$(<"$work/output")"
}

# old_header FILE MACRO VALUE PATTERN
old_header() {
	mkdir -p "$work/include/linux"
	printf '%s\n' "#include_next <$1>" "#undef $2" "#define $2 $3" >"$work/include/$1"
	rm -rf "$build"
	C_INCLUDE_PATH=$work/include refused "$4"
	rm -r "$work/include"
}

export PKG_CONFIG_PATH=$work/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
pnetcdf_cflags=$(pkg-config --cflags pnetcdf) pnetcdf_libs=$(pkg-config --libs pnetcdf)

old_header features.h __GLIBC_MINOR__ 32 'needs glibc 2.33'
old_header linux/version.h LINUX_VERSION_CODE 0x050713 'headers of Linux 5.8'
rm -r "$build"
fake_module libibverbs 1.10.32.0 '' -libverbs
refused 'needs rdma-core 33 or later, but found 32'

# From here on the build directory stays, so each repair must be noticed in it.
rm "$work/pkgconfig/libibverbs.pc"
fake_module pnetcdf 1.14.0 '' -labsent
builds_only_the_product
expect "a PnetCDF that does not link is reported" 'forward is left out' "$(<"$work/output")"
expect_none "forwarding without PnetCDF" "$(sources true | grep ^src/forward/ || true)"

fake_module pnetcdf 1.14.0 "-I$work/absent $pnetcdf_cflags" "-L$work/absent $pnetcdf_libs"
fake_module ompi-c 5.0.7 "-I$work/absent" -lmpi
quietly run_make test-packaging
expect "forwarding is built though pnetcdf.pc names absent paths" src/forward/ "$(sources true)"
expect "the Fortran module is built" yonder_forward.f90 "$(sources true)"
expect "the tests' targets add the other programs" 'bench/.*examples/.*tests/' "$(sources true | sort)"
expect_none "file without -Werror in the tests' targets" "$(sources "$strict | not")"
builds_only_the_product

expect "make builds the Python package" src/python/ "$(sources true)"
quietly cmake "$build" -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON "-Dyonder_pnetcdf_modules=$work/bin" \
	-Uyonder_fortran_links
builds_only_the_product
expect_none "Fortran module without PnetCDF's" "$(sources true | grep ^src/fortran/ || true)"
expect_none "Python package without Python" "$(sources true | grep ^src/python/ || true)"

quietly run_make check
expect_none "-Werror in make check" "$(sources "$strict")"
commands=$(ctest --test-dir "$build" -L check --show-only=json-v1 | jq -r '.tests[].command | @sh')
expect "make check has tests" YONDER_LINK=shm "$commands"
expect_none "script in make check" "$(grep -E "two-hosts|\.sh'" <<<"$commands" || true)"
