#!/bin/bash
# A server's figures, its addresses, and what it tells a service manager.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# metrics URL: leaves them in ./metrics.
metrics() {
	yonder stat --prometheus "$1" >metrics
	quietly promtool check metrics <./metrics
}

uses() {
	yonder stat --json "$url/" | jq --exit-status ".bytes.used == $1" >/dev/null
}

counts_space_and_bytes() {
	serve
	random_file data 300001
	yonder create "$url/a" 1M
	yonder write "$url/a" <data
	head -c 5000 data | yonder write --atomic "$url/a"
	yonder read "$url/a" --length 700003 >/dev/null
	quietly yonder cp data "$url/b"
	quietly yonder cp "$url/b" back
	ln dir/b dir/link
	await "the space used" uses $((MiB + 300001))
	yonder stat --json "$url/" | json '.bytes | .read == 1000004 and .written == 605002 and .available > 0'
	matches "$(yonder stat "$url/")" '^written: +605002$'
	metrics "$url/"
	matches "$(<metrics)" '^yonder_read_bytes_total 1000004$'
	matches "$(<metrics)" '^# TYPE yonder_commits_total counter$'
	matches "$(<metrics)" "^yonder_used_bytes $((MiB + 300001))$"
	! grep quota metrics || fail "there is no quota"
	yonder rm "$url/a"
	await "the space freed" uses 300001
}

escapes_labels() {
	local name=$'a"\\\n\xffé'

	serve
	yonder create "$url/$name" 7
	metrics "$url/$name"
	equal "$(tail -1 metrics)" 'yonder_region_size_bytes{region="a\"\\\\\\x0a\\xffé"} 7'
	misused exclude stat --json --prometheus "$url/"
}

listens_at_each_address() {
	local each

	"$YONDER" serve dir --listen 127.0.0.1:7001 --listen 127.0.0.2:7002 >out &
	server=$!
	await_text out 7002
	equal "$(<out)" $'listening on 127.0.0.1:7001\nlistening on 127.0.0.2:7002'
	for each in 127.0.0.1:7001 127.0.0.2:7002; do
		quietly yonder cp out "yonder://$each/${each#*:}"
		yonder read "yonder://$each/7001" | cmp - out
	done
	yonder keygen wrong
	refused key ls --link tcp --key-file wrong yonder://127.0.0.2:7002/
	yonder ls --link shm --key-file wrong yonder://127.0.0.2:7002/ >/dev/null
	mkdir second
	refused 'in use' serve second --listen 127.0.0.1:7003 --listen 127.0.0.2:7002
	[[ ! -e second/.yonder ]] || fail "a server that did not start changed its directory"
}

reloads_keys_at_each_address() {
	yonder keygen old
	yonder keygen new
	echo 'old rw old' >keys
	serve_with --keys keys --listen 127.0.0.1:7002 2>log
	yonder ls --key-file old yonder://127.0.0.1:7002/
	echo 'new rw new' >keys
	kill -HUP "$server"
	await_text log reloaded
	yonder ls --key-file new yonder://127.0.0.1:7002/
	refused key ls --key-file old yonder://127.0.0.1:7002/
}

# notifies SOCKET
notifies() {
	/usr/bin/python3 - "$1" "$YONDER" <<-'PYTHON'
		import os, signal, socket, subprocess, sys
		name, yonder = sys.argv[1:]
		manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
		manager.bind("\0" + name[1:] if name[0] == "@" else name)
		manager.settimeout(60)
		server = subprocess.Popen([yonder, "serve", "dir"], env={**os.environ, "NOTIFY_SOCKET": name})
		try:
		    assert manager.recv(99) == b"READY=1"
		    subprocess.run([yonder, "create", "yonder://127.0.0.1/a", "1"], check=True)
		    server.send_signal(signal.SIGHUP)
		    assert [manager.recv(99), manager.recv(99)] == [b"RELOADING=1", b"READY=1"]
		    subprocess.run([yonder, "rm", "yonder://127.0.0.1/a"], check=True)
		    server.terminate()
		    assert manager.recv(99) == b"STOPPING=1" and server.wait(60) == 0
		finally:
		    server.kill()
	PYTHON
}

tells_a_service_manager() {
	local status=0

	notifies "$PWD/socket"
	notifies @manager
	unset NOTIFY_SOCKET
	start env --default-signal=HUP "$YONDER" serve dir
	kill -HUP "$server"
	wait "$server" 2>/dev/null || status=$?
	equal $status 129
	server=
}

# block_device_vm.sh has what needs a real device.
refuses_what_is_no_block_device() {
	touch file dir/taken
	refused 'not a block device' serve dir --device a=file
	refused 'not a block device' serve dir --device a=/dev/null
	refused 'no such file' serve dir --device a=missing
	refused 'would hide' serve dir --device taken=file
	refused 'not a directory' serve dir --device taken/a=file
	refused 'reserved' serve dir --device .yonder/a=file
	misused NAME=PATH serve dir --device file
}

on_both_links counts_space_and_bytes reloads_keys_at_each_address
once listens_at_each_address escapes_labels tells_a_service_manager refuses_what_is_no_block_device
