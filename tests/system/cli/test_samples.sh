#!/bin/bash
# What each format left on disk is still understood; damaged or newer, it is refused and left alone.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

samples=$top/tests/samples

# restore STATE [VERSION]: a directory whose server was killed with its journal's record in that state.
restore() {
	rm -rf dir
	mkdir -p dir/.yonder dir/more
	cp "$samples/state-1" dir/.yonder/state
	cp "$samples/journal-${2-1}-$1" dir/.yonder/journal
	chmod u+w dir/.yonder/*
	printf ................ | tee dir/a >dir/more/b
}

contents() {
	echo "$(<dir/a) $(<dir/more/b)"
}

unmade='................ ................'
made='..all.or........ .........nothing'

# poke OFFSET TEXT
poke() {
	printf %b "$2" | dd of=dir/.yonder/journal bs=1 seek="$1" conv=notrunc status=none
}

recovers_to() {
	serve
	stop_server
	equal "$(contents)" "$1"
}

# is_refused FILE PATTERN ARGUMENT...
is_refused() {
	cp "dir/.yonder/$1" before
	refused "dir/.yonder/$1 $2" serve dir --listen 127.0.0.1:0 "${@:3}"
	cmp before "dir/.yonder/$1"
	equal "$(contents)" "$unmade"
}

live_records_are_replayed_once() {
	local state
	for state in written sealed; do
		restore $state
		is_refused journal 'holds an unfinished commit' --read-only
		recovers_to "$made"
		printf ................ | tee dir/a >dir/more/b
		recovers_to "$unmade"
	done
	restore retired
	recovers_to "$unmade"
}

any_file_of_the_journal_is_replayed_and_logged() {
	restore sealed 2
	mv dir/.yonder/journal dir/.yonder/journal-3
	recovers_to "$made" 2>log
	matches "$(<log)" "replays an interrupted commit into 'a'"
	matches "$(<log)" "replays an interrupted commit into 'more/b'"
}

a_changed_region_needs_a_choice() {
	restore sealed 2
	printf 'from the backup!' >dir/more/b
	refused "'more/b', which has since been written to.*--recover=finish.*--recover=discard" serve dir
	misused 'not finish or discard' serve dir --recover yes
	cp -a dir saved
	serve_with --recover=discard
	stop_server
	equal "$(contents)" '................ from the backup!'
	rm -r dir && mv saved dir
	serve_with --recover=finish
	equal "$(contents)" '..all.or........ from the nothing'
}

# The group of "a" is retired, and the body starts beyond the header's sector.
a_retired_group_is_not_replayed() {
	restore partly-retired 2
	printf 'written later' >dir/a
	recovers_to 'written later .........nothing'
}

# The sample's device has 512 bytes. A file of its name and length must not pass for it.
a_device_is_not_taken_for_a_file() {
	restore device 2
	truncate --size 512 dir/a
	refused "'a', which has since not been given with --device" serve dir
	prints ................ head --bytes 16 dir/a
	serve_with --recover=finish
	prints ..device........ head --bytes 16 dir/a
}

# The snapshot's server was killed just before it gave the draft its name.
drafts_are_removed_unread() {
	restore sealed 2
	mv dir/.yonder/journal dir/.yonder/draft-journal-1
	tar --extract --no-same-owner --file "$samples/draft-snapshot.tar" --directory dir/.yonder
	recovers_to "$unmade"
	prints $'lock\nstate' ls dir/.yonder
	prints $'a\nmore' ls dir
}

the_keys_file_is_read() {
	restore retired
	cp "$samples/keys-1" keys
	yonder keygen admin.key
	yonder keygen 'guest list.key'
	serve_with --keys keys
	printf new | yonder write --key-file admin.key "$url/more/b"
	prints new yonder read --key-file 'guest list.key' "$url/more/b" --length 3
	refused "'guests' is read-only" rm --key-file 'guest list.key' "$url/more/b"
	refused "'guests' reaches only 'more'" read --key-file 'guest list.key' "$url/a"
	sed -i 's/keys 1/keys 2/' keys
	refused 'line 1: .* not version 1' serve dir --keys keys
}

torn_records_are_dropped() {
	restore written
	poke 540 X
	recovers_to "$unmade"
	restore written
	truncate --size 512 dir/.yonder/journal
	serve
	printf again | yonder write --atomic "$url/a"
	equal "$(contents)" 'again........... ................'
	equal "$(stat --format %a dir/.yonder/journal)" 600
}

bad_journals_are_refused() {
	restore sealed
	poke 540 X
	is_refused journal 'is damaged'
	restore written
	poke 24 X
	is_refused journal 'is damaged'
	restore retired
	poke 12 '\3'
	is_refused journal 'is from a newer version'
	rm dir/.yonder/journal
	recovers_to "$unmade"
}

# The sample's epoch is ahead of any clock.
the_state_is_read() {
	restore retired
	serve
	matches "$(yonder stat --json "$url/a")" '"epoch": 9000000000000000[0-9]{2}[1-9]'
	stop_server
	restore sealed
	sed -i 's/store 1/store 2/' dir/.yonder/state
	is_refused state 'has format 2'
	restore sealed
	truncate --size -1 dir/.yonder/state
	is_refused state 'is damaged'
}

once live_records_are_replayed_once torn_records_are_dropped bad_journals_are_refused \
	the_state_is_read any_file_of_the_journal_is_replayed_and_logged a_changed_region_needs_a_choice \
	a_retired_group_is_not_replayed a_device_is_not_taken_for_a_file drafts_are_removed_unread \
	the_keys_file_is_read
