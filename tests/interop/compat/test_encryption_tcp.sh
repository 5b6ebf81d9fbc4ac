#!/bin/bash
# Between two hosts, a release without encryption gets clear text with CRC, or a clear refusal.
# shellcheck source=tests/support/encryption.sh
source "$(dirname "$0")/../../support/encryption.sh"

old=$YONDER_RELEASE/bin/yonder new=$YONDER
[[ -x $old ]] || fail "$YONDER_RELEASE holds no release; run make test-compat"

old_server() {
	random_file file 300001
	far_yonder=$old serve_far
	yonder cp --json file "$url/" | json '.ok and .protection == "crc"'
	yonder read "$url/file" | cmp file
	yonder stat --json "$url/" | json '.protection == "crc" and .clients[-1].protection == null'
	refused 'too old.*required here' ls --encrypt require "$url/"
	diagnose 1 --encrypt require "$address"
	found '^FAIL +protection .*too old'
}

old_client() {
	random_file file 300001
	serve_far
	YONDER=$old yonder cp -q file "$url/"
	YONDER=$old yonder read "$url/file" | cmp file
	YONDER=$old yonder lock "$url/file" -- "$new" stat --json "$url/" |
		json '[.clients[-2:][].protection] == ["crc", "tls"]'
	yonder lock "$url/file" -- "$old" stat --json "$url/" |
		json '(.clients | length) >= 2 and (.locks | length) == 1'
	stop_server
	serve_far --encrypt require 2>log
	YONDER=$old refused . ls "$url/"
	await_text log 'encryption is required here'
}

old_remote_end() {
	local far_yonder=$old

	copies_both_ways '.protection == "crc"'
	copies_both_ways '.protection == "crc"' --encrypt off
	complains 1 'too old.*required here' far_cp --encrypt require file "far:$PWD/secret"
	complains 1 'too old.*required here' far_cp --encrypt require "far:$PWD/file" secret
	[[ ! -e secret ]] || fail "a refused copy was made"
}

old_near_end() {
	YONDER=$old copies_both_ways '.link == "tcp"'
}

once old_server old_client old_remote_end old_near_end
