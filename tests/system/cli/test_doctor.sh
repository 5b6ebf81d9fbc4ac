#!/bin/bash
# yonder doctor on a host without an adapter: each problem is provoked, named and given a hint.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"
# shellcheck source=tests/system/cli/doctor.sh
source "$top/tests/system/cli/doctor.sh"

key=$XDG_CONFIG_HOME/yonder/key

# Whatever this machine has is hidden.
mount -t tmpfs none /sys
mount -t tmpfs none /run
[[ ! -d /dev/infiniband ]] || mount -t tmpfs none /dev/infiniband

a_plain_host() {
	diagnose 0
	found '^ok +adapter +none.*no RDMA support' '^ok +memlock' "^ok +key file +none yet; $key"
	[[ ! -e $XDG_CONFIG_HOME ]] || fail "a key was made"
	diagnose 1 --link hardware
	found '^FAIL +adapter .*forced'
	YONDER_LINK=ib refused 'YONDER_LINK' doctor
	misused 'empty' doctor ''
	misused 'not a URL' doctor http://localhost/
}

process_vm() {
	# LeakSanitizer needs ptrace, which is denied too.
	ASAN_OPTIONS=detect_leaks=0 diagnose_under 0 "$YONDER_BUILD/tests/run/deny" "$YONDER" doctor
	found '^warn +process_vm +refused by a seccomp filter' 'shm still works'
	diagnose_under 0 env --ignore-signal=CHLD "$YONDER" doctor
	found '^ok +process_vm|Yama'
}

# The kernel's files as they are at each step short of a working adapter.
adapters_out_of_use() {
	local card=/sys/bus/pci/devices/0000:3b:00.0 verbs=/sys/class/infiniband_verbs/uverbs977
	mkdir -p /sys/class/infiniband
	diagnose 0
	found '^ok +adapter +none.*kernel has found none'
	mkdir -p $card
	echo 0x020700 >$card/class
	diagnose 0
	found '^warn +adapter .*0000:3b:00.0 has no RDMA driver'
	mkdir /sys/class/infiniband/made_up0
	diagnose 0
	found 'does not offer made_up0' 'modprobe ib_uverbs'
	mkdir -p $verbs
	echo made_up0 >$verbs/ibdev
	diagnose 0
	found 'made_up0 needs /dev/infiniband/uverbs977, which is missing'
	rm -r /sys/class /sys/bus
}

key_files() {
	mkdir -p "${key%/*}"
	install -m 644 /dev/null "$key"
	diagnose 1
	found '^FAIL +key file .*empty'
	diagnose 0 --link shm
	echo a-secret-that-nobody-may-see >"$key"
	diagnose 0
	found '^warn +key file .*mode 644' 'chmod'
	[[ $report != *nobody-may* ]] || fail "the key was printed"
	equal "$(stat -c %a "$key")" 644
	chmod 600 "$key"
	echo abc >"$key"
	diagnose 0
	found '^ok +key file .*mode 600' '^warn +key file .*guessed'
	ln -sf nothing "$key"
	diagnose 1
	found 'link to nothing'
	rm "$key"
	diagnose 1 --key-file $'missing\e[2J'
	found '^FAIL +key file .*missing.*No such file'
	diagnose 1 --key-file dir
	found 'Is a directory'
	mount -t tmpfs -o ro none dir
	XDG_CONFIG_HOME=$PWD/dir/config diagnose 1
	found 'cannot be made in .*/dir: Read-only'
}

an_empty_read_only_server() {
	serve_with --read-only 2>log
	diagnose 0 "$address"
	found "^ok +reach +$address, on $YONDER_LINK" '^ok +protocol' '^ok +key  ' \
		"^ok +link +$YONDER_LINK, as YONDER_LINK" '^ok +store +read-only' \
		'^ok +latency +[0-9.]+ us' '^ok +bandwidth +[0-9.]+ MB/s'
	yonder stat "$url" --json | json '.counters | .connections == 2 and .lost + .refusals == 0'
	equal "$(ls -A dir)$(<log)" ''
}

a_stopped_server() {
	serve
	kill -STOP "$server"
	diagnose 1 "$address" --timeout 0.3
	found '^FAIL +(protocol|reach) .*in time'
	kill -CONT "$server"
}

regions() {
	echo data >dir/a
	serve
	XDG_CONFIG_HOME=$PWD/none diagnose 0 "yonder://localhost:${address#*:}/a"
	found '^ok +link +shm, the fastest' 'region +a has 5 bytes'
	diagnose 1 "$url/"$'b\e[2J'
	found '^FAIL +region'
	[[ ! -e none ]] || fail "a key was made"
}

