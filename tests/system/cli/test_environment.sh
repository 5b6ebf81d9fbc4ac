#!/bin/bash
# The command under limits, with closed descriptors, with odd inherited settings, and while it waits.
# shellcheck disable=SC2016 # the commands' own shells expand these
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# after SETTING ARGUMENT...: runs the command in a shell that has run SETTING.
after() {
	timeout --foreground --signal KILL 30 bash -c "$1"'; exec "$YONDER" "$@"' bash "${@:2}"
}

works_under_a_file_size_limit() {
	local limit='ulimit -f 512' apart

	serve
	random_file input 3M
	after "$limit" create "$url/a" 3M
	after "$limit" write "$url/a" <input
	after "$limit" read "$url/a" | cmp - input
	after "$limit" lock "$url/a" -- true
	after "$limit" cp input "$url/b" >/dev/null
	cmp input dir/b
	matches "$(after "$limit" doctor "$address")" 'works with this server'
	after "$limit" stat --json "$url/a" | json '.link == "shm"'
	# Without System V memory in common, only TCP is left.
	apart="$limit"'; set -- --ipc "$YONDER" "$@"; YONDER=unshare'
	after "$apart" stat --json "$url/a" | json '.link == "tcp"'
	complains 1 'ulimit -f' after "$apart" stat --link shm "$url/a"
	complains 1 'ulimit -f' after "$limit" write "$url/a" < <(cat input)
	complains 1 'too large' after "$limit; exec >output" read "$url/a"
}

copies_with_a_small_stack() {
	local limit='ulimit -s 64'

	serve
	mkdir tree
	random_file tree/a 3M
	after "$limit" cp -qa --exclude b/ tree "$url/"
	after "$limit" cp -qa --resume tree "$url/"
	after "$limit" cp -qa "$url/tree" back
	touch back/stale
	after "$limit" cp -aAXTuv --delete --exclude b/ "$url/tree" back >/dev/null
	after "$limit" cp -aAXTv --resume --delete --exclude b/ back local >/dev/null
	cmp tree/a local/a
	complains 1 'No such file' after "$limit" cp -q "$url/missing" back
}

fails_if_its_output_goes_nowhere() {
	local setting

	serve
	yonder create "$url/a" 1K
	for setting in 'exec >&-' 'exec >/dev/full'; do
		complains 1 'standard output' after "$setting" read "$url/a"
		complains 1 'standard output' after "$setting" stat "$url/a"
	done
	complains 1 'standard input' after 'exec <&-' write "$url/a"
	after 'exec <&- >&- 2>&-' lock "$url/a" -- sh -c '! test -e /dev/fd/0 -o -e /dev/fd/1'
	cmp dir/a <(head -c 1K /dev/zero)
}

# Of a mask in /proc/PID/status. The C library takes signals 32 and 33 over for its threads.
standard_signals() {
	echo $((0x$(cut -f 2) & 0x7fffffff))
}

copes_with_inherited_settings() {
	local ignored='trap "" CHLD' status='grep SigIgn /proc/self/status'

	serve
	complains 7 '^$' after "$ignored" lock "$url/a" -- sh -c 'exit 7'
	# shellcheck disable=SC2086 # a command and its arguments
	equal "$(after "$ignored" lock "$url/a" -- $status | standard_signals)" \
		"$(after "$ignored; YONDER=env" $status | standard_signals)"
	equal "$(after "$ignored" doctor | grep process_vm)" "$(yonder doctor | grep process_vm)"
	XDG_CONFIG_HOME=$PWD/new complains 1 'wrong key' after 'umask 777' stat --link tcp "$url/a"
	equal "$(stat -c %a new new/yonder new/yonder/key | xargs)" '700 700 600'
}

takes_long_durations() {
	local seconds

	serve
	for seconds in 2148 3600 1000000; do
		yonder lock --wait "$seconds" --timeout "$seconds" "$url/a" -- true
	done
	misused 'number of seconds' stat --timeout 1000001 "$url/a"
	refused 'lock' lock "$url/a" -- "$YONDER" lock --wait 0.0 "$url/a" -- true
}

# The command ends once it has seen its parent asleep many times. One that spins never is.
lock_sleeps_while_its_command_runs() {
	serve
	yonder lock "$url/a" -- bash -c '
		for ((asleep = 0; asleep < 200; )); do
			read -r _ _ state _ <"/proc/$PPID/stat"
			if [[ $state == S ]]; then ((++asleep)); else asleep=0; fi
		done'
}

replay_refuses_a_capture_with_nothing_to_list() {
	yonder run --pcap empty.pcap --print-env >/dev/null
	refused 'no iWARP connection' replay --list empty.pcap
}

once works_under_a_file_size_limit fails_if_its_output_goes_nowhere copes_with_inherited_settings \
	copies_with_a_small_stack replay_refuses_a_capture_with_nothing_to_list
on_both_links takes_long_durations lock_sleeps_while_its_command_runs
