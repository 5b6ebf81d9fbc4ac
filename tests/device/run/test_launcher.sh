#!/bin/bash
# `yonder run` itself: what passes through it, its options, its hints, and how it finds its library.
# shellcheck source=tests/support/run.sh
source "$(dirname "$0")/../../support/run.sh"

device=/sys/class/infiniband/yonder0

launch() {
	as_user "$YONDER" run "$@"
}

serve_pings() {
	start_server rping -s -V -C 2 -p 7000
	await_port "${1:-7000}"
}

ping_server() {
	client rping -c -V -C 2 -p 7000 -a "$host"
	finish_server
}

arguments_and_status() {
	equal "$(launch printf '[%s]' --link '' 'a b' -- -h)" '[--link][][a b][--][-h]'
	equal "$(echo input | run cat)" input
	exits 42 '^$' run sh -c 'exit 42'
	install -d -m 0 closed
	PATH=$work/closed:$PATH exits 127 "cannot run 'absent': No such file" run absent
	exits 126 "cannot run '/etc/passwd': Permission denied" run /etc/passwd
	run test ! -e /proc/self/fd/0 <&-
}

signals() {
	local show=(grep -E '^Sig(Blk|Ign)' /proc/self/status)
	equal "$(run "${show[@]}")" "$(as_user "${show[@]}")"
	equal "$(trap '' XFSZ && run "${show[@]}")" "$(trap '' XFSZ && as_user "${show[@]}")"
	exits $((128 + $(kill -l USR1))) '' run sh -c 'kill -USR1 $$'
	start_server sh -c 'trap "exit 7" TERM; echo ready; while :; do sleep 0.05; done'
	await_output ready
	kill -TERM "$server"
	exits 7 '' wait "$server"
}

wrong_usage() {
	local option value pattern
	while IFS='|' read -r option value pattern; do
		exits 2 "^yonder run: $option: .*$pattern" launch "$option" "$value" touch ran
	done <<-'ROWS'
		--link|hardware|not one of shm, tcp, auto
		--address|localhost|not the IPv4 or IPv6 address
		--address|0.0.0.0|of one host
		--address|192.0.2.2|not an address of this host
		--ports|5000|not a range
		--ports|0-9|not a range
		--ports|9-8|not a range
		--ports|1-65536|not a range
		--ports|1--2|not a range
		--ports|1-4032|the limit is 4031
		--network||the name is empty
		--port-offset|-1|from 0 to 65535
		--port-offset|65536|from 0 to 65535
		--port-offset|1x|from 0 to 65535
	ROWS
	exits 2 'expected COMMAND' launch --
	exits 2 'takes no COMMAND' launch --print-env touch ran
	YONDER_RUN_CRC=maybe exits 2 'YONDER_RUN_CRC: .* neither 0 nor 1' launch touch ran
	[[ ! -e ran ]] || fail "the command ran"
	exits 1 'YONDER_RUN_LINK: .* not one of' run env YONDER_RUN_LINK=ib ibv_devices
}

hints() {
	exits 255 "^yonder run: $peer:7000 is on another host.* --link auto" \
		launch rping -c -a "$peer" -p 7000
	equal "$(grep -c '^yonder run' stderr)" 1
	echo 'int main(void) { return 3; }' | cc -static -x c - -o /run/bin/static
	exits 3 '^yonder run: static is statically linked' run static
	exits 3 'statically linked' run ../bin/static
	exits 0 '^$' run true
	exits 0 'does not separate jobs on TCP' launch --link auto --network a true
}

shm_alone_by_default() {
	in_background=1 launch rping -s -V -C 2 -p 7000 >server.log 2>&1 &
	server=$!
	await_port 7000
	equal "$(ss -Hltn)" ''
	link=auto ping_server
}

auto_reaches_another_host() {
	link=auto serve_pings
	link=auto on_peer ping_server
}

networks() {
	local link=shm run_options=(--network one) first
	serve_pings
	first=$server
	run_options=()
	exits 255 REJECTED run rping -c -a "$host" -p 7000
	run_options=(--network two)
	start_server rping -s -V -C 2 -p 7000
	await_server grep -q '@yonder/.*/two/.*:7000$' /proc/net/unix
	ping_server
	run_options=(--network one) server=$first
	ping_server
}

# The sockets' names are spelt out, because peers of other releases look for them.
long_network_names() {
	local link=shm run_options name socket
	while read -r name socket; do
		run_options=(--network "$name")
		serve_pings
		matches "$(</proc/net/unix)" "@yonder/[0-9]+/$socket/.*:7000$"
		run_options=(--network "${name}2")
		exits 255 REJECTED run rping -c -a "$host" -p 7000
		run_options=(--network "$name")
		ping_server
	done <<-'ROWS'
		abcdefghijklmnopqrstuvwx abcdefghijklmnopqrstuvwx
		rdma-tests-ubuntu-latest-roce-asan rdma-te#a44ea2213a5ce171
	ROWS
}

port_offset() {
	local run_options=(--port-offset 100)
	serve_pings 7100
	! listening 7000 || fail "the port without its offset is taken"
	ping_server
}

address_and_ports() {
	local address=192.0.2.77
	local run_options=(--address "$address" --ports 50000-50001)
	ip address add "$address/24" dev cable
	matches "$(run ibv_devinfo -v)" "GID\[ *0\]:\s*::ffff:$address, RoCE v2"
	start_server ibv_rc_pingpong -g 0 -n 5 -p 7001
	await_port 7001
	listening 50000 || listening 50001 || fail "no port of the range is in use"
	[[ $link == shm ]] || matches "$(ss -Hltn)" "$address:5000[01] "
	client ibv_rc_pingpong -g 0 -n 5 -p 7001 "$host"
	finish_server
	ip address delete "$address/24" dev cable
}

# asks_for_crc OPTION...: prints the C bit of the MPA request.
asks_for_crc() {
	start_server /usr/bin/python3 -c 'import socket
caller, _ = socket.create_server(("", 7002)).accept()
print(caller.recv(20, socket.MSG_WAITALL)[16] >> 6 & 1)'
	await_port 7002
	exits 255 '' launch --link tcp "$@" rping -c -a "$host" -p 7002
	finish_server
	cat server.log
}

crc() {
	equal "$(asks_for_crc)" 0
	equal "$(asks_for_crc --crc)" 1
}

sysfs() {
	run test ! -e "$device"
	run test -c /dev/infiniband/uverbs-yonder0
	local run_options=(--sysfs)
	equal "$(run ls /sys/class/infiniband /dev/infiniband | xargs)" \
		'/dev/infiniband: uverbs-yonder0 /sys/class/infiniband: yonder0'
	exits 0 '^$' run ls -lR /sys/class/infiniband/
	equal "$(run bash -c 'cat /sys/class/infiniband/*/ports/*/state')" '4: ACTIVE'
	equal "$(run sh -c "cd $device && cat ports/1/gids/0")" \
		0000:0000:0000:0000:0000:ffff:c000:0201
	equal "$(run find /sys/class/infiniband_verbs -name ibdev -exec cat {} +)" yonder0
	matches "$(run ibv_devinfo)" "node_guid:\s*$(run cat "$device/node_guid")"
	equal "$(run /usr/bin/python3 -c "import os, subprocess
assert os.path.exists('$device/device/net/') and os.listdir('$device/ports') == ['1']
assert open('$device/ports/1/link_layer').read() == 'Ethernet\n'
subprocess.run(['ls', '$device/device/net/'])")" cable
	run_options+=(--address 127.0.0.1)
	equal "$(run ls "$device/device/net")" lo
}

other_files_are_untouched() {
	local run_options=(--sysfs)
	equal "$(run sh -c 'umask 027 && : >made && stat -c %a made')" 640
	exits 2 'No such file' run ls /sys/class/infiniband_other
	run /usr/bin/python3 -c 'import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
assert libc.access(None, 0) == -1 and ctypes.get_errno() == errno.EFAULT'
}

sysfs_from_many_at_once() {
	local jobs=() job
	install -d -m 1777 fresh
	for job in {1..8}; do
		TMPDIR=$work/fresh launch --sysfs grep -q ACTIVE "$device/ports/1/state" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job"
	done
}

unsafe_temporary_directory() {
	install -d -m 1777 open "open/yonder-run-$(as_user id -u)"
	TMPDIR=$work/open exits 1 'not a directory of yours alone' launch --sysfs true
	TMPDIR=$work/absent exits 1 'cannot make .* set TMPDIR' launch --sysfs true
}

print_env() {
	local name="it's \$(a) \`b\`" exports
	exports=$(launch --print-env --sysfs --network "$name")
	equal "$(as_user sh -c "$exports; printenv YONDER_RUN_NETWORK")" "$name"
	matches "$(as_user sh -c "$exports; ls $device && ibv_devices")" yonder0
	equal "$(as_user sh -c "$exports; yonder run --print-env")" "$exports"
	matches "$(LD_PRELOAD=libm.so.6 run printenv LD_PRELOAD)" '/libibverbs.so.1:libm.so.6$'
}

sanitized_program() {
	cc -fsanitize=address -x c - -libverbs -o /run/bin/sanitized <<-'C'
		#include <infiniband/verbs.h>
		int main(void)
		{
			int count = 0;

			ibv_free_device_list(ibv_get_device_list(&count));
			return count != 1;
		}
	C
	ASAN_OPTIONS=detect_leaks=0 run sanitized
	run env ASAN_OPTIONS=detect_leaks=0 sanitized
}

installed() {
	local prefix=$work/prefix name
	cmake --install "$YONDER_BUILD" --prefix "$prefix" --component yonder >/dev/null
	# shellcheck disable=SC2016 # the loader would expand it
	for name in plain 'a space' a:colon 'a;semicolon' '$LIB'; do
		mv "$prefix" "$work/$name"
		prefix=$work/$name
		ln -sf "$prefix/bin/yonder" linked
		exits 0 '^$' as_user ./linked run ibv_devices
		matches "$(<stdout)" yonder0
	done
	TMPDIR=$work/absent exits 1 'LD_PRELOAD cannot hold' as_user ./linked run true
	find "$prefix" -name libsystem-rdmacm.so -delete
	exits 1 "install rdma-core" as_user ./linked run true
	find "$prefix" -name libibverbs.so.1 -delete
	exits 1 'cannot find libibverbs.so.1 in' as_user ./linked run true
}

tests=(port_offset address_and_ports)
if [[ $link == tcp ]]; then
	tests+=(auto_reaches_another_host crc)
else
	tests+=(arguments_and_status signals wrong_usage hints shm_alone_by_default networks sysfs
		other_files_are_untouched sysfs_from_many_at_once unsafe_temporary_directory print_env
		long_network_names sanitized_program installed)
fi
for test in "${tests[@]}"; do
	echo "$test"
	"$test"
done
