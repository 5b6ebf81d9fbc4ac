#!/bin/bash
# --stats, --report and --expect-traffic, and a launcher that stays until the program ends.
# shellcheck disable=SC2016 # scripts for other shells, and for jq
# shellcheck source=tests/support/run.sh
source "$(dirname "$0")/../../support/run.sh"

launch() {
	as_user "$YONDER" run --link "$link" "$@"
}

# reported FILTER WANTED [FILE]
reported() {
	equal "$(jq -c "$1" "${3:-report}")" "$2"
}

# Starts a server that reports into "served", and gives its client the report.
serve() {
	run_options=(--expect-traffic --report served)
	start_server "${@:2}"
	await_port "$1"
	run_options=(--expect-traffic --stats --report report)
}

# In each round the client sends twice, and the server reads, writes and answers twice.
counts() {
	serve 7000 rping -s -C 3 -S 100 -p 7000
	client rping -c -C 3 -S 100 -p 7000 -a "$host"
	finish_server
	reported '[.passed, .sends, .receives.count, .served, .queue_pairs, .findings]' \
		'[true,{"count":6,"bytes":96},6,6,1,[]]'
	reported '[.reads, .writes, .served]' \
		'[{"count":3,"bytes":300},{"count":3,"bytes":300},0]' served
	matches "$(<client.log)" '^  sends +6 +96 bytes$'
}

a_mere_target_has_traffic() {
	serve 18515 ib_atomic_bw -F -n 20
	client ib_atomic_bw -F -n 20 "$host"
	finish_server
	reported .atomics '{"count":20,"bytes":160}'
	reported '[.passed, .served, .atomics.count]' '[true,20,0]' served
}

connecting_is_no_traffic() {
	serve 7001 ucmatose -C 0 -p 7001
	exits 1 'no RDMA operation completed' run ucmatose -C 0 -p 7001 -s "$host"
	exits 1 '' wait "$server"
	reported '[.passed, .status, .queue_pairs]' '[false,0,1]'
	reported '[.passed, .status, .served]' '[false,0,0]' served
}

# The server is also in a run of its own, within the one that reports.
killed_processes_count() {
	local pinger
	serve 7002 sh -c '"$YONDER" run --stats sh -c "echo \$\$ >pid; exec rping -s -p 7002"; true'
	in_background=1 launch stdbuf -oL rping -c -v -p 7002 -a "$host" >client.log 2>&1 &
	pinger=$!
	await_server grep -q 'rdma-ping-2:' client.log
	kill -KILL "$(<pid)"
	finish_server
	kill "$pinger" 2>/dev/null || true
	reported '[.passed, .reads.count >= 3]' '[true,true]' served
}

status_passes_through() {
	exits 42 'no RDMA operation' launch --expect-traffic --report report sh -c 'exit 42'
	reported '[.passed, .status, .signal]' '[false,42,null]'
	exits 138 '' launch --report report sh -c 'kill -USR1 $$'
	reported '[.passed, .status, .signal]' '[false,null,10]'
	exits 127 "cannot run 'absent'" launch --stats absent
	equal "$(echo input | launch --report report cat)" input
	launch --report report true $'"\\\n\xff'
	reported '[.passed, (.command[1] | explode)]' '[true,[34,92,10,65533]]'
}

signals_pass_through() {
	local show=(grep -E '^Sig(Blk|Ign)' /proc/self/status) ignore=(env --ignore-signal=CHLD) pid
	equal "$(as_user "${ignore[@]}" "$YONDER" run --report report "${show[@]}")" \
		"$(as_user "${ignore[@]}" "${show[@]}")"
	run_options=(--report report)
	start_server sh -c 'trap "exit 7" TERM; echo ready $PPID; while :; do sleep 0.05; done'
	await_output ready
	read -r _ pid <server.log
	kill -TERM "$pid"
	exits 7 '' wait "$server"
	reported .status 7
}

