#!/bin/bash
# Resizes, renames and removals of trees, which a released server lacks.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

test_refusals() {
	local needs='needs yonder 0.2 or later at the server'

	mkdir dir/d
	echo kept >dir/d/a
	start_server
	refused "$needs" resize "$url/d/a" 1M
	refused "$needs" mv "$url/d/a" b
	refused "$needs" rm -r "$url/d"
	prints kept cat dir/d/a
}

between new old test_refusals
