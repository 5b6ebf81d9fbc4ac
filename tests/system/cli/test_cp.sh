#!/bin/bash
# yonder cp: its operands, its output, and the other end that a remote shell starts. What becomes of
# the files is tested in tests/library/copy.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# As ssh would, runs a command line in a home directory: ./dir. Leaves the login and its process id.
cat >"$work/rsh" <<'END'
#!/bin/sh
printf %s "$1" >login
echo $$ >far.pid
printf 'a login script talks\nand leaves a line open'
cd dir && HOME=$PWD exec sh -c "exec $2"
END
chmod +x "$work/rsh"
export SSH_CONNECTION='127.0.0.1 50000 127.0.0.1 22'
by_shell=(cp --rsh "'$work/rsh'" --remote-yonder "$YONDER")

far_end_is_gone() {
	[[ ! -e /proc/$(<far.pid) ]] || fail "the far end still runs"
}

wrong_usage() {
	local text
	misused 'expected SOURCE... TARGET' cp a
	misused 'both sides are local' cp --link tcp a ./b:c
	misused 'both sides are local' cp --link tcp :a b/c:d
	misused 'both sides are remote' cp h:a yonder://localhost/b
	misused 'not all in one place' cp h:a g:b c
	misused 'not all in one place' cp a h:b h:c
	misused 'a path is empty' cp '' h:
	misused 'not a URL' cp a http://localhost/b
	misused 'lacks a host' cp a me@:b
	misused 'lacks a host' cp a '[]:b'
	misused 'lacks a user' cp a @h:b
	misused 'for an option' cp -- a -v:b
	misused 'longer than' cp a "$(printf %02000d 0):b"
	misused '-T takes one source' cp -T a b h:
	misused 'does not go with --dry-run' cp --check -n a h:
	misused 'not for a URL' cp --ports 7000 a yonder://localhost/
	misused 'is for a URL' cp --key-file key a h:
	misused 'more than a host' cp --data-host h:1 a h:
	misused 'not a size' cp --bwlimit 1,5M a h:
	for text in '' 0 65536 9-8 1- -1 1-+2 1,2 1-2-3; do
		misused 'not a port' cp --ports "$text" a h:
	done
	refused 'no key came' cp --far-end ssh </dev/null
}

summaries() {
	mkdir tree
	random_file tree/a 2K
	random_file tree/b 1K
	serve
	equal "$(yonder cp -rn tree "$url" | tail -1)" "would copy 2 files, 3.0 KiB over $YONDER_LINK"
	matches "$(yonder cp -r tree "$url" 2>&1)" \
		"^copied 2 files, 3.0 KiB in [0-9.]+ s \(.*B/s\) over $YONDER_LINK\$"
	matches "$(yonder cp -r --check tree "$url/")" '^checked 2 files.*; 0 differences$'
	equal "$(yonder cp -q "$url/tree/a" "$url/tree/b" . 2>&1)" ''
	cmp a tree/a
	yonder cp -r --json --exclude b "$url/tree" back | json ".ok and .error == null and
		.link == \"$YONDER_LINK\" and .notes == [] and .files == 1 and .sent == 2048"
}

only_what_arrived_is_counted() {
	mkdir -p tree dir/tree/b back/tree/a
	random_file tree/a 2K
	random_file tree/b 1K
	ln tree/a tree/c
	serve
	{ yonder cp -a --json tree "$url" || true; } | json '.files == 2 and .bytes == 4096'
	rm dir/tree/c
	echo data >dir/tree/d
	{ yonder cp -a --json "$url/tree" back || true; } | json '.files == 1 and .bytes == 5'
}

nothing_is_copied_onto_itself() {
	mkdir -p dir/tree/inner/tree
	echo data >dir/tree/a
	ln dir/tree/a link
	serve
	refused 'the same file' cp -q dir/tree/a "$url/tree"
	refused 'the same file' cp -q "$url/tree/a" dir/tree
	refused 'into itself' cp -qa dir/tree "$url"
	refused 'into itself' cp -qr dir/tree "$url/tree/inner"
	refused 'into itself' cp -qr "$url/tree" dir/tree/inner
	[[ ./link -ef dir/tree/a ]] || fail 'the file was replaced'
	[[ ! -e dir/tree/inner/tree/inner/tree ]] || fail 'the copy was copied'
	cmp link dir/tree/inner/tree/a
}

what_is_in_the_way_stays() {
	mkdir tree
	random_file tree/large 5M
	echo data | tee file >dir/tree
	mkfifo dir/file
	serve
	refused 'special file' cp -q file "$url/"
	refused 'not a directory, and is not replaced' cp -qr tree "$url/"
	equal "$(wc -l <"$work/stderr")" 1
	refused 'ends with a slash' cp -q file "$url/new/"
	refused 'use -r' cp -q tree "$url/new"
	refused 'longer than 255' cp -q file "$url/$(printf %0256d 0)"
	refused 'too long' cp -q "$url/$(printf %0256d 0)" back
	refused 'relative to the served directory' cp -q file "$url/$PWD/back"
	refused "cannot start with '/'" cp -q "$url/$PWD/file" back
	[[ -p dir/file && ! -e dir/new && ! -e back ]] || fail "a refused copy left a trace"
	cmp file dir/tree
}

