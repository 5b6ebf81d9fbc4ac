# shellcheck shell=bash
# Sourced by the tests that need a second host. They run in their own namespaces, with their files
# in memory, and whatever they start ends with them.
if [[ ! ${YONDER_TEST_PEER_NETNS-} ]]; then
	exec "$(dirname "${BASH_SOURCE[0]}")/two-hosts" \
		unshare --pid --kill-child --mount-proc env TMPDIR=/run bash "$0"
fi
# shellcheck source=tests/support/trees.sh
source "$(dirname "${BASH_SOURCE[0]}")/trees.sh"

export YONDER_LINK=tcp
far_host=$YONDER_TEST_PEER_HOST
far=(nsenter "--net=$YONDER_TEST_PEER_NETNS")

# The remote yonder lacks our key and our link setting, and leaves its process id in ./receiver.
write_script far-yonder <<-EOF
	echo \$\$ >${work@Q}/receiver
	unset YONDER_LINK
	export XDG_CONFIG_HOME=${work@Q}/far-config TSAN_OPTIONS='${TSAN_OPTIONS-}'
	exec ${YONDER@Q} "\$@"
EOF

no_receiver() {
	[[ ! -e /proc/$(<receiver) ]]
}

# An sshd that believes it is root wants rights that a user namespace lacks. So this one runs as
# the only user that it knows, whose shell turns back into our own user.
configure_sshd() {
	ssh-keygen -q -t ed25519 -N '' -f host_key
	ssh-keygen -q -t ed25519 -N '' -f user_key
	write_script login-shell <<<'exec unshare --map-root-user sh "$@"'
	echo "tester:*:1000:1000::$work/home:$work/login-shell" >passwd
	cat >sshd_config <<-EOF
		ListenAddress $far_host:2222
		HostKey $work/host_key
		AuthorizedKeysFile $work/user_key.pub
		AuthenticationMethods publickey
		StrictModes no
		PidFile none
	EOF
}

configure_ssh() {
	echo "far $(<host_key.pub)" >known_hosts
	cat >ssh_config <<-EOF
		HostName $far_host
		Port 2222
		HostKeyAlias far
		UserKnownHostsFile $work/known_hosts
		IdentityFile $work/user_key
		IdentitiesOnly yes
		IdentityAgent none
		KexAlgorithms curve25519-sha256
		BatchMode yes
	EOF
}

# Sets by_ssh, the options with which cp reaches tester@far, whose home is ./home. Only ssh's
# configuration knows the name "far".
start_sshd() {
	local sshd

	sshd=$(command -v sshd) || fail "there is no sshd; run tools/packages test"
	mkdir -p home
	configure_sshd
	configure_ssh
	# shellcheck disable=SC2016 # for the inner shell
	"${far[@]}" unshare --mount sh -c 'mount -n --bind passwd /etc/passwd && exec "$@"' - \
		unshare --map-user=1000 --map-group=1000 "$sshd" -D -f "$work/sshd_config" \
		-E "$work/sshd.log" &
	await "sshd to listen" grep -qs 'Server listening' sshd.log
	# shellcheck disable=SC2034 # for the tests
	by_ssh=(--rsh "ssh -F $work/ssh_config" --remote-yonder "$work/far-yonder")
}

# only_ssh_port drop|reject: after start_sshd, closes every other port of the far host, so that cp
# with by_ssh falls back to the tunnel. A forced link would forbid that, so YONDER_LINK is unset.
# With "drop", each copy first waits 2 s for the data port. A later call replaces the rules.
only_ssh_port() {
	local verdict=$1

	[[ $verdict == drop ]] || verdict='reject with tcp reset'
	unset YONDER_LINK
	"${far[@]}" nft -f - <<-EOF
		table inet only_ssh
		delete table inet only_ssh
		table inet only_ssh {
			chain input {
				type filter hook input priority 0
				tcp dport != 2222 $verdict
			}
		}
	EOF
}
