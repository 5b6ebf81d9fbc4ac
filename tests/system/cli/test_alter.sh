#!/bin/bash
# yonder resize, mv and rm -r.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

test_resize_and_mv() {
	echo old >dir/a
	echo new >dir/b
	serve
	yonder resize "$url/b" 1K
	refused 'needs --shrink' resize "$url/b" 4
	prints 1024 stat -c %s dir/b
	yonder resize --shrink "$url/b" 4
	refused 'exists already' mv "$url/b" a
	misused 'not a URL' mv "$url/b" "$url/c"
	refused 'locked by another' lock "$url/a" -- "$YONDER" mv --replace "$url/b" a
	yonder mv --replace "$url/b" a
	yonder mv "$url/a" x/y/a
	misused 'end in a slash' mv "$url/x" z/
	misused 'not a URL' snapshot "$url/x" "$url/c"
	yonder snapshot "$url/x/" saved
	yonder mv "$url/x/" z
	diff -r dir/saved dir/z
	prints new cat dir/z/y/a
	stop_server
	serve_with --read-only
	refused read-only resize "$url/z/y/a" 1K
	refused read-only mv "$url/z" x
}

test_rm() {
	mkdir -p dir/t/{d/e,empty} dir/t2 outside
	touch dir/t/{a,d/locked,d/e/f,z} dir/t2/a dir/{x,y} outside/a
	ln -s ../../outside dir/t/link
	serve
	misused no-preserve-root rm -r "$url/x" "$url/"
	refused 'no such region' rm "$url/x" "$url/missing" "$url/y"
	refused 'locked by another' lock "$url/t/d/locked" -- "$YONDER" rm -r "$url/t"
	equal "$(cd dir && find -- * | sort | xargs)" 't t/d t/d/locked t2 t2/a'
	yonder rm -r "$url/t/"
	prints t2 ls dir
	yonder rm -r --no-preserve-root "$url"
	prints .yonder ls -A dir
	prints a ls outside
}

test_keys() {
	local key

	mkdir -p dir/alice/d dir/bob
	touch dir/alice/d/a dir/bob/b
	for key in admin alice reader deep; do
		yonder keygen $key
	done
	printf '%s\n' 'admin rw admin' 'alice rw alice alice' 'reader ro reader' \
		'deep rw deep alice/d' >keys
	serve_with --keys keys 2>log
	refused 'reaches only' mv --key-file alice "$url/alice/d" bob/d
	refused 'reaches only' mv --key-file alice "$url/bob" alice/bob
	refused 'reaches only' resize --key-file alice "$url/bob/b" 1
	refused 'reaches only' rm -r --key-file deep "$url/alice"
	[[ -e dir/alice/d/a ]] || fail "a refused removal removed the key's own files"
	refused read-only resize --key-file reader "$url/bob/b" 1
	refused read-only mv --key-file reader "$url/bob" c
	yonder mv --key-file alice "$url/alice/d" alice/e
	await 'the log' grep -q "key 'alice' renamed 'alice/d'" log

	# The reader has the region open for as long as its output is not taken.
	yonder resize --key-file alice "$url/alice/e/a" 32M
	exec 5< <("$YONDER" read --key-file alice "$url/alice/e/a")
	head -c 1 <&5 >/dev/null
	refused 'does not reach the new name' mv --key-file admin "$url/alice/e" bob/e
	cat <&5 >/dev/null

	yonder rm -r --no-preserve-root --key-file alice "$url"
	equal "$(cd dir && find -- * | sort | xargs)" 'bob bob/b'
}

on_both_links test_resize_and_mv test_rm test_keys
