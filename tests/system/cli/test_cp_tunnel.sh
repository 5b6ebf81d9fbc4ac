#!/bin/bash
# Copies whose data goes through the remote shell, with a real sshd and with shells that misbehave.
# shellcheck source=tests/support/ssh.sh
source "$(dirname "$0")/../../support/ssh.sh"

start_sshd
awkward_tree tree
echo data >file
random_file large 4M
tunnelled='.ok and .link == "tunnel" and .protection == "rsh"'

logins() {
	grep -c 'Accepted publickey' sshd.log
}

echo "an open port is used, unless --tunnel is given"
unset YONDER_LINK
copies --json "${by_ssh[@]}" file tester@far:direct
json '.link == "tcp"' <said
copies --tunnel "${by_ssh[@]}" file tester@far:asked
matches "$(<said)" ' through ssh$'
cmp file home/asked

echo "a port that rejects: there and back, with one login each"
only_ssh_port reject
before=$(logins)
copies -a "${by_ssh[@]}" tree tester@far:pushed
matches "$(<said)" ' through ssh, as the data port could not be reached$'
identical tree home/pushed
copies -a --json "${by_ssh[@]}" tester@far:pushed pulled
json "$tunnelled" <said
identical tree pulled
holes_kept pulled
equal "$(logins)" $((before + 2))
await "the far end to end" no_receiver

echo "a link or a host that was chosen is not replaced"
for option in --link=tcp "--data-host=$far_host"; do
	exits 1 'data connection.*--tunnel' "$YONDER" cp "$option" "${by_ssh[@]}" file tester@far:no
done
[[ ! -e home/no ]] || fail "it was copied"

echo "a port that takes the connection, and resets it at the first data"
"${far[@]}" nft -f - <<-EOF
	flush chain inet only_ssh input
	add rule inet only_ssh input tcp dport != 2222 tcp flags psh reject with tcp reset
EOF
copies --json "${by_ssh[@]}" file tester@far:reset
json "$tunnelled" <said
cmp file home/reset

echo "a port that drops is given up long before the time-out"
only_ssh_port drop
timeout 60 "$YONDER" cp --timeout 600 --json "${by_ssh[@]}" large tester@far:dropped >push.json &
timeout 60 "$YONDER" cp --timeout 600 --json "${by_ssh[@]}" "tester@far:$work/large" dropped |
	json "$tunnelled"
wait $!
json "$tunnelled" <push.json
cmp large home/dropped
cmp large dropped

# The remote shell leaves its process id in ./shell, and the far end's output passes through $FILTER.
write_script rsh <<-'EOF'
	echo $$ >shell
	echo 'a login script speaks'
	[[ ${FILTER-} ]] || exec sh -c "exec $2"
	exec sh -c "exec $2" > >(exec bash -c "$FILTER")
EOF
by_rsh=(--tunnel --rsh "$work/rsh" --remote-yonder "$work/far-yonder")

echo "checks, dry runs and resumed copies"
copies -aT --check "${by_rsh[@]}" tree far:pulled
rm pulled/sizes/4097
exits 1 '^$' "$YONDER" cp -aT --check "${by_rsh[@]}" far:tree pulled
matches "$(<stdout)" 4097
copies -aTn "${by_rsh[@]}" tree far:never
[[ ! -e never ]] || fail "a dry run copied"
copies -aT --resume --json "${by_rsh[@]}" far:tree pulled
json "$tunnelled and .sent == 4097" <said
identical tree pulled

echo "the far end's failure arrives"
exits 1 'far reports: .*absent' "$YONDER" cp "${by_rsh[@]}" file large far:absent/directory

echo "bytes that are changed or added are noticed"
head -c 100000 /dev/zero | tr '\0' '~' >tildes
exits 1 'did not begin version 1' \
	"$YONDER" cp --tunnel --rsh "sh -c 'echo yonder cp, tunnel version 1
		echo yonder tunnel 2; exec cat 3>&1 >/dev/null'" far:tildes changed
FILTER="exec stdbuf -o0 tr '~' '!'" \
	exits 1 corrupted "$YONDER" cp "${by_rsh[@]}" far:tildes changed
[[ ! -e changed ]] || fail "corrupted data got a name"
exits 1 'may not have -n' "$YONDER" cp --tunnel --rsh "ssh -nF ssh_config" \
	--remote-yonder "$work/far-yonder" file tester@far:no

has_partial_file() {
	[[ $(ls -A "$1") ]]
}

echo "an ssh that dies is noticed, and the far end exits"
write_script noted-ssh <<<'echo $$ >shell; exec ssh -F ssh_config "$@"'
slow=(--tunnel --bwlimit 256K --remote-yonder "$work/far-yonder" --rsh ./noted-ssh)
mkdir cut
for operands in "large tester@far:$work/cut" "tester@far:$work/large cut"; do
	read -r from to <<<"$operands"
	exits 1 'tunnel to tester@far broke' "$YONDER" cp --timeout 600 "${slow[@]}" "$from" "$to" &
	await "the copy to begin" has_partial_file cut
	kill -KILL "$(<shell)"
	wait $!
	await "the far end to end" no_receiver
	[[ ! -e cut/large ]] || fail "a partial file got its name"
	find cut -mindepth 1 -delete
done

echo "a silent far end is noticed"
exits 1 'timed out' "$YONDER" cp --timeout 0.1 --tunnel \
	--rsh "sh -c 'echo yonder cp, tunnel version 1; exec cat 3>&1 >/dev/null'" file far:

echo "a terminal carries no tunnel"
# shellcheck disable=SC2016 # for the script
write_script terminal <<<'exec script -qec "$2" /dev/null'
exits 1 'no terminal' "$YONDER" cp --tunnel --remote-yonder "$YONDER" --rsh ./terminal file far:no

echo "wrong usage"
exits 2 'does not go with' "$YONDER" cp --tunnel --ports 7000 file far:
exits 2 'is for' "$YONDER" cp --tunnel file yonder://localhost/
