#!/bin/bash
# Repeated copies of a changing tree, with kills, through a real sshd. YONDER_TEST_CP_OPTIONS holds
# further options for cp.
here=$(realpath "$(dirname "$0")")
# shellcheck source=tests/support/ssh.sh
source "$here/../../support/ssh.sh"
# shellcheck source=tests/support/mirror.sh
source "$here/../../support/mirror.sh"

start_sshd
read -ra options <<<"${YONDER_TEST_CP_OPTIONS-}"
options+=("${by_ssh[@]}")
mirror_rounds tree home/copy no_receiver "${options[@]}" tree tester@far:copy
mirror_rounds home/tree copy no_receiver "${options[@]}" tester@far:tree copy
