#!/bin/bash
# What people type: units, short addresses, an option twice, and names with an invisible end.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# warns PATTERN ARGUMENT...: the command succeeds, with one warning.
warns() {
	exits 0 "warning: .*$1" yonder "${@:2}"
	equal "$(grep -c warning "$work/stderr")" 1
}

is_silent() {
	yonder "$@" >/dev/null 2>errors
	equal "$(<errors)" ''
}

units() {
	local row time
	serve_with --quota 0.5GB --timeout 1m
	for row in 1.5M=1572864 2MB=2000000 4096B=4096 1Mi=1048576; do
		yonder create "$url/$row" "${row%=*}"
		equal "$(stat -c %s "dir/$row")" "${row#*=}"
	done
	equal "$(yonder read "$url/2MB=2000000" --offset 1.9MB | wc -c)" 100000
	# Release 0.1 took the first five.
	for time in 1e3 +30 ' 30' 0x1d 30. 30000ms 5m 1h30m 1000000s; do
		is_silent ls "$url" --timeout "$time"
	done
	for time in 0s 0.5ms 1000001s 12d 1m30; do
		misused 'not a number of seconds' ls "$url" --timeout "$time"
	done
	yonder lock --wait 0s "$url/4096B=4096" true
	refused 'locked' lock "$url/4096B=4096" -- "$YONDER" lock --wait 10ms "$url/4096B=4096" true
	is_silent run --print-env --fault stall:1.5s@2,port-down:24h --fault rnr:86400000
	for time in 0s 1.5 25h 86400001; do
		misused 'milliseconds' run --print-env --fault "stall:$time"
	done
}

addresses() {
	local server_name
	touch dir/a
	serve_exactly dir --listen 7480 --listen yonder://127.0.0.2:7481/
	equal "$address" 127.0.0.1:7480
	for server_name in 7480 :7480 localhost:7480 127.0.0.2:7481; do
		matches "$(yonder ls "$server_name")" ' a$'
	done
	is_silent stat "$address"
	yonder snapshot "$address" copy
	[[ -f dir/copy/a ]]
	misused 'not a URL' rm -r --no-preserve-root "$address"
	misused 'not a URL' read "$address"
	refused 'port .* 65535' nc -l 70000
	refused "leave out 'a'" nc "$url/a"
	refused 'not a URL' nc "http://$address"
	refused 'no host' nc yonder://
	refused 'longer than' nc "yonder://$(printf %0300d 0)"
	stop_server
	# As in release 0.1.
	serve_exactly dir --listen 0 2>errors
	matches "$(<errors)" "warning: '0' is the address"
	equal "$address" 0.0.0.0:7477
	stop_server
	serve_exactly dir --listen 2130706433
	equal "$address" 127.0.0.1:7477
}

an_option_twice() {
	printf abcdef >dir/a
	echo '# none' | tee one >two
	serve
	warns "'--length=2' replaces the earlier '--length=4'" read "$url/a" --length 4 --len=2
	equal "$(<"$work/stdout")" ab
	is_silent read "$url/a" --length 2 --length 2 --offset 1
	is_silent ls "$url" --json --json
	is_silent cp -q --exclude x --exclude y one "$url/"
	warns "'--check' replaces the earlier '--check=strict'" run --print-env --check=strict --check
	warns 'send-queue=9.*send-queue=8' run --print-env \
		--limit send-queue=8,cq=8 --limit send-queue=9
	is_silent run --print-env --limit send-queue=8 --limit recv-queue=9 --suppressions one \
		--suppressions two
	warns 'earlier .--pcap=a\\x1b' run --pcap $'a\e' --pcap b true
}

invisible_ends() {
	touch file
	serve
	warns "'a.x0d' ends in a carriage return" create "$url/a"$'\r' 1
	warns "'b ' ends in a space" mv "$url/a"$'\r' 'b '
	warns 'a space' snapshot "$url/b " 'c '
	warns 'a carriage return' cp file "$url/d"$'\r'
	warns 'a space' cp "$url/b " 'e '
	[[ -f 'dir/b ' && -f 'dir/c ' && -f dir/d$'\r' && -f 'e ' ]]
	is_silent mv "$url/b " 'b b'
}

once units an_option_twice invisible_ends
on_both_links addresses
