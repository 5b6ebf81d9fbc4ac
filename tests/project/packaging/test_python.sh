#!/bin/bash
# `make install` puts the Python package where Python looks for it.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# installed_in PREFIX: prints the directory that gets the package.
installed_in() {
	rm -rf "$work/stage"
	DESTDIR=$work/stage quietly cmake --install "$YONDER_BUILD" --prefix "$1" --component python
	find "$work/stage" -name _yonder.abi3.so -printf '/%P\n' | sed 's,/yonder/[^/]*$,,'
}

searched=$(/usr/bin/python3 -c 'import site; print(*site.getsitepackages(), sep="\n")')
for prefix in /usr /usr/local; do
	directory=$(installed_in $prefix)
	expect "the package is below $prefix" "^$prefix/lib/" "$directory"
	grep -qxF "$directory" <<<"$searched" || fail "Python does not search $directory"
done
expect "another prefix has Python's own layout" '^/opt/lib/python3\.[0-9]+/site-packages$' \
	"$(installed_in /opt)"
