# shellcheck shell=bash
# The seeded test of a repeated copy: a tree changes at random, copies are killed, and the copy that
# ends must leave no difference. It needs the functions copies and identical, as in trees.sh.
# YONDER_TEST_SEED and YONDER_TEST_ROUNDS choose another or a longer run.

# Sets path. There are few names, so that changes meet each other.
pick_path() {
	local names=(a b 'c d' $'e\n') depth

	path=$1
	for ((depth = RANDOM % 3; depth >= 0; depth--)); do
		if [[ -L $path || ! -d $path ]]; then
			rm -f "$path"
			mkdir "$path"
		fi
		path+=/${names[RANDOM % ${#names[@]}]}
	done
}

# seeded_bytes SIZE
seeded_bytes() {
	printf "%s%$1s" "$RANDOM" "$RANDOM"
}

# change_tree TREE: one change of contents, size, kind, link, mode or time, or a removal.
change_tree() {
	local path other modes=(700 755 750 711) sizes=(0 1 4096 70000 $((MiB + 7))) number=$RANDOM

	pick_path "$1"
	other=$path
	pick_path "$1"
	case $((RANDOM % 10)) in
	0 | 1) rm -rf "$path" && seeded_bytes "${sizes[RANDOM % 5]}" >"$path" ;;
	2) rm -rf "$path" && mkdir "$path" && seeded_bytes 9 >"$path/a" ;;
	3) rm -rf "$path" && ln -s "../$number" "$path" ;;
	4) rm -rf "$path" && ln -s .. "$path" ;;
	5) rm -rf "$path" ;;
	6) if [[ -f $other && $other != "$path" && $other != "$path"/* ]]; then
		rm -rf "$path" && ln "$other" "$path"
	fi ;;
	7) [[ -L $path || ! -e $path ]] || chmod "${modes[number % 4]}" "$path" ;;
	8) [[ -L $path || ! -f $path ]] || truncate --size $((number * 40)) "$path" ;;
	9) [[ -L $path || ! -f $path ]] || seeded_bytes 1 1<>"$path" ;;
	esac
}

# kill_copy WHEN COPY ARGUMENT...: kills cp while it "sends" or "deletes", unless it ends first.
kill_copy() {
	local when=$1 copy=$2 limit=() pid status=0 deadline=$((SECONDS + 60))

	[[ $when == deletes ]] || limit=(--bwlimit 8M)
	"$YONDER" cp "${limit[@]}" "${@:3}" >said 2>&1 &
	pid=$!
	while kill -0 $pid 2>/dev/null; do
		case $when in
		sends) ! compgen -G "$copy/.yonder-*.part" >/dev/null || break ;;
		deletes) [[ -e $copy/stale/100 && -e $copy/stale/200 ]] || break ;;
		esac
		((SECONDS < deadline)) || fail "the copy hangs"
	done
	kill -KILL $pid 2>/dev/null || true
	wait $pid 2>/dev/null || status=$?
	((status == 0 || status == 137)) || fail "cp ${*:3}: status $status: $(<said)"
}

# mirror_rounds TREE COPY IDLE ARGUMENT...
# TREE and COPY are the local paths of the two sides. The command IDLE succeeds once the far end of
# a killed copy has ended. The arguments are cp's operands, after any further options.
mirror_rounds() {
	local tree=$1 copy=$2 idle=$3 arguments=(-aT --resume --delete "${@:4}") round i

	RANDOM=${YONDER_TEST_SEED:-22}
	mkdir -p "$tree"
	for ((round = 0; round < ${YONDER_TEST_ROUNDS:-2}; round++)); do
		for ((i = 0; i < 25; i++)); do
			change_tree "$tree"
		done
		mkdir -p "$copy/stale"
		touch "$copy"/stale/{1..300}
		# The killed copy leaves a partial file, which no later copy has a use for.
		seeded_bytes $((2 * MiB)) >"$tree/large"
		kill_copy sends "$copy" "${arguments[@]}"
		await "the far end to end" "$idle"
		mv "$tree/large" "$tree/large-$((RANDOM % 2))"
		change_tree "$tree"
		kill_copy deletes "$copy" "${arguments[@]}"
		await "the far end to end" "$idle"
		change_tree "$tree"
		copies "${arguments[@]}"
		identical "$tree" "$copy"
	done
	copies -aT --check --delete "${@:4}"
}
