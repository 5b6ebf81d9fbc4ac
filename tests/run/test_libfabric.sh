#!/bin/bash
# libfabric's verbs provider, with each kind of endpoint.
# shellcheck source=tests/run/pair.sh
source "$(dirname "$0")/pair.sh"

# exchange ENDPOINT SIZE SIZE_AS_SHOWN
exchange() {
	local command=(fi_pingpong -p verbs -c -I 50 -e "$1" -S "$2")

	pair 47592 "${command[@]}" -- "${command[@]}" "$host"
	said both "^$3 +50 +=50 "
}

exchange msg 64 64
exchange msg 1048576 1m
exchange rdm 64 64
exchange rdm 1048576 1m
exchange dgram 1024 1k
