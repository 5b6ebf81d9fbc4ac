#!/bin/bash
# The Debian packages say what they need, and what they hold works once it is unpacked.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$work"
(umask 077 && quietly cpack --config "$YONDER_BUILD/CPackConfig.cmake")
debs=(yonder_*.deb yonder-forward_*.deb yonder-forward-fortran_*.deb)

depends=$(dpkg-deb -f "${debs[0]}" Depends)
for package in libc6 libibverbs librdmacm libisal libxxhash libssl; do
	expect "yonder depends on $package" "(^|, )${package}[0-9t]* \(>= " "$depends"
done
expect_none "need of MPI or of headers" "$(grep -E 'mpi|netcdf|-dev' <<<"$depends" || true)"
depends=$(dpkg-deb -f "${debs[1]}" Depends)
expect "yonder-forward depends on its own version of yonder" 'yonder \(= ' "$depends"
expect "yonder-forward depends on PnetCDF" 'libpnetcdf[0-9]' "$depends"
expect_none "need of Fortran" "$(grep fortran <<<"$depends" || true)"
expect "yonder-forward-fortran depends on its own version of yonder-forward" 'yonder-forward \(= ' \
	"$(dpkg-deb -f "${debs[2]}" Depends)"

# unpack DEB
unpack() {
	local package=${1%%_*}

	dpkg-deb -x "$1" root
	cmp "$top/LICENSE" "root/usr/share/doc/$package/copyright"
	expect_none "odd owner, mode or place in $package" "$(dpkg-deb -c "$1" |
		grep -vE '^(drwxr-xr-x|-rw-r--r--|-rwxr-xr-x|lrwxrwxrwx) root/root .* \./usr/' || true)"
	dpkg-deb --fsys-tarfile "$1" | tar -t | grep -v '/$' >>files
}

for deb in "${debs[@]}"; do
	package=${deb%%_*}
	unpack "$deb"
	expect "$package has ldconfig run" '^activate-noawait ldconfig$' "$(dpkg-deb -I "$deb" triggers)"
	expect "$package offers only its own library" "^lib$package 0 $package \([^)]*\)$" \
		"$(dpkg-deb -I "$deb" shlibs)"
done

deb=$(echo python3-yonder_*.deb)
depends=$(dpkg-deb -f "$deb" Depends)
expect "python3-yonder depends on Python" 'python3 \(>= 3\.11\)' "$depends"
expect "python3-yonder depends on rdma-core" 'libibverbs1 \(>= ' "$depends"
expect_none "need of libyonder or libpython" "$(grep -E 'yonder|libpython' <<<"$depends" || true)"
expect "python3-yonder removes its bytecode" py3clean "$(dpkg-deb -I "$deb" prerm)"
unpack "$deb"
packages=$work/root/usr/lib/python3/dist-packages
ls "$packages"/yonder/{py.typed,_yonder.pyi,_yonder.abi3.so}
python_example >example.py
PYTHONPATH=$packages /usr/bin/python3 -B example.py

expect_none "file in two packages" "$(sort files | uniq -d)"
for file in man1/yonder.1 man7/yonder.7 man3/yd_write.3 lib/systemd/system/yonder@.service \
	doc/yonder/tutorial.md doc/yonder/operations.md bash-completion/completions/yonder \
	libyonder.so.0 libyonder.a libyonder-forward.so.0 yonder_forward.mod yonder_forward.f90; do
	grep -qF "/$file" files || fail "the packages lack $file"
done
expect_none "libibverbs where the loader would find it" \
	"$(grep -E 'lib(ibverbs|rdmacm)' files | grep -v '/yonder/' || true)"

expect_none "LTO code in libyonder.a" \
	"$(find root -name libyonder.a -exec objdump -h {} + | grep -m 1 -F .gnu.lto || true)"

use_installed "$work/root/usr"
quietly cmake -S "$top/tests/project/packaging/user" -B user "-DEXAMPLES=$top/examples" \
	"-DCMAKE_PREFIX_PATH=$work/root/usr" "-DCOMPONENTS=forward;forward_fortran"
quietly cmake --build user
greets user/hello_static