# Interrupts a slow copy of dir/file to ./file. Sets partial.
leave_partial() {
	local copier deadline=$((SECONDS + 60))
	"$YONDER" cp -q --bwlimit 64K "$url/file" file &
	copier=$!
	until partial=$(compgen -G '.yonder-*.part'); do
		((SECONDS < deadline)) || fail 'no partial file appeared'
		sleep 0.01
	done
	kill_process "$copier"
}

# The test holds the partial file's lock, as another copy to the same name would.
another_copys_partial_file_is_spared() {
	local partial status=0
	random_file dir/file 8M
	serve
	leave_partial
	echo theirs >"$partial"
	flock "$partial" timeout -s KILL --foreground 0.3 "$YONDER" cp -q "$url/file" file || status=$?
	equal "$status $(<"$partial")" '137 theirs'
	[[ ! -e file ]] || fail 'the copy did not wait'
	# A copy may die after it has set the final mode. Root would not notice.
	chmod 444 "$partial"
	setpriv --inh-caps=-all --bounding-set=-all timeout 30 "$YONDER" cp -q "$url/file" file
	cmp file dir/file
	[[ ! -e $partial ]] || fail 'the partial file was left'
}

names_stay_text() {
	local name=$'\e[2J"\n\xff'
	echo data >good
	serve
	complains 1 '^yonder cp: \\x1b\[2J"\\x0a\\xff: ' yonder cp -q "$name" good "$url"
	cmp good dir/good
	! yonder cp --json "$name" good "$url" >out 2>/dev/null || fail 'a missing file went unnoticed'
	json '(.ok | not) and .problems == 1 and .notes[0].name_hex == "1b5b324a220aff"' <out
	stop_server
	! yonder cp --json good "$url" >out 2>/dev/null || fail 'copied to no server'
	json '(.ok | not) and .link == null and (.error | length > 0)' <out
}

# shellcheck disable=SC2016 # these must reach the remote end unexpanded
no_shell_reads_a_path() {
	local name='a b;$(touch ran)*'\' program='it'\''s $HOME'
	echo data >file
	ln -s "$YONDER" "dir/$program"
	yonder "${by_shell[@]}" -q --remote-yonder \~/"$program" file "me@far:$name"
	equal "$(<login)" me@far
	far_end_is_gone
	yonder "${by_shell[@]}" -q "me@[::1]:~/$name" back
	equal "$(<login)" me@::1
	cmp file back
	cmp file "dir/$name"
	[[ ! -e dir/ran ]] || fail 'a path was run'
}

data_addresses() {
	echo data >file
	SSH_CONNECTION='::1 50000 ::1 22' yonder "${by_shell[@]}" -q file far:1
	SSH_CONNECTION='' yonder "${by_shell[@]}" -q file 127.0.0.1:2
	yonder "${by_shell[@]}" -q --data-host 127.0.0.2 file far:3
	yonder "${by_shell[@]}" -q --data-host ::1 file far:4
	serve
	refused 'is in use; widen --ports' "${by_shell[@]}" --ports "${address#*:}" file far:
	yonder "${by_shell[@]}" -q --ports "${address#*:}-65535" file far:5
	equal "$(cat dir/[1-5] | xargs)" 'data data data data data'
}

the_failed_stage_is_named() {
	echo data >file
	refused 'start the far end on far: false exited with status 1' cp --rsh false file far:
	refused 'start the far end.*--remote-yonder' "${by_shell[@]}" --remote-yonder ./none file far:
	refused 'no greeting' cp --rsh "sh -c 'head -c 70000 /dev/zero'" file far:
	# The remote end is in a network of its own.
	refused 'ssh started the far end, but the data connection to 127.0.0.1:.*--data-host' \
		"${by_shell[@]}" --rsh "unshare --net '$work/rsh'" --data-host 127.0.0.1 file far:
	far_end_is_gone
}

a_terminal_gets_a_bar() {
	local copier frame
	random_file file 4M
	serve
	mkfifo screen
	TERM=xterm script -qfec "exec '$YONDER' cp --bwlimit 64K file $url" /dev/null \
		</dev/null >screen &
	copier=$!
	while read -r -d $'\r' -t 30 frame && [[ $frame != *left* ]]; do :; done <screen
	kill_process "$copier"
	matches "$frame" '^[0-9]+% \[[# ]{16}\] [-0-9:]+ left .*B/s'
}

once wrong_usage names_stay_text data_addresses the_failed_stage_is_named a_terminal_gets_a_bar
once only_what_arrived_is_counted nothing_is_copied_onto_itself
once what_is_in_the_way_stays another_copys_partial_file_is_spared
on_both_links summaries no_shell_reads_a_path