keys_and_links() {
	serve_with --link tcp
	diagnose 0 "$address" --key-file <(cat "$key")
	found '^ok +link +tcp$' 'not shm: .*forces tcp' 'not hardware: .*loopback'
	random_file other 32
	diagnose 1 "$address" --key-file other
	found '^FAIL +key +the server does not hold this one'
	XDG_CONFIG_HOME=$PWD/none diagnose 1 "$address"
	found '^FAIL +key +one is needed'
	[[ ! -e none ]] || fail "a key was made"
	diagnose 1 "$address" --link shm
	found '^FAIL +reach .*on shm'
	diagnose 1 "$address" --link hardware
	found '^ok +protocol' '^FAIL +link .*offers no RDMA adapter'
	stop_server
	serve_with --link shm
	diagnose 1 "$address" --link tcp
	found '^FAIL +reach .*takes only shm'
}

a_full_server() {
	serve_with --max-clients 1
	mkfifo held
	"$YONDER" lock "$url/a" -- sh -c 'echo; exec sleep 300' >held &
	read -r -t 30 <held
	diagnose 1 "$address"
	found '^ok +link' '^FAIL +store' 'max-clients'
	kill_process $!
}

# listener COMMAND...: its first line on standard error ends in its port.
listener() {
	local line
	rm -f said
	mkfifo said
	"$@" <&0 >/dev/null 2>said &
	exec 3<said
	read -r -t 30 line <&3
	address=127.0.0.1:${line##*[ :]}
}

other_listeners() {
	listener "$YONDER" nc -l 127.0.0.1:0 </dev/null
	diagnose 1 "$address"
	found '^FAIL +protocol .*no memory server'
	kill_process $!
	diagnose 1 "$address"
	found '^FAIL +reach .*refuses' 'yonder serve'
	listener python3 -c '
import socket, sys
server, callers = socket.create_server(("127.0.0.1", 0)), []
print(server.getsockname()[1], file=sys.stderr, flush=True)
for _ in range(10):
    callers.append(server.accept()[0])
    callers[-1].send(b"HTTP/1.1 400 \x1b[2JBad Request\r\nConnection: close\r\n\r\n")
' </dev/null
	diagnose 1 "$address"
	found '^ok +reach' '^FAIL +protocol .*not answer as Yonder does'
	kill_process $!
}

another_host() {
	touch /run/far
	unshare --net=/run/far true
	ip link add near index 11 type veth peer name far index 12 netns /run/far
	ip -batch - <<<$'address add 192.0.2.1/24 dev near\nlink set near up'
	nsenter --net=/run/far ip -batch - <<<$'address add 192.0.2.2/24 dev far\nlink set far up'
	mkfifo ready
	nsenter --net=/run/far "$YONDER" serve dir --listen 0.0.0.0:7477 >ready &
	server=$!
	read -r -t 30 <ready
	diagnose 0 192.0.2.2
	found 'not shm: .*another host' 'not hardware: no adapter of this host'
	diagnose 1 192.0.2.2:7478
	found 'refuses' 'listen 0.0.0.0:7478'
	diagnose 1 198.51.100.1
	found '^FAIL +reach .*unreachable'
	# Packets for this neighbour are dropped at the other host.
	ip neighbour add 192.0.2.3 lladdr 02:00:00:00:00:03 dev near
	diagnose 1 192.0.2.3 --timeout 0.3
	found '^FAIL +reach .*in time' 'firewalls'
}

# The silent name server is the neighbour of another_host.
names() {
	local target
	diagnose 1 localhost:99999
	found '^FAIL +name .*port'
	echo 'hosts: files dns' >nsswitch.conf
	printf 'nameserver 192.0.2.3\noptions timeout:30\n' >resolv.conf
	mount --bind nsswitch.conf /etc/nsswitch.conf
	diagnose_under 1 unshare --net "$YONDER" doctor nobody.invalid
	found '^FAIL +name +unknown host'
	# If it is a link into /run, it dangles now.
	target=$(realpath -m /etc/resolv.conf)
	[[ $target != /run/* ]] || install -D /dev/null "$target"
	mount --bind resolv.conf /etc/resolv.conf
	diagnose 1 nobody.invalid --timeout 0.3
	found '^FAIL +name +no answer'
}

once a_plain_host process_vm adapters_out_of_use key_files
on_both_links an_empty_read_only_server a_stopped_server
once regions keys_and_links a_full_server other_listeners another_host names
