#!/bin/bash
# yonder snapshot: what it keeps, what it refuses, and backups and restores with yonder cp.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

no_drafts() {
	equal "$(find dir/.yonder -name 'draft-*')" ''
}

what_is_kept() {
	mkdir -p dir/live/{empty,sub}
	head -c 5000001 /dev/urandom >dir/live/data
	chmod 640 dir/live/data
	ln dir/live/data dir/live/sub/twin
	ln -s ../nowhere dir/live/pointer
	truncate -s 1T dir/live/sparse
	echo middle | dd of=dir/live/sparse bs=1 seek=5G conv=notrunc status=none
	touch dir/live/.yonder-0123456789abcdef.part
	mkfifo dir/live/fifo
	serve
	yonder snapshot "$url/live" live/sub/saved
	cd dir/live/sub/saved
	equal "$(find . | LC_ALL=C sort | xargs)" '. ./data ./empty ./pointer ./sparse ./sub ./sub/twin'
	cmp data ../../data
	[[ data -ef sub/twin && ! data -ef ../../data ]] || fail "the hard links are wrong"
	equal "$(stat -c '%a %h' data) $(readlink pointer)" '640 2 ../nowhere'
	equal "$(stat -c %s sparse)" $((1 << 40))
	(($(stat -c %b sparse) < 8192)) || fail "the holes were filled"
	equal "$(dd if=sparse bs=1 skip=5G count=6 status=none)" middle
	cd "$OLDPWD"
	yonder snapshot "$url/live/data" one
	cmp dir/one dir/live/data
	yonder snapshot "$url/" all
	equal "$(find dir/all -mindepth 1 -maxdepth 1 | sort | xargs)" 'dir/all/live dir/all/one'
	no_drafts
}

backup_and_restore() {
	serve
	yonder create "$url/live/a" 8K
	echo first | yonder write "$url/live/a"
	yonder snapshot "$url/live" saved
	yonder cp -r "$url/saved" backup
	echo wrong | yonder write "$url/live/a"
	yonder cp backup/a "$url/live/a"
	yonder read "$url/live/a" | cmp - dir/saved/a
	echo wrong | yonder write "$url/live/a"
	stop_server
	cp backup/a dir/live/a
	serve
	equal "$(yonder read "$url/live/a" --length 5)" first
}

refusals() {
	mount -t tmpfs -o size=4M none dir
	head -c 3M /dev/urandom >dir/big
	echo text >dir/small
	ln -s small dir/link
	serve
	refused 'exists already' snapshot "$url/small" big
	refused 'no such region' snapshot "$url/missing" new
	refused 'symbolic link' snapshot "$url/link" new
	refused 'not a valid name' snapshot "$url/small" ../new
	refused 'not enough space' snapshot "$url/big" a/new
	stop_server
	serve_with --read-only
	refused 'read-only' snapshot "$url/small" new
	stop_server
	head -c 1M /dev/urandom >dir/big
	serve_with --quota 2560K
	yonder snapshot "$url/big" fits
	refused quota snapshot "$url/big" new
	yonder rm "$url/fits"
	yonder snapshot "$url/big" fits
	equal "$(cd dir && echo *)" 'big fits link small'
	no_drafts
	stop_server
	umount dir
}

keys() {
	yonder keygen writer >/dev/null
	yonder keygen reader >/dev/null
	printf '%s\n' "writer rw $PWD/writer mine" "reader ro $PWD/reader" >keys
	mkdir dir/mine
	touch dir/mine/a dir/other
	serve_with --keys keys
	yonder snapshot --key-file writer "$url/mine" mine/saved
	refused 'reaches only' snapshot --key-file writer "$url/other" mine/new
	refused 'reaches only' snapshot --key-file writer "$url/" mine/new
	refused 'reaches only' snapshot --key-file writer "$url/mine/a" new
	refused 'read-only' snapshot --key-file reader "$url/mine/a" mine/new
}

on_both_links what_is_kept backup_and_restore
once refusals
YONDER_LINK=tcp once keys
