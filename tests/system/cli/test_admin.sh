#!/bin/bash
# A server as its operator sees it: its status, its log, its limits and its end.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# eventually COMMAND...
eventually() {
	local deadline=$((SECONDS + 30))
	until "$@" >/dev/null; do
		((SECONDS < deadline)) || fail "never true: $*"
		sleep 0.02
	done
}

status_has() {
	yonder stat --json "$url/" | jq --exit-status "$@"
}

# hold ARGUMENT...: yonder lock in the background, until the end of the FIFO on descriptor 3.
hold() {
	"$YONDER" lock "$@" -- cat <gate 3>&- &
}

open_gate() {
	mkfifo gate
	exec 3<>gate
}

status_counts() {
	serve_with --max-clients 7 --max-open 5 --max-commit 1M --quota 1G 2>log
	yonder stat --json "$url" | json ".read_only == false and .locks == [] and
		.limits == {max_clients: 7, max_open: 5, max_commit: 1048576, quota: 1073741824} and
		(.clients | map(del(.address))) == [{client: 1, link: \"$YONDER_LINK\", open: 0, protection: \"none\"}]"
	yonder create "$url/a" 2M
	echo one | yonder write "$url/a"
	echo two | yonder write --atomic "$url/a"
	refused 'exists already' create "$url/a" 1
	yonder stat --json "$url/" | json '.counters | .requests > 8 and .syncs > 0 and
		del(.requests, .syncs) ==
		{connections: 6, lost: 0, refusals: 1, flushes: 1, commits: 1, grants: 0}'
	yonder stat "$url/" >text
	matches "$(<text)" '^refusals: +1$'
	matches "$(<text)" "^  client 7 +$YONDER_LINK +0 open  .*:[0-9]+$"
	head -c 2M /dev/urandom >large
	refused 1048576 write --atomic "$url/a" <large
	equal "$(yonder read "$url/a" --length 3)" two
}

status_shows_locks() {
	local name=$'a"\e[2J' first second
	serve 2>log
	open_gate
	hold --shared "$url/$name" && first=$!
	eventually status_has '.locks | length == 1'
	hold "$url/$name" && second=$!
	eventually status_has '.locks | length == 2'
	# shellcheck disable=SC2016 # jq's variable
	yonder stat --json "$url/" | json --arg name "$name" '(.locks | map(del(.client))) ==
		[{name: $name, mode: "shared", state: "held"},
		 {name: $name, mode: "exclusive", state: "waiting"}] and
		(.locks | map(.client)) == (.clients | map(select(.open == 1).client))'
	matches "$(yonder stat "$url/")" '^  client [0-9]+ +exclusive waiting +a"\\x1b\[2J$'
	kill_process "$first"
	eventually status_has '(.locks | map(.state)) == ["held"] and .counters.lost == 1'
	eventually grep -E 'lost client [0-9]+ at ' log
	exec 3>&-
	wait "$second"
	yonder stat --json "$url/" | json '.locks == [] and .counters.grants == 2'
}

refusals_are_logged() {
	serve 2>log
	refused 'no such region' read "$url/"$'gone\e[2J'
	(umask 077 && XDG_CONFIG_HOME=$PWD refused key ls "$url" --link tcp)
	stop_server
	serve_with --max-clients 1 2>>log
	open_gate
	hold "$url/a" 2>/dev/null
	eventually test -e dir/a
	refused 'limit of 1 clients' ls "$url"
	stop_server
	exec 3>&-
	matches "$(<log)" "^[0-9-]{10}T[0-9:]{8}Z refused client 1 at .*'gone\?\[2J': there is no such"
	matches "$(<log)" 'refused 127.0.0.1:[0-9]+: it holds another key'
	matches "$(<log)" 'refused .*limit of 1 clients'
	matches "$(tail -n 1 log)" 'stopping on SIGTERM'
}

a_stalled_log_stalls_nobody() {
	open_gate
	dd if=/dev/zero of=gate oflag=nonblock bs=4K count=1K 2>/dev/null && fail "it is not full"
	serve 2>gate
	refused 'no such region' rm "$url/a"
	yonder create "$url/a" 1
	stop_server
	exec 3>&-
}

the_quota_follows_the_directory() {
	truncate -s 600K dir/sparse
	serve_with --quota 1M 2>log
	refused '614400 of the server.s quota of 1048576' create "$url/d/a" 425K
	[[ ! -e dir/d ]] || fail "a refusal made a directory"
	yonder create "$url/d/a" 424K
	refused quota create "$url/b" 1
	refused 'create.*exists already' create "$url/d/a" 1
	echo full | yonder write --atomic "$url/d/a"
	yonder rm "$url/d/a"
	yonder create "$url/b" 424K
	rm dir/sparse
	yonder create "$url/c" 600K
	refused quota create "$url/e" 8388607T
}

limits_are_checked() {
	misused 'between 1 and 4096' serve dir --max-open 4097
	misused 'between 1' serve dir --max-clients 0
	misused 'between 1' serve dir --quota 0
	misused 'not a size' serve dir --max-commit -1
}

sigterm_ends_clients_and_loses_nothing() {
	local holder status=0
	serve 2>log
	yonder create "$url/a" 4
	echo yes | yonder write --atomic "$url/a"
	open_gate
	hold "$url/a" 2>complaint && holder=$!
	eventually status_has '.locks | length == 1'
	stop_server
	wait "$holder" || status=$?
	exec 3>&-
	equal "$status" 1
	equal "$(<dir/a)" yes
	serve_exactly dir --listen "$address" --read-only
	equal "$(yonder read "$url/a")" yes
	yonder stat --json "$url/" | json '.read_only and .limits.quota == 0'
}

the_benchmark_runs() {
	"$YONDER_BUILD/yonder-benchmarks" store --size 64K --rounds 1 --seconds 0.001 >samples
	equal "$(grep -Ec "\"link\": \"$YONDER_LINK\", .*\"value\": [0-9]" samples)" 5
	complains 2 'multiple of 1K' "$YONDER_BUILD/yonder-benchmarks" store --size 1
}

on_both_links the_benchmark_runs status_counts status_shows_locks sigterm_ends_clients_and_loses_nothing
once refusals_are_logged a_stalled_log_stalls_nobody the_quota_follows_the_directory \
	limits_are_checked
