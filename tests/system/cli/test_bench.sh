#!/bin/bash
# The benchmarks run, and their figures agree with each other. No test here checks a speed.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# shellcheck disable=SC2016 # jq's variables
consistent='def near($a; $b): ($a - $b | fabs) <= 0.01 * $b + 0.1;
	.operations >= .samples and .samples > 0 and .p50_us > 0 and .p99_us >= .p50_us and
	.seconds >= 0.02 and near(.ops_per_s; .operations / .seconds) and
	near(.bytes_per_s / .size; .ops_per_s)'

# measures OP SIZE MODE TIMING [URL]
measures() {
	yonder bench --op "$1" --size "$2" --mode "$3" --seconds 0.02 --json "${@:5}" |
		json "$consistent and .link == \"$YONDER_LINK\" and
			[.op, .size, .mode, .timing] == [\"$1\", $2, \"$3\", \"$4\"]"
}

with_its_own_peer() {
	local size op
	for size in 1 100 1048576; do
		measures write $size lat 'half a ping-pong'
		measures send $size lat 'half a ping-pong'
		measures read $size lat 'round trip'
		for op in write read send; do
			measures $op $size bw 'between completions'
		done
	done
	measures fadd 8 lat 'round trip'
	measures fadd 8 bw 'between completions'
	TMPDIR=$PWD/dir measures flush 4096 lat 'round trip'
	TMPDIR=$PWD/dir measures flush 4096 bw 'between completions'
	equal "$(ls -A dir)" ''
}

# reports MEMORY WORKING_SET BATCH TIMING OPTION...
reports() {
	yonder bench --seconds 0.02 --json "${@:5}" | json "$consistent and
		[.memory, .working_set, .batch, .timing] == [\"$1\", $2, $3, \"$4\"] and
		.operations % .batch == 0"
}

# 1024 slots would repeat a stamp that counted rounds. A batch of 300 exceeds the queue's depth.
memory_working_set_and_batch() {
	local op timing
	local -x TMPDIR=$PWD/dir
	for op in write read send fadd flush; do
		timing='round trip'
		[[ $op != write && $op != send ]] || timing='half a ping-pong'
		reports shared 8 1 "$timing" --op $op
		reports private 8 1 "$timing" --op $op --memory private
		reports shared 8192 1 "$timing" --op $op --working-set 8K
		reports private 1048576 1 'between completions' --op $op --size 8 --mode bw \
			--memory private --working-set 1M
		reports shared 8 1 steps --op $op --batch 1 --working-set 15
		reports private 4000 300 steps --op $op --memory private --working-set 4000 --batch 300
	done
	for op in write read send; do
		reports private 1000000 3 steps --op $op --size 100000 --mode bw --memory private \
			--working-set 1M --batch 3
	done
	reports private 1000000 1 'half a ping-pong' --size 100000 --memory private --working-set 1M
	matches "$(yonder bench --seconds 0.02 --batch 5)" 'latency .* us \(a step of 5\)$'
	equal "$(ls -A dir)" ''
}

# start_listener OPTION...: sets listener and address.
start_listener() {
	local line
	rm -f ready
	mkfifo ready
	"$YONDER" bench --peer listen "$@" >ready 2>message &
	listener=$!
	read -r -t 30 line <ready
	address=${line#listening on }
}

listener_complains() {
	! wait "$listener" || fail 'the listener succeeded'
	matches "$(<message)" "$1"
}

with_a_separate_peer() {
	local op options=(--memory private --working-set 64K --batch 7)
	for op in write read send fadd; do
		start_listener --op $op "${options[@]}"
		reports private 65536 7 steps --op $op "${options[@]}" --peer "$address"
		wait "$listener"
	done
	start_listener
	refused 'other options' bench --batch 7 --peer "$address"
	listener_complains 'other options'
	start_listener --working-set 1K
	refused 'other options' bench --peer "$address"
	listener_complains 'other options'
	start_listener --op send --batch 8
	refused 'other options' bench --op send --batch 7 --peer "$address"
	listener_complains 'other options'
}

with_a_server() {
	local op
	echo 'precious data' >dir/full
	truncate -s 20 dir/zeros
	serve
	measures write 8 lat 'round trip' "$url"
	yonder stat --json "$url" | json '.counters.refusals == 0'
	for op in write read fadd flush; do
		measures $op 8 lat 'round trip' "$url"
		measures $op 8 bw 'between completions' "$url/new"
		measures $op 8 bw 'between completions' "$url/zeros"
		reports private 65536 9 steps --op $op --memory private --working-set 64K --batch 9 "$url"
		reports shared 16 1 'round trip' --op $op --working-set 20 "$url/zeros"
	done
	refused 'fewer than --working-set' bench --working-set 24 "$url/zeros"
	measures read 8 lat 'round trip' "$url/full"
	refused 'holds data' bench --op write "$url/full"
	refused 'fewer than --size' bench --op read --size 1K "$url/full"
	equal "$(yonder ls "$url" | xargs) $(<dir/full)" '14 full 20 zeros precious data'
	cmp -n 20 dir/zeros /dev/zero
}

# The benchmark has begun once the region that it makes holds its pattern.
begin_bench() {
	"$YONDER" bench "$@" "$url/a" >result 2>message &
	bench=$!
	until [[ -s dir/a ]] && ! cmp -s -n 8 dir/a /dev/zero; do
		kill -0 "$bench"
	done
}

finish_bench() {
	wait "$bench" || { cat result && cat message >&2 && return 1; }
}

wrong_data_is_noticed() {
	serve
	begin_bench --op read --seconds 1.5
	printf x | dd of=dir/a conv=notrunc status=none
	complains 1 'differs' finish_bench
}

wrong_data_in_the_working_set_is_noticed() {
	serve
	begin_bench --op read --working-set 64 --batch 4 --seconds 1.5
	printf x | dd of=dir/a bs=1 seek=63 conv=notrunc status=none
	complains 1 'differs' finish_bench
}

an_interrupted_run_tidies_up() {
	serve
	begin_bench --seconds 600
	kill -TERM "$bench"
	complains 1 'interrupted' finish_bench
	equal "$(ls dir)" ''
}

on_one_cpu() {
	local cpu op
	cpu=$(sed -n 's/^Cpus_allowed_list:\t\([0-9]*\).*/\1/p' /proc/self/status)
	for op in write send; do
		taskset -c "$cpu" "$YONDER" bench --op $op --seconds 0.02 --json | json "$consistent"
	done
}

wrong_usage() {
	misused 'not one of write, read, send, fadd, flush' bench --op copy
	misused 'not one of lat, bw' bench --mode fast
	misused 'from 1 to 1G' bench --size 0
	misused 'from 1 to 1G' bench --size 2G
	misused '8 bytes' bench --op fadd --size 16
	misused 'not one of shared, private' bench --memory pinned
	misused 'no room for an operation' bench --working-set 0
	misused 'fewer than the 4096 of one operation' bench --size 4K --working-set 1K
	misused "this host's memory" bench --working-set 1000000G
	misused 'not a count from 1 to' bench --batch 0
	misused 'not a count from 1 to' bench --batch 2M
	misused 'not a count from 1 to' bench --batch many
	misused 'no messages' bench --op send yonder://localhost/
	refused 'adapter' bench --link hardware
	TMPDIR=missing refused 'TMPDIR' bench --op flush
}

limits() {
	local shape
	for shape in cacheline,lat memcpy,bw socket,lat socket,bw sync,lat; do
		"$YONDER_BUILD/yonder-benchmarks" limits --op "${shape%,*}" --mode "${shape#*,}" \
			--seconds 0.02 | json "$consistent"
	done
}

# Times are not checked, but the count of allocations is exact.
overhead() {
	"$YONDER_BUILD/yonder-benchmarks" overhead --seconds 0.01 --rounds 1 >samples
	equal "$(jq -r 'select(.unit == "allocations") | (.row / " ")[0], .value' samples | xargs)" \
		'write 0 read 0 fetch-add 0'
}

scale() {
	"$YONDER_BUILD/yonder-benchmarks" scale --only threads --seconds 0.01 --rounds 1 >samples
	equal "$(jq -r 'select(.subject == "yonder") | .link' samples | xargs)" 'shm tcp'
}

echoes() {
	"$YONDER_BUILD/yonder-benchmarks" echo --seconds 0.01 --rounds 1 >samples
	equal "$(jq -s 'map(select(.value > 0)) | length' samples)" 16
}

on_both_links with_its_own_peer memory_working_set_and_batch with_a_separate_peer with_a_server \
	on_one_cpu
once wrong_data_is_noticed wrong_data_in_the_working_set_is_noticed an_interrupted_run_tidies_up \
	wrong_usage limits overhead scale echoes
