# shellcheck shell=bash
# What every shell test shares. A test that needs namespaces enters them before it sources this.
#
#   top    the checkout
#   work   a new directory, which is removed at the end, once the test's jobs have been stopped
#
# shellcheck disable=SC2034 # the variables are for the tests
set -Eeuo pipefail

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d "${TMPDIR:-/var/tmp}/yonder-test.XXXXXX")
export XDG_CONFIG_HOME=$work/config
MiB=$((1 << 20))

# ---- Assertions ----

# fail MESSAGE [DETAIL...]
fail() {
	printf '%s\n' "FAIL: $1" "${@:2}" >&2
	exit 1
}

# equal GOT WANTED
equal() {
	[[ $1 == "$2" ]] || fail "got '$1', wanted '$2'"
}

# matches TEXT PATTERN: an extended regular expression. Case matters, unless ignore_case is set.
ignore_case=
matches() {
	grep -Eq ${ignore_case:+-i} -- "$2" <<<"$1" || fail "'$1' does not match '$2'"
}

# expect_none WHAT TEXT
expect_none() {
	[[ -z $2 ]] || fail "$1:" "$2"
	echo "ok: no $1"
}

# json [OPTION...] FILTER: the JSON on standard input makes jq's filter true.
json() {
	local text

	text=$(cat)
	[[ $(jq "$@" <<<"$text") == true ]] || fail "$text does not satisfy ${*: -1}"
}

# prints TEXT COMMAND...: the command succeeds, and this is its output.
prints() {
	local output

	output=$("${@:2}")
	equal "$output" "$1"
}

# exits STATUS PATTERN COMMAND...: the pattern is for standard error. The command's output is left
# in $work/stdout and $work/stderr.
exits() {
	local status=0

	"${@:3}" >"$work/stdout" 2>"$work/stderr" || status=$?
	((status == $1)) || fail "${*:3}: exit status $status, wanted $1" "$(<"$work/stderr")"
	matches "$(<"$work/stderr")" "$2"
}

# quietly COMMAND...: it must succeed, and its output is shown only if it does not.
quietly() {
	"$@" >"$work/output" 2>&1 || fail "$*" "$(<"$work/output")"
}

# ---- Files ----

# random_file NAME SIZE
random_file() {
	head -c "$2" /dev/urandom >"$1"
}

# write_script NAME: makes a program of standard input.
write_script() {
	{ echo '#!/bin/bash' && cat; } >"$1"
	chmod +x "$1"
}

# install_into PREFIX: by component, which leaves a real installation's install_manifest.txt alone.
install_into() {
	local component

	for component in yonder forward fortran; do
		DESTDIR='' quietly cmake --install "$YONDER_BUILD" --prefix "$1" --component $component
	done
}

# python_example: prints the first program of docs/python.md.
python_example() {
	awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$top/docs/python.md" |
		grep . || fail "docs/python.md has no example"
}

# ---- Background jobs ----

# await WHAT COMMAND...: repeats the command until it succeeds.
await() {
	local deadline=$((SECONDS + 60))

	until "${@:2}"; do
		((SECONDS < deadline)) || fail "timed out waiting for $1"
		sleep 0.01
	done
}

# await_text FILE TEXT
await_text() {
	await "'$2' in $1" grep -qsaF -- "$2" "$1"
}

# start COMMAND...: a server whose first line is "listening on ADDRESS". Sets server (its process)
# and address.
start() {
	local line

	[[ -p server_output ]] || mkfifo server_output
	exec 3<&-
	"$@" >server_output 4>&- &
	server=$!
	exec 3<server_output
	read -r -t 60 line <&3 || fail "$1 did not start"
	address=${line#listening on }
}

# server_prints TEXT: the server of start() succeeds, and this is the rest of its output.
server_prints() {
	prints "$1" cat <&3
	wait "$server"
}

kill_process() {
	{ kill -KILL "$1" && wait "$1"; } 2>/dev/null || true
}

# SIGTERM comes first, since a job such as timeout(1) has a child to pass it on to.
stop_jobs() {
	local job deadline=$((SECONDS + 3))

	for job in $(jobs -p); do
		kill "$job" 2>/dev/null || true
	done
	while [[ $(jobs -pr) ]] && ((SECONDS < deadline)); do
		sleep 0.01
	done
	for job in $(jobs -p); do
		kill_process "$job"
	done
}

clean_up() {
	stop_jobs
	cd /
	findmnt --list --noheadings --output TARGET | { grep -F "$work/" || true; } |
		xargs --no-run-if-empty --delimiter '\n' umount --no-mtab --lazy
	rm -rf "$work"
}
trap clean_up EXIT
trap '((BASH_SUBSHELL)) || echo "failed at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR
