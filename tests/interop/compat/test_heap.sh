#!/bin/bash
# Heaps that the release made, and the release's server, with the new client.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

# A heap in a longer region keeps version 1 for as long as it has room.
longer_region() {
	as old serve
	equal "$(as old program heap)" 1
	stop_server
	truncate -s 8M dir/heap
	as old serve
	equal "$(program heap)" 2
	yonder stat --verify --json "$url/heap" | grep -q '"version": 1, .*"verified": true'
	equal "$(as old program heap)" 3
}

# The server cannot say where its holes are, so the client reads it all.
new_heap_on_an_old_server() {
	as old serve
	yonder create "$url/heap" 8M
	printf x | dd of=dir/heap bs=1M seek=7 conv=notrunc status=none
	complains 1 'needs zeros' program heap
	dd if=/dev/zero of=dir/heap bs=1M seek=7 count=1 conv=notrunc status=none
	equal "$(program heap)" 1
	equal "$(program heap)" 2
	equal "$(as old program heap)" 3
}

build_program
between new new longer_region new_heap_on_an_old_server
