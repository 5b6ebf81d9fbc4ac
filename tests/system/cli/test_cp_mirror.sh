#!/bin/bash
# Repeated copies of a changing tree, with kills, to and from a server.
here=$(realpath "$(dirname "$0")")
# shellcheck source=tests/support/cli.sh
source "$here/../../support/cli.sh"
# shellcheck source=tests/support/mirror.sh
source "$here/../../support/mirror.sh"

copies() {
	yonder cp "$@" >said 2>&1 || fail "cp $*: status $?: $(<said)"
}

identical() {
	expect_none differences "$(rsync -anic --hard-links --delete --modify-window=-1 "$1/" "$2/")"
}

server_is_idle() {
	! grep -qsx yonder-copy /proc/"$server"/task/*/comm
}

push() {
	serve
	mirror_rounds tree dir/copy server_is_idle tree "$url/copy"
}

pull() {
	serve
	mirror_rounds dir/tree copy server_is_idle "$url/tree" copy
}

on_both_links push pull
