#!/bin/bash
# Jobs run on hosts that have IPv6, IPv4 or both. Rank 0 is on one host. Rank 1 and the I/O rank are
# on another, so that it also serves its loopback.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

# on HOST COMMAND...
on() {
	nsenter --net="/run/$1" "${@:2}"
}

# configure HOST ADDRESS...: without an IPv4 address, loopback has only ::1. Without an IPv6 address,
# IPv6 is disabled. An address that ends in ? stays tentative.
configure() {
	local address

	on "$1" bash -c 'echo 1000 >/proc/sys/net/ipv6/conf/wire/dad_transmits'
	[[ $* == *:* ]] || on "$1" bash -c 'echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6'
	{
		printf '%s\n' 'link set lo up' 'link set wire up'
		[[ $* == *.* ]] || echo 'address delete 127.0.0.1/8 dev lo'
		for address in "${@:2}"; do
			case $address in
			*.*) echo "address add $address/24 dev wire" ;;
			*\?) echo "address add ${address%?}/64 dev wire" ;;
			*) echo "address add $address/64 dev wire nodad" ;;
			esac
		done
	} | on "$1" ip -batch -
}

# hosts COMPUTE_ADDRESSES IO_ADDRESSES: two new hosts, "compute" and "io".
# shellcheck disable=SC2086 # lists of addresses
hosts() {
	echo "-- $1 to $2"
	unshare --net=/run/compute true
	unshare --net=/run/io true
	on compute ip link add wire index 21 type veth peer name wire index 22 netns /run/io
	configure compute $1
	configure io $2
}

# job INTERFACE [HOST_OF_RANK_0]
job() {
	rm -f ranks.nc
	YONDER_FORWARD_INTERFACE=$1 "${mpirun[@]}" -n 3 "$programs/network" ranks.nc \
		"/run/${2:-compute}" /run/io /run/io
}

works() {
	prints '' job "$@"
	matches "$(ncdump ranks.nc)" 'ranks = 0, 1 ;'
}

# refused PATTERN INTERFACE: every rank gets the error.
refused() {
	local errors

	errors=$(job "$2")
	[[ $(grep -Ec "$1" <<<"$errors") == 3 ]] || fail "not 3 times '$1':" "$errors"
}

touch /run/compute /run/io

# The kernel lists the newest address first.
hosts 2001:db8::1 '2001:db8::2 2001:db8::3?'
works '' io
YONDER_LINK=shm works '' io
works ''
works wire

hosts fe80::1 fe80::2
works wire
refused '^EHOSTUNREACH: I/O rank 2 has no usable IP address' ''

hosts fd00::1 '198.51.100.2 fd00::2'
works wire

# The two hosts have no route between their IPv4 addresses.
hosts '203.0.113.1 fd00::1' '198.51.100.2 fd00::2'
works ''

hosts 198.51.100.1 '198.51.100.2 fd00::2'
works ''

hosts '198.51.100.1 fd00::1' 198.51.100.2
works ''

hosts fd00::1 'fd00::2?'
refused '^ENODEV: no interface wire is up with a usable IP address' wire
