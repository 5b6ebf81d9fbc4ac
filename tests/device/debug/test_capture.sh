#!/bin/bash
# Wireshark decodes what --pcap writes, and `yonder replay` plays it.
# shellcheck source=tests/support/run.sh
source "$(dirname "$0")/../../support/run.sh"

port=7300

# serve SALT OPTION...: on a new port.
serve() {
	stop_server
	port=$((port + 1)) run_options=("${@:2}")
	start_server capture_peer serve "$port" "$1"
	await_port "$port"
	run_options=()
}

# call HOW OPTION...
call() {
	as_user "$YONDER" run --link "$link" "${@:2}" -- capture_peer "$1" "$host" "$port"
}

# replay STATUS PATTERN ARGUMENT...
replay() {
	local status=0

	as_user "$YONDER" replay --link "$link" "${@:3}" >replay.log 2>&1 || status=$?
	matches "$(<replay.log)" "$2"
	equal "$status" "$1"
}

# Each capture below is appended to this one, since tshark is slow to start.
keep() {
	if [[ -e all.pcap ]]; then tail -c +25 "$1"; else cat "$1"; fi >kept
	cat kept >>all.pcap
}

start_server true
echo stale >client.pcap
chmod a+w client.pcap

# Under ulimit -f the capture stops, and the program carries on.
serve 0
said=$(ulimit -f 1 && call talk --pcap limited.pcap 2>&1)
matches "$said" 'capture stops here'

# Streams 0 to 2: the client's view, the server's, and one file for both.
serve 0
call talk --pcap client.pcap
keep client.pcap
serve 0 --pcap server.pcap
call talk
stop_server
keep server.pcap
serve 0 --pcap both.pcap
call talk --pcap both.pcap
stop_server

# Streams 3 and 4: a killed writer keeps its packets, and the next repairs a torn one.
printf '%030d' 0 >>both.pcap
replay 0 'cut short' --list both.pcap
serve 0
YONDER_RUN_PCAP=both.pcap call die || equal $? 137
serve 0
YONDER_RUN_PCAP=both.pcap call trespass
keep both.pcap

# Streams 5 to 12: many processes at once, of which half connect their queue pairs by hand.
stop_server
# shellcheck disable=SC2016 # for the inner shell
as_user "$YONDER" run --link "$link" --pcap many.pcap -- bash -ec '
	cd /
	await_server() { until grep -Eq "$1" /proc/net/unix /proc/net/tcp*; do sleep 0.01; done; }
	for port in 7401 7402 7403 7404; do
		rping -s -C 20 -p $port & jobs+=($!)
		ibv_rc_pingpong -n 20 -p 1$port & jobs+=($!)
	done
	for port in 7401 7402 7403 7404; do
		await_server "00010000 .*:$port$|:$(printf %X $port) 0+:0000 0A"
		await_server ":$(printf %X 1$port) 0+:0000 0A"
		rping -c -C 20 -a "$0" -p $port & jobs+=($!)
		ibv_rc_pingpong -n 20 -p 1$port "$0" & jobs+=($!)
	done
	for job in "${jobs[@]}"; do wait "$job"; done' "$host" >many.log 2>&1 || fail "$(<many.log)"
keep many.pcap

# The protocols that are switched off ride on iWARP, and guess whether a payload is theirs.
tshark -n -r all.pcap -o tcp.try_heuristic_first:TRUE -o tcp.check_checksum:TRUE \
	-o ip.check_checksum:TRUE --disable-protocol rpcordma --disable-protocol smb_direct \
	-T fields -E separator='|' -e tcp.stream -e tcp.len -e iwarp_mpa.rev -e iwarp_rdma.opcode \
	-e iwarp_ddp.last_flag -e _ws.malformed -e _ws.expert.message -e iwarp_mpa.crc_check \
	-e iwarp_rdma.atomic.add_data -e iwarp_rdma.atomic.original_remote_data_value \
	>packets 2>tshark.log || fail tshark "$(<tshark.log)"
equal "$(awk -F'|' '$6 || $7 ~ /[Bb]ad|MPA|segment|retransmission/ || ($2 && !$3 && !$8)' packets)" ''

# messages STREAM: the opcode of each.
messages() {
	awk -F'|' -v stream="$1" '$1 == stream && $5 ~ /^(1|True)$/ { print $4 }' packets |
		xargs printf '%d\n' | xargs
}

every_kind='3 3 3 3 0 3 0 3 0 0 8 1 2 10 11 10 11'
for stream in 0 1 2 3; do
	equal "$(messages "$stream")" "$every_kind"
	equal "$(grep "^$stream|" packets | cut -d'|' -f9,10 | tr '|' ' ' | xargs)" '5 0 5'
done
equal "$(messages 4)" "$every_kind 0 7"
equal "$(for stream in {5..12}; do messages "$stream" | wc -w; done | sort -n | xargs)" \
	'40 40 40 40 140 140 140 140'
equal "$(grep -c '^13|' packets)" 0

for view in client server; do
	serve 0
	replay 0 '^all 3 replies match' "$view.pcap" "$host:$port"
	matches "$(<replay.log)" ': 3 sends, 3 replies, 5 one-sided operations left out$'
done
serve 1
replay 1 '^reply 2 differs in 1 of 100001 bytes: byte 2 is 0x64, not 0x63$' \
	--connection 2 both.pcap "$host:$port"
matches "$(<replay.log)" '2 of 3 replies differ'
serve 1
replay 0 '^all 3 replies match' --ignore 2-2 client.pcap "$host:$port"
stop_server
replay 1 'connection 1: .*(refused|listens)' client.pcap "$host:$port"

# Within a run, replay reaches the servers of that run, and no other job's.
serve 0
exits 1 'refused|listens' as_user "$YONDER" run --network job "$YONDER" replay client.pcap "$host:$port"
stop_server
run_options=(--network job --port-offset 100 --address "$host")
start_server capture_peer serve "$port" 0
await_port $((port + 100))
client "$YONDER" replay client.pcap "$host:$((port + 100))"
stop_server

replay 1 'no connection 4; the capture has 3' --list --connection 4 both.pcap
replay 2 'not a range' --ignore 3-2 client.pcap "$host:$port"
replay 1 'not a pcap file' --list packets
printf X | dd of=client.pcap bs=1 seek=5000 conv=notrunc status=none
replay 1 "packet 8: a frame's CRC is wrong" --list client.pcap

matches "$(call talk --pcap /dev/null 2>&1 || true)" 'must be a regular file'
as_user cp packets other
serve 0
matches "$(YONDER_RUN_PCAP=other call talk 2>&1)" 'capture stops here: other: .* something else'
cmp packets other
