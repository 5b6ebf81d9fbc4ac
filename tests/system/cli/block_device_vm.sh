#!/bin/bash
# Block devices as regions. It sets up loop devices, which needs root, so tools/test-vm runs it.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

detach_all() {
	local image

	for image in "$work"/*.img; do
		losetup --noheadings --output NAME --associated "$image" | xargs -r losetup --detach
	done
}
trap 'stop_jobs; detach_all; clean_up' EXIT

# attach VARIABLE IMAGE [OPTION...]
attach() {
	[[ -e $work/$2.img ]] || truncate --size 16M "$work/$2.img"
	printf -v "$1" %s "$(losetup --find --show "${@:3}" "$work/$2.img")"
}

cc -D_GNU_SOURCE -shared -fPIC "$top/tests/interop/compat/kill_at_write.c" -o "$work/kill.so"
disk='' other='' again='' protected='' mounted=''
attach disk disk
attach other other

is_a_region() {
	dd if=/dev/zero of="$disk" bs=1M count=16 status=none
	serve_with --device "words=$disk" --device "b/c=$other" --quota 1M
	yonder create "$url/a" 4K
	yonder create "$url/b/d" 4K
	equal "$(yonder ls --json "$url/" | grep -oP '"name": *"\K[^"]+' | xargs)" 'a b/c b/d words'
	yonder stat --json "$url/words" | json ".size == 16 * $MiB and .durability == \"sync\""
	prints one "$YONDER_BUILD/examples/heap" "$address" +one
	prints $'one\ntwo' "$YONDER_BUILD/examples/heap" "$address" +two
	random_file data 100000
	# The backing file has only what has left the device's cache.
	yonder write "$url/b/c" <data
	cmp -n 100000 data "$work/other.img"
	random_file data 100000
	yonder lock "$url/b/c" -- "$YONDER" write --atomic "$url/b/c" <data
	cmp -n 100000 data "$work/other.img"
	yonder read "$url/b/c" --length 100000 | cmp - data
	yonder create "$url/fits" 900K

	refused 'block device' rm "$url/words"
	refused 'block device' rm -r "$url/b"
	refused 'block device' resize "$url/words" 1G
	refused 'block device' mv "$url/b" moved
	refused 'block device' mv "$url/fits" words --replace
	refused 'block device' snapshot "$url/b" saved
	refused 'block device' snapshot "$url/fits" words/x
	refused 'exists already' create "$url/words" 1
	refused 'block device' create "$url/words/x" 1
	exits 1 'block device' yonder cp data "$url/words"
	exits 1 'block device' yonder cp "$url/words" copy
	[[ ! -e dir/words && ! -e copy ]] || fail "a refusal left a file"
}

# A page holds 260 of these names, so the devices are the last of one and the first of the next.
is_listed_across_pages() {
	local names

	mapfile -t names < <(seq --format %0242g 600)
	(cd dir && touch "${names[@]:0:259}" "${names[@]:261}")
	serve_with --device "${names[260]}=$disk" --device "${names[259]}=$other"
	equal "$(yonder ls "$url/" | grep -oE '[0-9]{242}' | paste -sd ' ')" "${names[*]}"
}

keys_and_read_only() {
	yonder keygen key
	echo 'reader ro key b' >keys
	serve_with --keys keys --device "a=$disk" --device "b/c=$other"
	yonder read --key-file key "$url/b/c" --length 8 | cmp -n 8 - "$other"
	refused "reader" write --key-file key "$url/b/c" <keys
	refused "reader" read --key-file key "$url/a"
	equal "$(yonder ls --key-file key "$url/" | wc -l)" 1
	stop_server
	attach protected protected --read-only
	refused 'read-only' serve dir --device "a=$protected"
	serve_with --read-only --device "a=$protected"
	refused 'read-only' write "$url/a" <keys
}

is_exclusive() {
	mkdir second mount
	refused 'in use' serve dir --device "a=$disk" --device "b=$disk"
	refused 'conflict' serve dir --device "a=$disk" --device "a/b=$other"
	attach mounted mounted
	mke2fs -q -t ext4 "$mounted"
	mount "$mounted" mount
	refused 'mounted or in use' serve dir --device "a=$mounted"
	umount mount
	serve_with --device "a=$mounted"
	refused 'mounted or in use' serve second --device "a=$mounted"
	exits 32 'busy' mount "$mounted" mount
}

# killed_in_a_commit SIZE
killed_in_a_commit() {
	local status=0

	random_file data "$1"
	KILL_PATH=$disk KILL_OFFSET=$(($1 / 2)) LD_PRELOAD=$work/kill.so serve_with --device "a=$disk"
	refused . write --atomic "$url/a" <data
	wait "$server" 2>/dev/null || status=$?
	equal $status 137
	cmp -n 4096 data "$disk"
	! cmp -s -n "$1" data "$disk" || fail "the commit was not interrupted"

	cksum dir/.yonder/journal* "$disk" "$other" >before
	refused 'not been given' serve dir
	refused 'another block device' serve dir --device "a=$other"
	refused 'not been given' serve dir --device "a2=$disk"
	[[ ! ${YONDER_RELEASE-} ]] || YONDER=$YONDER_RELEASE/bin/yonder refused newer serve dir
	cksum dir/.yonder/journal* "$disk" "$other" | cmp - before

	# The same disk comes back under another number, as after a reboot.
	attach again disk
	losetup --detach "$disk"
	disk=$again
	serve_with --device "a=$disk"
	cmp -n "$1" data "$work/disk.img"
}

small_commit() {
	killed_in_a_commit $((2 * MiB))
}

large_commit() {
	killed_in_a_commit $((6 * MiB))
}

on_both_links is_a_region small_commit
YONDER_LINK=tcp once is_listed_across_pages keys_and_read_only is_exclusive large_commit