# A stray store can put anything into the run's statistics; here, more findings than there is room for.
corrupt_run_stats_fail_a_strict_run() {
	local corrupt='size=$(stat -c %s "$YONDER_RUN_LEDGER")
		head -c "$size" /dev/zero | tr "\0" "\233" 1<>"$YONDER_RUN_LEDGER"'
	YONDER_RUN_CHECK=strict exits 0 '^$' launch true
	YONDER_RUN_CHECK=strict exits 1 'strict: [0-9]+ findings' launch --report report sh -c "$corrupt"
	reported '[.passed, .status, (.findings | length)]' '[false,0,100]'
	launch --report report "$YONDER" run --report inner sh -c "$corrupt"
	reported '[.passed, (.findings | length)]' '[true,100]'
}

resized_run_stats_fail_the_run() {
	local size
	for size in 0 100 8192 1M; do
		exits 1 "resized the run's statistics file" \
			launch --report report sh -c 'truncate -s "$0" "$YONDER_RUN_LEDGER"' "$size"
		equal "$(<report)" ''
	done
}

faults_are_counted() {
	launch --report report --fault ibv_open_device@2 ibv_devinfo >/dev/null
	reported '[.passed, .faults_fired]' '[true,0]'
	exits 0 '^  faults fired +2$' launch --stats --report report --fault ibv_open_device \
		sh -c 'ibv_devinfo; "$YONDER" run --report inner ibv_devinfo; true'
	reported '[.faults_fired, .finding_count, .findings]' '[2,0,[]]'
	reported .faults_fired 1 inner
}

outputs_must_differ() {
	local other
	as_user sh -c 'mkdir sub && ln -s ../new sub/link && echo text >old && ln old hard'
	for other in new ./sub/../new "$work/new" sub/link; do
		exits 2 'report and --pcap name the same file' launch --pcap new --report "$other" true
	done
	exits 2 'same file' launch --pcap old --report hard true
	exits 2 'same file' launch --control new --report new true
	exits 2 'same file' launch --control new --pcap sub/link true
	YONDER_RUN_PCAP=old exits 2 'same file' launch --report old true
	[[ ! -e new && $(<old) == text ]] || fail "a refused run changed a file"
	launch --pcap new --report sub/new true
	YONDER_RUN_PCAP='' YONDER_RUN_CONTROL='' launch true
}

no_report_is_stale() {
	local status words
	while read -r status words; do
		read -ra words <<<"$words"
		launch --report report true
		exits "$status" . launch "${words[@]}"
		equal "$(<report)" ''
		echo '{ "passed": true }' >report
		exits "$status" . launch "${words[@]}"
		reported .passed true
	done <<-'ROWS'
		2 --report report
		2 --report report --profile none true
		2 --profile none --stats --report=report true
		2 --unknown value --report report -- true
		2 --report report --address 192.0.2.99 true
		1 --report report --pcap absent/capture true
	ROWS
	launch --report report true
	launch --report report --help >/dev/null
	exits 2 unknown launch --unknown viewer --report report
	exits 2 unknown launch --unknown -- viewer --report report
	reported .passed true
}

bad_input() {
	exits 1 'cannot write absent/report' launch --report absent/report touch ran
	[[ ! -e ran ]] || fail "the command ran"
	exits 1 'No space left' launch --report /dev/full true
	exits 2 'need a COMMAND' launch --stats --print-env
	as_user sh -c 'echo text >other'
	YONDER_RUN_LEDGER=other exits 1 'other is not a statistics file' launch ibv_devices
	equal "$(<other)" text
	YONDER_RUN_LEDGER=absent exits 0 'does not count' launch ibv_devices
}

counts
a_mere_target_has_traffic
connecting_is_no_traffic
killed_processes_count
status_passes_through
signals_pass_through
corrupt_run_stats_fail_a_strict_run
resized_run_stats_fail_the_run
faults_are_counted
outputs_must_differ
no_report_is_stale
bad_input
equal "$(find . -name 'ledger-*')" ''

# Statistics that cannot be printed are a failure.
! as_user sh -c 'exec "$@" 2>&-' sh "$YONDER" run --stats true || fail "--stats went nowhere, yet succeeded"
