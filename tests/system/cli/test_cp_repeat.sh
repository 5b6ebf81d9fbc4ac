#!/bin/bash
# The second copy: --resume sends only the blocks that differ, and --update trusts size and time.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"
# shellcheck source=tests/support/trees.sh
source "$top/tests/support/trees.sh"

RANDOM=${YONDER_TEST_SEED:-22}

# Both ends lie in the served directory, so that one description serves both directions.
begin() {
	mount -n -t tmpfs disk dir
	serve
	cd dir
	mkdir from
	if [[ $direction == push ]]; then
		operands=(from "$url/to")
	else
		operands=("$url/from" to)
	fi
}

# copy JQ_CONDITION OPTION...
copy() {
	yonder cp -aT --json "${@:2}" "${operands[@]}" | json ".ok and ($1)"
}

# change_byte FILE OFFSET
change_byte() {
	dd if="$1" bs=1 skip="$2" count=1 status=none | LC_ALL=C tr '\0-\377' '\1-\377\0' |
		dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

only_changed_blocks_are_sent() {
	begin
	random_file from/f $((5 * MiB + 100))
	copy true
	ln to/f old
	cp old saved
	change_byte from/f 0
	change_byte from/f $((3 * MiB - 1))
	copy ".sent == 2 * $MiB and .bytes == 5 * $MiB + 100" --resume
	identical from to
	cmp old saved
	echo 12345 >>from/f
	copy '.sent == 106' --resume
	identical from to
	truncate --size $((2 * MiB + 7)) from/f
	copy '.sent == 0' --resume
	identical from to
}

# The partial file of to/f, whose name holds the XXH3 of "f".
partial=to/.yonder-33c155909ff3ba9a.part

a_partial_and_an_old_file_are_both_used() {
	begin
	random_file from/f $((8 * MiB))
	cp -a from to
	head -c $((4 * MiB + 9)) from/f >$partial
	change_byte $partial $MiB
	change_byte to/f $((2 * MiB))
	change_byte to/f $((6 * MiB))
	copy ".sent == 2 * $MiB" --resume
	identical from to
}

# mutate FILE: one random write, hole, run of zeros or new size.
mutate() {
	local at=$((RANDOM % 24 * 256)) length=$((1 + RANDOM % 8 * 256))

	case $((RANDOM % 4)) in
	0) dd if=/dev/urandom of="$1" bs=1K seek=$at count=$length conv=notrunc status=none ;;
	1) dd if=/dev/zero of="$1" bs=1K seek=$at count=$length conv=notrunc status=none ;;
	2) fallocate --punch-hole --offset ${at}K --length ${length}K "$1" ;;
	3) truncate --size $((at * 1024 + RANDOM % 2)) "$1" ;;
	esac
}

random_changes_are_repaired() {
	local name file

	begin
	mkdir to
	for name in {a..h}; do
		random_file "from/$name" $((RANDOM % 5 * MiB))
		mutate "from/$name"
		cp "from/$name" "to/$name"
		for file in {from,to,from}"/$name"; do
			mutate "$file"
		done
	done
	for _ in 1 2 3; do
		cp from/f $partial
		mutate $partial
		mutate $partial
		copy true --resume
		identical from to
		mutate from/f
	done
}

update_trusts_size_and_time() {
	local before

	begin
	mkdir from/{d,e}
	seq 200 | split --lines 1 - from/d/
	random_file from/large $((3 * MiB))
	echo linked >from/one
	ln from/one from/e/two
	ln -s one from/soft
	touch --date @1000.25 from/d/*
	copy '.files == 204 and .skipped == 0' --update
	before=$(find to ! -type d -printf '%p %i %C@\n')
	copy '.files == 204 and .skipped == 204 and .sent == 0' --update
	equal "$(find to ! -type d -printf '%p %i %C@\n')" "$before"

	echo x >to/d/aa
	touch --date @1000.25 to/d/aa
	echo y >to/d/ab
	touch --date @1000.5 to/d/ab
	touch --date @1000 to/d/ac
	chmod 600 from/d/ad
	change_byte from/large $MiB
	touch --date @2000 from/large
	ln -sfn large from/soft
	copy '[.notes[].name | select(test("/d/|large"))] | length == 2' --update --dry-run
	copy ".sent == $MiB + 2" --update --resume
	equal "$(cat to/d/a[ab] | xargs) $(stat --format %a to/d/ad)" 'x 2 600'
	copy '.differences == 0' --update --check
	touch --date @3000 from/large
	copy ".sent == 3 * $MiB" --update
	copy '.sent == 2' --resume
	identical from to
}

# A problem is sent while the answers about earlier files are still on their way.
update_reports_problems_among_many_files() {
	local i

	begin
	seq 1200 | split --suffix-length 3 --lines 1 - from/
	(ulimit -n 200 && copy '.files == 1200' --update)
	for i in {1..2}; do
		mkfifo "from/fifo$i"
	done
	exits 1 'FIFO' yonder cp -aT --update --json "${operands[@]}"
	json '.skipped == 1200 and .problems == 2' <"$work/stdout"
}

for run in 'push shm' 'pull tcp'; do
	read -r direction link <<<"$run"
	for test in only_changed_blocks_are_sent a_partial_and_an_old_file_are_both_used \
		random_changes_are_repaired update_trusts_size_and_time \
		update_reports_problems_among_many_files; do
		YONDER_LINK=$link once $test
		cd ..
		umount -n --lazy dir
	done
done
