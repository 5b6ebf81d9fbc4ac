#!/bin/bash
# Repeated copies of a changing tree, with kills, through a real sshd.
here=$(realpath "$(dirname "$0")")
# shellcheck source=tests/support/ssh.sh
source "$here/../../support/ssh.sh"
# shellcheck source=tests/support/mirror.sh
source "$here/../../support/mirror.sh"

start_sshd
mirror_rounds tree home/copy no_receiver "${by_ssh[@]}" tree tester@far:copy
echo "with only ssh's port open"
only_ssh_port reject
mirror_rounds home/tree copy no_receiver "${by_ssh[@]}" tester@far:tree copy
