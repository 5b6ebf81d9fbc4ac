# shellcheck shell=bash
# Sourced by the script tests of this folder.
set -euo pipefail

# shellcheck disable=SC2034 # for the tests
top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d "${TMPDIR:-/var/tmp}/yonder-test.XXXXXX")
export XDG_CONFIG_HOME=$work/config

clean_up() {
	local job

	for job in $(jobs -pr); do
		kill "$job" || true
	done
	wait
	rm -rf "$work"
}
trap clean_up EXIT

fail() {
	printf '%s\n' "FAILED: $1" "${@:2}" >&2
	exit 1
}

# expect_none WHAT TEXT
expect_none() {
	[[ -z $2 ]] || fail "$1:" "$2"
	echo "ok: no $1"
}

# await_text FILE TEXT: for a file that a background job writes.
await_text() {
	local deadline=$((SECONDS + 30))

	until grep -qsaF "$2" "$1"; do
		((SECONDS < deadline)) || fail "'$2' never appeared in $1"
		sleep 0.02
	done
}
