#!/bin/bash
# A copy meets a fault at a seeded byte. Nothing may look complete that is not, no receiver may
# stay, and --resume must finish the job and send at most 64 MiB twice.
#
# The receiving host's packet filter counts the bytes and holds the copy at that point, so no round
# depends on speed. YONDER_TEST_LONG=1 tries every combination, on a larger tree.
here=$(realpath "$(dirname "$0")")
# shellcheck source=tests/support/ssh.sh
source "$here/../../support/ssh.sh"

RANDOM=${YONDER_TEST_SEED:-7}
mkdir disk
mount -n -t tmpfs disk disk
target=disk/tree

# make_tree NAME LARGE_FILE_SIZE SMALL_FILES SMALL_FILE_SIZE
make_tree() {
	mkdir -p "$1"/{a,z}
	random_file "$1/large" "$2"
	head -c $(($3 * $4 / 2)) /dev/urandom | split --bytes "$4" - "$1/a/"
	head -c $(($3 * $4 / 2)) /dev/urandom | split --bytes "$4" - "$1/z/"
	ln "$1/a/aa" "$1/z/hard"
	ln -s ../large "$1/a/soft"
}

# The server's directory holds both the sources and the target's disk.
start_server() {
	start "${far[@]}" env YONDER_CRC=off "$YONDER" serve . --listen "$far_host:0" 2>>server.log
}

# Sets operands, for $direction and $far_end.
aim() {
	local there=yonder://$address/

	operands=(-aT)
	if [[ $far_end == ssh ]]; then
		there=tester@far:$work/
		operands+=("${by_ssh[@]}")
	fi
	case $direction in
	push) operands+=("$tree" "$there$target") receiving=("${far[@]}") ;;
	pull) operands+=("$there$tree" "$target") receiving=() ;;
	esac
}

# filter RULE: for the receiving host's packets in both directions. The counters start anew.
filter() {
	"${receiving[@]}" nft "table ip fault; delete table ip fault
		table ip fault {
			counter passed {}; counter struck {}; quota point { over ${point-1} bytes; }
			chain action { $1; }
			chain input { type filter hook input priority 0
				iif cable jump action; iif cable counter name passed; }
			chain output { type filter hook output priority 0; oif cable jump action; }
		}"
}

# counted passed|struck: in bytes
counted() {
	[[ $("${receiving[@]}" nft list counter ip fault "$1") =~ bytes\ ([0-9]+) ]]
	echo "${BASH_REMATCH[1]}"
}

has_struck() {
	(($(counted struck)))
}

cut_at_point() {
	filter 'quota name point counter name struck drop'
}

# Sets client, a copy that has come to the point and can get no further.
hold_at_point() {
	cut_at_point
	"$YONDER" cp "${operands[@]}" >stdout 2>stderr &
	client=$!
	await "byte $point" has_struck
}

# Lets packets through again, and goes on counting them.
mend() {
	"${receiving[@]}" nft flush chain ip fault action
}

kill_near_end() {
	hold_at_point
	kill_process "$client"
	mend
}

kill_far_end() {
	local status=0

	hold_at_point
	if [[ $far_end == ssh ]]; then
		kill -KILL "$(<receiver)"
	else
		kill_process "$server"
		start_server
	fi
	mend
	wait "$client" || status=$?
	if [[ $status == 0 && $direction == pull ]]; then
		# The rest was already in the dead sender's socket.
		identical "$tree" "$target"
	else
		[[ $status == 1 && $(<stderr) == *"yonder cp: "* ]] || fail "status $status: $(<stderr)"
	fi
}

# ssh is cut off too, so the remote end has to give up by itself.
cut_link() {
	cut_at_point
	exits 1 'time|answer|progress' "$YONDER" cp --timeout 0.5 "${operands[@]}"
	[[ $far_end != ssh ]] || await "the far end to give up" no_receiver
	mend
}

# In a user namespace, the mount's present options name an owner that cannot be given again.
resize_disk() {
	mount -n --options-mode ignore -o "remount,size=$1" ./disk
}

fill_disk() {
	filter return
	resize_disk "$point"
	exits 1 'No space left' "$YONDER" cp "${operands[@]}"
	resize_disk 1G
}

# copy_with_flipped_bit PATTERN
copy_with_flipped_bit() {
	local relay relay_process

	filter return
	read -r -t 60 relay < <(exec /usr/bin/python3 "$here/corrupt.py" "$address" "$point")
	relay_process=$!
	address=$relay aim
	exits 1 "$1" "$YONDER" cp "${operands[@]}"
	kill "$relay_process"
}

flip_encrypted_bit() {
	copy_with_flipped_bit 'encrypted bytes were changed'
}

# With neither TLS nor CRC, the copy's own hashes must notice.
flip_bit() {
	YONDER_ENCRYPT=off YONDER_CRC=off copy_with_flipped_bit 'corrupt|damaged|checksum|hash'
}

# Under its own name, a file is the old one or the whole new one.
nothing_partial() {
	equal "$(rsync -rlnic --existing --exclude /large "$tree/" "$target/")" ''
	cmp -s old "$target/large" || cmp "$tree/large" "$target/large"
}

# round FAULT push|pull server|ssh TREE [FROM_PERCENT TO_PERCENT]
round() {
	local direction=$2 far_end=$3 tree=$4 from=${5:-5} to=${6:-95} size point resent

	size=$(du --summarize --bytes "$tree")
	size=${size%%$'\t'*}
	point=$((size * (from * 100 + RANDOM % ((to - from) * 100)) / 10000))
	echo "$1 at byte $point: $direction $tree, $far_end"
	rm -rf "$target"
	mkdir "$target"
	cp old "$target/large"
	aim
	"$1"
	[[ $far_end != ssh ]] || await "the far end to end" no_receiver
	nothing_partial
	aim
	copies --resume "${operands[@]}"
	identical "$tree" "$target"
	resent=$(($(counted passed) - size))
	echo "  $resent bytes more than the tree"
	((resent <= 64 * MiB)) || fail "$resent bytes were sent twice"
}

# Nothing but names and hashes needs to travel.
resume_finished_copy() {
	local direction=push far_end=server tree=$1

	aim
	filter return
	copies --resume "${operands[@]}"
	identical "$tree" "$target"
	(($(counted passed) < MiB)) || fail "finished files were sent again"
}

has_received() {
	local size

	size=$(du --summarize --bytes "$target" 2>/dev/null) || true
	((${size%%$'\t'*} + 0 >= $1))
}

# kill_on_shm client|server. No filter can hold this copy, so it is slowed down instead.
kill_on_shm() {
	local point=$((RANDOM * 200)) client server address

	echo "kill the $1 after byte $point: push mixed, shm"
	rm -rf "$target"
	mkdir "$target"
	cp old "$target/large"
	start "$YONDER" serve disk --listen 127.0.0.1:0 2>>server.log
	"$YONDER" cp -aT --bwlimit 20M mixed "yonder://$address/tree" >said 2>&1 &
	client=$!
	await "byte $point" has_received $point
	kill_process "${!1}"
	wait "$client" 2>/dev/null || (($? == 1)) || [[ $1 == client ]] || fail "$(<said)"
	tree=mixed nothing_partial
	[[ $1 == client ]] || start "$YONDER" serve disk --listen 127.0.0.1:0 2>>server.log
	copies -aT --resume mixed "yonder://$address/tree"
	kill -TERM "$server"
	wait "$server"
	identical mixed "$target"
}

every_round() {
	local fault direction far_end

	make_tree mixed $((150 * MiB)) 600 $((256 << 10))
	for direction in push pull; do
		round flip_bit $direction server mixed
		round flip_encrypted_bit $direction server mixed
		for fault in kill_near_end kill_far_end cut_link fill_disk; do
			for far_end in server ssh; do
				round $fault $direction $far_end mixed
			done
		done
	done
}

some_rounds() {
	make_tree mixed $((6 * MiB)) 100 40000
	round kill_near_end push ssh mixed
	round kill_far_end pull ssh mixed 5 30
	round cut_link push ssh mixed
	round fill_disk push server mixed
	round fill_disk pull server mixed
	round flip_bit push server mixed
	round flip_encrypted_bit push server mixed
	resume_finished_copy mixed

	# Starting these two over would send more than 64 MiB twice.
	make_tree one_file $((80 * MiB)) 2 1
	round kill_far_end push server one_file 85 95
	rm -r one_file
	make_tree many_files 1 320 $((256 << 10))
	round kill_near_end pull server many_files 85 95
}

echo "an earlier version" >old
start_sshd
start_server
if [[ ${YONDER_TEST_LONG-} ]]; then
	every_round
else
	some_rounds
fi
kill -TERM "$server"
wait "$server" || fail "the server ended with status $?: $(<server.log)"
YONDER_LINK=shm
kill_on_shm client
kill_on_shm server
