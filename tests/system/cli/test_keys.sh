#!/bin/bash
# yonder serve --keys, and yonder keygen.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# with KEY COMMAND ARGUMENT...
with() {
	yonder "$2" --key-file "etc/$1" "${@:3}"
}

# denied PATTERN KEY COMMAND ARGUMENT...
denied() {
	complains 1 "$1" with "${@:2}"
}

serve_keys() {
	local key

	mkdir -p etc dir/team/{alice,alice2}
	for key in admin alice reader; do
		yonder keygen etc/$key
	done
	printf '%s\n' 'admin rw admin' 'alice rw alice /team/alice/' 'reader ro reader' >etc/keys
	echo mine >dir/team/alice/a
	echo secret >dir/team/alice2/b
	echo local >file
	serve_with --keys etc/keys 2>log
}

# hold KEY NAME: holds a shared lock until ./release is written to. Sets holder.
hold() {
	[[ -p release ]] || mkfifo release
	exec 5<>release
	"$YONDER" lock --shared --key-file "etc/$1" "$url/$2" -- sh -c "touch held.$1; read x" <&5 &
	holder=$!
	await "the lock of $1" test -e "held.$1"
}

test_prefix() {
	local name limit="key 'alice' reaches only 'team/alice'"

	serve_keys
	refused 'wrong key' ls "$url"
	with alice create "$url/team/alice/new" 8
	echo changed | with alice write --atomic "$url/team/alice/new"
	prints changed with alice read "$url/team/alice/new"
	with alice rm "$url/team/alice/new"
	for name in '' team team/ team/alice; do
		with alice ls --json "$url/$name" >listing
		equal "$(grep -o 'team/[a-z0-9/]*' listing)" team/alice/a
	done
	for name in team/alice2/b absent; do
		denied "$limit" alice read "$url/$name"
		denied "$limit" alice create "$url/$name" 1
		denied "$limit" alice rm "$url/$name"
		denied "$limit" alice ls "$url/$name"
		denied "$limit" alice lock "$url/$name" -- true
		denied "$limit" alice cp "$url/$name" got
		denied "$limit" alice cp file "$url/$name"
		denied "$limit" alice cp --check file "$url/$name"
	done
	await_text log "with key 'alice' connected, protection: "
	await_text log "with key 'alice' created 'team/alice/new'"
	await_text log "with key 'alice' removed 'team/alice/new'"
}

test_copies() {
	local name before limit="key 'alice' reaches only"

	serve_keys
	mkdir -p tree/{alice/sub,alice2}
	echo new | tee tree/alice/a tree/alice2/b >/dev/null
	ln tree/alice/a tree/alice/hard
	ln -s ../alice2 tree/alice/link
	chmod 700 tree
	before=$(stat --format %a dir dir/team dir/team/alice2)
	with alice cp -a tree/alice "$url/team"
	with alice cp -a "$url/team/alice" back
	diff -r --no-dereference tree/alice back
	for name in '' team team/.; do
		denied "$limit" alice cp -r "$url/$name" got
		exits 1 "$limit" with alice cp -aT tree "$url/$name"
		exits 1 "$limit" with alice cp --resume file "$url/$name"
	done
	exits 1 "$limit" with alice cp -a tree/alice2 "$url/team"
	exits 1 "$limit" with alice cp -r --check tree/alice2 "$url/team"
	# A dry run skips a file that is up to date, but must not reveal this outside the prefix.
	mkdir guess
	cp -a dir/team/alice2 guess
	with admin cp -a --resume --dry-run guess/alice2 "$url/team" >listed
	! grep -q alice2/b listed || fail "the dry run did not skip an equal file"
	matches "$(with alice cp -a --resume --dry-run guess/alice2 "$url/team")" alice2/b
	for name in link/b ../alice2/b; do
		exits 1 "symbolic link|'\.\.'" with alice cp file "$url/team/alice/$name"
		exits 1 "symbolic link|'\.\.'" with alice cp "$url/team/alice/$name" got
		denied "symbolic link|'\.\.'" alice read "$url/team/alice/$name"
	done
	prints secret cat dir/team/alice2/b
	prints "$before" stat --format %a dir dir/team dir/team/alice2
	prints $'alice\nalice2' ls -A dir/team
	[[ ! -e got && ! -e dir/file ]] || fail "a refused copy made a file"
	for name in sub link; do
		await_text log "with key 'alice' created 'team/alice/$name'"
	done
	await_text log "with key 'alice' replaced 'team/alice/a'"
}

test_read_only() {
	local limit="key 'reader' is read-only"

	serve_keys
	prints mine with reader read "$url/team/alice/a"
	with reader lock --shared "$url/team/alice/a" -- true
	with reader cp "$url/team/alice/a" got
	with reader cp --check got "$url/team/alice/a"
	denied "$limit" reader write "$url/team/alice/a" <<<x
	denied "$limit" reader write --atomic "$url/team/alice/a" <<<x
	denied "$limit" reader lock "$url/team/alice/a" -- true
	denied "$limit" reader create "$url/new" 1
	denied "$limit" reader rm "$url/team/alice/a"
	denied "$limit" reader cp file "$url/team/alice/a"
	prints mine cat dir/team/alice/a
}

