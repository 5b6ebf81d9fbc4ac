#!/bin/bash
# An old server refuses a snapshot, serves one that exists, and starts beside the draft of one.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

snapshots_and_an_old_server() {
	echo text >dir/a
	serve
	yonder snapshot "$url/a" saved
	stop_server
	mkdir -p dir/.yonder/draft-snapshot-1-0/copies
	as old serve
	equal "$(yonder read "$url/saved")" text
	refused 'request 25|0\.2 or later' snapshot "$url/a" new
	stop_server
	serve
	equal "$(find dir -name 'draft-*' -o -name new)" ''
}

once snapshots_and_an_old_server
