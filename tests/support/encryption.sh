# shellcheck shell=bash
# Sourced by the tests of the command's encryption, which run on one of two hosts. $far_yonder is
# the command on the other one.
if [[ ! ${YONDER_TEST_PEER_NETNS-} ]]; then
	YONDER_TEST_ISOLATED=1 exec "$(dirname "${BASH_SOURCE[0]}")/two-hosts" bash "$0"
fi
# shellcheck source=tests/support/cli.sh
source "$(dirname "${BASH_SOURCE[0]}")/cli.sh"
# shellcheck source=tests/system/cli/doctor.sh
source "$top/tests/system/cli/doctor.sh"

unset YONDER_ENCRYPT YONDER_CRC
far_yonder=$YONDER

# A remote shell, which like ssh passes on no setting of ours.
write_script "$work/rsh" <<'SH'
exec nsenter --net="$YONDER_TEST_PEER_NETNS" env -u YONDER_ENCRYPT ${FAR_SETTING-} sh -c "$2"
SH

# serve_far OPTION...: serves ./dir on the other host.
serve_far() {
	start nsenter --net="$YONDER_TEST_PEER_NETNS" "$far_yonder" serve dir \
		--listen "$YONDER_TEST_PEER_HOST:0" "$@"
	# shellcheck disable=SC2034 # for the tests
	url=yonder://$address
}

# far_cp ARGUMENT...: cp with a remote shell.
far_cp() {
	yonder cp --rsh "$work/rsh" --data-host "$YONDER_TEST_PEER_HOST" \
		--remote-yonder "$far_yonder" "$@"
}

# copies_both_ways FILTER OPTION...: through the remote shell; both summaries satisfy the filter.
copies_both_ways() {
	rm -f up down
	random_file file 300001
	far_cp --json "${@:2}" file "far:$PWD/up" | json ".ok and $1"
	far_cp --json "${@:2}" "far:$PWD/up" down | json ".ok and $1"
	cmp file down
}
