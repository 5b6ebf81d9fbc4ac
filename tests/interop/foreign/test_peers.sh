#!/bin/bash
# The examples foreign_*.c, against programs that know nothing of yonder. Those run under
# `yonder run`, or directly on an adapter.
set -euo pipefail

# On TCP, as on an adapter, librpma finds no device for 127.0.0.1.
if [[ ${YONDER_LINK-} == tcp && ! ${YONDER_TEST_PEER_NETNS-} ]]; then
	exec "$(dirname "$0")/../../support/two-hosts" bash "$0"
fi
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

host=${YONDER_TEST_HOST:-127.0.0.1} examples=$YONDER_BUILD/examples
export YONDER_LINK=${YONDER_LINK:-shm}
launcher=("$YONDER_BUILD/yonder" run --link "$YONDER_LINK" --)
[[ $YONDER_LINK != hardware ]] || launcher=()
verbs_peer=("${launcher[@]}" "$YONDER_BUILD/tests/foreign/verbs_peer")
rpma_peer=("${launcher[@]}" "$YONDER_BUILD/tests/foreign/rpma_peer")
client_host=()
[[ $YONDER_LINK != tcp ]] || client_host=(nsenter "--net=$YONDER_TEST_PEER_NETNS")

mkfifo "$work/output"

# start_server COMMAND...: sets port, once it listens.
start_server() {
	local line

	echo "server: $*" | cut -c -200
	timeout 60 "$@" >"$work/output" &
	server=$!
	exec 3<"$work/output"
	read -r line <&3 || fail "the server did not listen"
	port=${line##*:}
}

# client_says OUTPUT COMMAND...
client_says() {
	local got

	got=$(timeout 60 "${client_host[@]}" "${@:2}") || fail "${*:2} gave status $?"
	[[ $got == "$1" ]] || fail "the client said '$got', not '$1'"
}

# server_says OUTPUT: and ends by itself.
server_says() {
	local got

	got=$(cat <&3)
	wait "$server" || fail "the server gave status $?"
	[[ $got == "$1" ]] || fail "the server said '$got', not '$1'"
}

start_server "${verbs_peer[@]}" buffer-server "$host"
client_says "read back: some text" "$examples/foreign_rdma_example" connect "$host:$port" "some text"
server_says "9 bytes: some text"

start_server "$examples/foreign_rdma_example" serve "$host:0"
client_says $'8 bytes: \e[2Jtext' "${verbs_peer[@]}" buffer-client "$host" "$port" $'\e[2Jtext'
server_says "the client wrote: ?[2Jtext"

# No chunk, and more than one. An emulated adapter gets one short chunk, to save time.
sizes=(0 $(((10 << 20) + 12345)))
[[ $YONDER_LINK != hardware ]] || sizes=(123456)
for size in "${sizes[@]}"; do
	random_file "$work/original" "$size"
	start_server "${verbs_peer[@]}" file-server "$host" "$work/copy"
	client_says "sent $size bytes" "$examples/foreign_file_client" "$host:$port" "$work/original"
	server_says "name of 9 bytes: original"
	cmp "$work/original" "$work/copy"
done

# The longest text that librpma's examples move, with no part like another.
text=$(seq -s , 1000 1300)
text=${text:0:1023}
number=$((0xf1020304))
rpma_example=$examples/foreign_rpma

# rpma_serves MODE SETTING...
rpma_serves() {
	start_server "${rpma_peer[@]}" "$1" "$host" 0 "${@:2}"
}

# example_serves MODE [VALUE]: its errors go to $work/errors.
example_serves() {
	start_server "$rpma_example" serve "$1" "$host:0" "${@:2}" 2>"$work/errors"
}

# example_says OUTPUT MODE [VALUE]
example_says() {
	client_says "$1" "$rpma_example" connect "$2" "$host:$port" "${@:3}"
}

# rpma_says OUTPUT MODE SETTING...
rpma_says() {
	client_says "$1" "${rpma_peer[@]}" "$2" "$host" "$port" "${@:3}"
}

# failed_with STATUS ERROR: checks how the example ended.
failed_with() {
	[[ $1 == 1 && $(<"$work/errors") == *"$2"* ]] ||
		fail "the example gave status $1 and '$(<"$work/errors")', not '$2'"
}

# example_client_fails ERROR MODE [VALUE]: the server may fail too, but must end.
example_client_fails() {
	local status=0

	timeout 60 "${client_host[@]}" "$rpma_example" connect "$2" "$host:$port" "${@:3}" \
		2>"$work/errors" || status=$?
	failed_with "$status" "$1"
	cat <&3 >/dev/null
	wait "$server" || (($? == 1)) || fail "the server did not end"
}

# example_server_fails ERROR MODE SETTING...: the client may fail too, but must end.
example_server_fails() {
	local status=0

	example_serves "$2"
	timeout 60 "${client_host[@]}" "${rpma_peer[@]}" "$2" "$host" "$port" "${@:3}" ||
		(($? == 1)) || fail "the client did not end"
	[[ ! $(cat <&3) ]] || fail "the example printed a result"
	wait "$server" || status=$?
	failed_with "$status" "$1"
}

rpma_serves imm
example_says "" imm "$number"
server_says "immediate: $number"

example_serves imm
rpma_says "" imm "number=$number"
server_says "immediate: $number"

example_serves flush
rpma_says "flushed to visibility" flush "text=$text"
server_says "written: $text"

# A server may declare persistent memory, but only an adapter flushes to it.
level=visibility
[[ $YONDER_LINK != hardware ]] || level=persistence
rpma_serves flush pmem=1 direct=1
example_says "flushed to $level" flush "$text"
server_says "written: $text"

# An emulated adapter is slow, and pads short private data.
[[ $YONDER_LINK != hardware ]] || exit 0

# The other modes, with the example as the client.
rpma_serves read "text=a short region"
example_says "read: a short region" read
server_says ""

rpma_serves pull
example_says "" pull "$text"
server_says "read: $text"

for mode in write flush; do
	rpma_serves "$mode"
	example_says "flushed to visibility" "$mode" "$text"
	server_says "written: $text"
done

rpma_serves imm-private
example_says "" imm-private "$number"
server_says "immediate: $number"$'\n'"written: $number"

# The same, with the example as the server.
example_serves read "$text"
rpma_says "read: $text" read
server_says ""

example_serves pull
rpma_says "" pull "text=$text"
server_says "read: $text"

example_serves write
rpma_says "" write "text=$text"
server_says "written: $text"

for length in 4 56; do # as sent, and as RoCE pads it
	example_serves imm-private
	rpma_says "" imm-private "number=$number" "text=$text" "private_length=$length"
	server_says "immediate: $number"$'\n'"written: $text"
done

rpma_serves flush pmem=1 direct=1
example_client_fails "would not survive a power cut" persist text

example_server_fails "the immediate is 8, not 7" imm number=7 immediate=8
example_server_fails "the immediate is 8, not 7" imm-private number=7 immediate=8 text=$'\x08'
example_server_fails "wrote 3 bytes, too few" imm number=7 length=3
example_server_fails "sent 3 bytes of private data, and 4" imm-private private_length=3
example_server_fails "sent 27 bytes of private data, and 28" pull private_length=27
example_server_fails "the descriptor has 255 bytes" pull region_size=255

rpma_serves read private_length=0
example_client_fails "sent 0 bytes of private data, and 28" read
rpma_serves read data_offset=65535
example_client_fails "65535" read
rpma_serves flush region_size=20
example_client_fails "the descriptor has 21 bytes, and its format has 22" flush text
rpma_serves flush peer_size=0
example_client_fails "the peer descriptor has 0 bytes" flush text
rpma_serves flush peer_byte=2
example_client_fails "peer configuration is 2" flush text

# Ends that speak different protocols both say what they miss.
start_server "$examples/foreign_rdma_example" serve "$host:0" 2>"$work/server-errors"
example_client_fails "sent 0 bytes of private data" read
grep -q '^foreign_rdma_example: .' "$work/server-errors" ||
	fail "the server said '$(<"$work/server-errors")'"
