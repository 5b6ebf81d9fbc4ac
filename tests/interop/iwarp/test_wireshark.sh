#!/bin/bash
# Wireshark, which knows only the RFCs, decodes all clear text on the TCP link as iWARP.
[[ -v YONDER_TEST_PEER_NETNS ]] || exec "$(dirname "$0")/../../support/two-hosts" bash "$0"
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

export YONDER_LINK=tcp YONDER_ENCRYPT=off
capture=$work/capture.pcapng

# The capture is handed over in batches, so a datagram that shows up in it proves that all earlier
# packets have.
mark_capture() {
	echo "$1" >"/dev/udp/$YONDER_TEST_PEER_HOST/9"
	await_text "$capture" "$1"
}

record() {
	local capturer server address

	dumpcap -q -i cable -B 32 -f "host $YONDER_TEST_PEER_HOST" -w - >"$capture" 2>"$work/log" &
	capturer=$!
	await_text "$work/log" 'File:'

	mkdir "$work/regions"
	nsenter --net="$YONDER_TEST_PEER_NETNS" "$YONDER" serve "$work/regions" \
		--listen "$YONDER_TEST_PEER_HOST:0" >"$work/ready" &
	server=$!
	await_text "$work/ready" 'listening on'
	read -r _ _ address <"$work/ready"

	# An odd length needs padding, and this one needs many frames.
	seq 100000 | head -c 300001 >"$work/data" || true
	"$YONDER" create "yonder://$address/data" 300001
	"$YONDER" write "yonder://$address/data" <"$work/data"
	"$YONDER" read "yonder://$address/data" | cmp - "$work/data"
	kill "$server"
	wait "$server"

	mark_capture 'the capture is complete'
	kill "$capturer"
	wait "$capturer"
}

# One line for each packet. The protocols that are switched off ride on iWARP, and guess from the
# first bytes of a payload whether it is theirs.
decode() {
	tshark -n -r "$capture" -Y tcp -o tcp.try_heuristic_first:TRUE \
		-o tcp.reassemble_out_of_order:TRUE --disable-protocol rpcordma \
		--disable-protocol smb_direct -T fields -E separator='|' -e frame.number \
		-e tcp.stream -e tcp.srcport -e tcp.len -e tcp.nxtseq -e tcp.flags.syn -e tcp.flags.fin \
		-e iwarp_mpa.rev -e iwarp_mpa.pdlength -e iwarp_mpa.ulpdulength -e iwarp_rdma.opcode \
		-e _ws.malformed -e _ws.expert.message 2>"$work/log" || fail "tshark" "$(<"$work/log")"
}

record
decode >"$work/packets"

expect_none "malformed packets" "$(awk -F'|' '$12 || $13 ~ /[Bb]ad|MPA/' "$work/packets")"
expect_none "MPA revisions but 2" "$(awk -F'|' '$8 != "" && $8 != 2' "$work/packets")"

# A start frame has 20 bytes and its private data. An FPDU has a length, padding to 4, and a CRC.
expect_none "bytes outside MPA frames" "$(awk -F'|' '
	{ side = "stream " $2 " from port " $3 }
	$4 > 0 && $5 - $7 - 1 > sent[side] { sent[side] = $5 - $7 - 1 }
	$8 != "" { framed[side] += 20 + $9 }
	{
		count = split($10, lengths, ",")
		for (i = 1; i <= count; i++)
			framed[side] += int((2 + lengths[i] + 3) / 4) * 4 + 4
	}
	END {
		for (side in sent)
			if (sent[side] != framed[side])
				print side ": " sent[side] " sent, " framed[side] + 0 " framed"
	}' "$work/packets")"

opcodes=$(cut -d'|' -f11 "$work/packets" | tr , '\n' | sort -u | xargs printf ' %d')
for expected in '0 Write' '1 Read Request' '2 Read Response' '3 Send'; do
	[[ "$opcodes " == *" ${expected%% *} "* ]] || fail "no RDMA ${expected#* } among$opcodes"
done
echo "ok: $(wc -l <"$work/packets") packets, with the RDMAP opcodes$opcodes"
