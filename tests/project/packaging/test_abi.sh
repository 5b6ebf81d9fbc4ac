#!/bin/bash
# The libraries have the ABI of the baseline, and each kind of break would be noticed.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

"$top/tools/abi" check "$YONDER_BUILD"

# noticed NAME BUILD_DIR [INCLUDE_DIR]: the report must name what changed.
noticed() {
	local report

	! report=$("$top/tools/abi" check "${@:2}" 2>&1) || fail "a change of $1 passes"
	expect "a change of $1 is noticed" "$1.*differs from its baseline" "$report"
}

# edited NAME SED_SCRIPT
edited() {
	rm -rf "$work/include"
	cp -R "$top/include" "$work"
	sed -i -E "$2" "$work"/include/yonder/*.h
	noticed "$1" "$YONDER_BUILD" "$work/include"
}

edited yd_span 's/uint64_t offset, length;/uint64_t length, offset;/'
edited yd_event 's/^\tint status;$/&\n\tint added;/'
edited YD_FENCE 's/YD_FENCE = 2/YD_FENCE = 4/'
edited YD_LINK_TCP 's/YD_LINK_SHM, YD_LINK_TCP/YD_LINK_TCP, YD_LINK_SHM/'
edited YD_DEPTH_MAX 's/(define YD_DEPTH_MAX) [0-9]+/\1 7/'
edited yd_write 's/(yd_write\(struct yd_remote \*remote,) uint64_t/\1 uint32_t/'
edited yd_forward_options 's/size_t ring_size/unsigned ring_size/'

# relinked NAME SONAME SED_SCRIPT: a library of empty functions, with an edited version script.
relinked() {
	sed -E "$3" "$top/cmake/libyonder.map" >"$work/map"
	sed -nE 's/^\s+(yd_\w+);/void \1(void) {}/p' "$work/map" |
		cc -shared -fPIC -x c - "-Wl,-soname,$2,--version-script=$work/map" -o "$work/libyonder.so"
	noticed "$1" "$work"
}

relinked yd_flush libyonder.so.0 '/yd_flush;/d'
relinked YONDER_9 libyonder.so.0 's/YONDER_0/YONDER_9/'
relinked SONAME libyonder.so.9 ''