test_reload() {
	local admin copy key

	serve_keys
	hold admin team/alice2/b
	admin=$holder
	hold alice team/alice/a
	hold reader team/alice/a
	matches "$(with admin stat "$url")" team/alice/a
	with alice stat "$url" >seen
	equal "$(grep -o 'team/[a-z0-9/]*' seen)" team/alice/a
	random_file large $((16 * MiB))
	with alice cp --bwlimit 256K large "$url/team/alice/" 2>copy.log &
	copy=$!
	await "the copy" grep -q "a copy for .* 'alice' connected" log

	printf '%s\n' 'admin rw admin' 'alice rx alice' >etc/keys
	kill -HUP "$server"
	await_text log 'the old keys stay: etc/keys, line 2'
	prints mine with reader read "$url/team/alice/a"

	yonder keygen 'etc/new key'
	printf '\xef\xbb\xbf# keys\r\nboss\tRW admin # renamed\r\nalice ro alice team/alice\r\n%s' \
		'new ro "new key" team' >etc/keys
	kill -HUP "$server"
	await_text log 'reloaded etc/keys: 3 keys'
	await_text log "key 'boss': rw, prefix '/'"
	await_text log "key 'alice': ro, prefix '/team/alice'"
	! wait "$copy" || fail "the copy outlived its key's rights"
	matches "$(<copy.log)" "changed the rights of the key 'alice'"
	for key in alice reader; do
		matches "$(<log)" "dropped client .* with key '$key'"
	done
	with admin lock "$url/team/alice/a" -- true
	denied 'wrong key' reader ls "$url"
	denied read-only alice rm "$url/team/alice/a"
	prints mine with 'new key' read "$url/team/alice/a"
	matches "$(with admin stat "$url")" team/alice2/b
	printf '\n\n\n' >&5
	wait "$admin"
}

test_doctor_and_hints() {
	serve_keys
	with reader doctor "$url" >found
	matches "$(<found)" "'reader' at the server: ro, prefix '/'"
	matches "$(<found)" 'store +read-only with this key'
	with alice doctor "$url" >found
	matches "$(<found)" "'alice' at the server: rw, prefix '/team/alice'"
	matches "$(<found)" 'store +writable'
	yonder keygen etc/unlisted
	denied 'its --keys file' unlisted ls "$url"
	matches "$(with unlisted doctor "$url" || true)" 'SIGHUP'
	random_file large "$MiB"
	matches "$(with alice cp large "$url/team" 2>&1 || true)" 'copied 0 files, .*\(0 B/s\)'
	rm -r dir/team
	denied "first make 'team'" alice cp file "$url/team/alice"
}

test_protection_is_logged() {
	local -x YONDER_LINK=tcp YONDER_ENCRYPT=auto

	serve_keys
	with admin ls "$url"
	with alice ls --encrypt require "$url"
	with alice cp --encrypt require file "$url/team/alice/"
	await "the copy's line" grep -q "a copy for .* connected, protection: tls" log
	matches "$(<log)" "'admin' connected, protection: none"
	grep -q "client .* 'alice' connected, protection: tls" log
}

test_doubtful_key_files() {
	echo 'admin rw admin.key' >dir/table
	serve_with --link tcp --key-file dir/table 2>log
	matches "$(<log)" "table for 'serve --keys'"
	matches "$(<log)" 'dir/table is in the served directory'
	yonder ls --key-file dir/table "$url" 2>warning
	matches "$(<warning)" "table for 'serve --keys'"
	stop_server
	yonder keygen key
	serve_with --key-file key 2>log
	prints '' cat log
}

# bad_file PATTERN LINE...
bad_file() {
	printf '%s\n' "${@:2}" >keys
	refused "$1" serve dir --keys keys
}

test_bad_files() {
	local line lines

	yonder keygen k
	yonder keygen dir/k
	bad_file 'line 2: .*too few' '# comment' 'a rw'
	bad_file 'line 1: .*too many' 'a rw k my files'
	bad_file 'line 1: .*quote' 'a rw "k'
	bad_file 'line 1: .*empty' 'a rw k ""'
	bad_file 'line 1: .*prefix' 'a rw k a/../b'
	bad_file 'line 1: .*pattern' 'a rw k a/*'
	bad_file 'line 1: .*control' $'# comment\ra rw k'
	for line in "a rw $(<k)" "a $(<k) rw"; do
		bad_file 'line 1: .*(cannot find its key file|not ro or rw)' "$line"
		! grep -qFf k "$work/stderr" || fail "the message has the secret"
	done
	bad_file 'line 1: .*served directory' 'a rw dir/k'
	bad_file 'line 2: line 1 has the name' 'a rw k' 'a ro l'
	bad_file 'line 2: line 1 has the same key' 'a rw k' 'b ro ./k'
	mapfile -t lines < <(seq --format '%g rw k' 1025)
	bad_file 'line 1025: .*1024 keys' "${lines[@]}"
	refused 'served directory' serve . --keys keys
	misused 'exclude each other' serve dir --keys keys --key-file k
	: >keys
	serve_with --keys keys
	refused 'wrong key' ls --key-file k "$url"
}

test_keygen() {
	local first

	(umask 0 && yonder keygen dir/a && yonder keygen dir/b)
	prints 600 stat --format %a dir/a
	first=$(<dir/a)
	matches "$first" '^[0-9a-f]{64}$'
	[[ $first != "$(<dir/b)" ]] || fail "two keys are the same"
	ln -s absent dir/link
	refused 'exists already' keygen dir/a
	refused 'exists already' keygen dir/link
	refused 'no such file' keygen absent/a
	equal "$(<dir/a)" "$first"
	prints $'a\nb\nlink' ls -A dir
}

on_both_links test_prefix test_copies test_read_only test_reload
once test_bad_files test_keygen test_doctor_and_hints test_protection_is_logged test_doubtful_key_files
