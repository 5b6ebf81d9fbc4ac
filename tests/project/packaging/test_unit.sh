#!/bin/bash
# systemd accepts the unit and rates it well confined, and its command line serves.
# No service manager runs here, so the confinement itself is not in force.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

install_into "$work/prefix"
unit=$work/prefix/lib/systemd/system/yonder@.service
yonder=$work/prefix/bin/yonder

# analyze ARGUMENT...: with the command where systemd looks for it.
analyze() {
	# shellcheck disable=SC2016 # for the inner shell
	unshare --map-root-user --mount sh -c 'mount --bind "$0" /usr/local/bin && exec "$@"' \
		"$work/prefix/bin" systemd-analyze "$@" "${unit/@./@someone.}"
}

quietly analyze verify --man=no
expect_none "complaints about the unit" "$(grep yonder "$work/output" || true)"
quietly analyze security --offline=yes --threshold=25

# setting NAME: its values, for the user "someone" and a /var/lib of the test's own.
setting() {
	sed -n "s,%S,$work/state,g; s,%i,someone,g; s,^$1=,,p" "$unit"
}

for directory in $(setting StateDirectory); do
	mkdir -p "$work/state/$directory"
done
mapfile -t environment < <(setting Environment)
read -ra command < <(setting ExecStart | sed 's/[$]OPTIONS/--listen 127.0.0.1:0/')
equal "$(setting Type) $(setting TimeoutStartSec)" "notify infinity"
equal "$(setting EnvironmentFile)" -/etc/yonder/someone.conf
env -i "PATH=$work/prefix/bin" "${environment[@]}" "${command[@]}" >"$work/log" &
server=$!
await_text "$work/log" listening
read -r _ _ address <"$work/log"
home=$work/state/yonder/someone

"$yonder" create --link shm "yonder://$address/region" 4K
[[ -f $home/regions/region ]] || fail "the region is not where the unit says"
expect "the server's key admits a client, and is not served" '^[^k]*region[^k]*$' \
	"$("$yonder" ls --link tcp --key-file "$home/config/yonder/key" "yonder://$address/")"
kill "$server"
wait "$server" || fail "systemd would take a stop for a failure"
