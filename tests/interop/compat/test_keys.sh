#!/bin/bash
# Released clients of a server that has a keys file.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

test_rights() {
	as new yonder keygen alice
	as new yonder keygen reader
	printf '%s\n' 'alice rw alice alice' 'reader ro reader' >keys
	echo secret | tee dir/a dir/bob >/dev/null
	start_server_with --keys keys
	yonder create --key-file alice "$url/alice/a" 6
	echo hello | yonder write --atomic --key-file alice "$url/alice/a"
	yonder lock --key-file alice "$url/alice/a" -- true
	yonder lock --shared --key-file reader "$url/alice/a" -- true
	prints hello yonder read --key-file reader "$url/alice/a"
	yonder ls --key-file alice "$url" >listing
	equal "$(awk '{ print $NF }' listing)" alice/a
	yonder cp --key-file alice "$url/alice/a" got
	yonder cp --key-file alice got "$url/alice/b"
	prints hello cat dir/alice/b
	yonder rm --key-file alice "$url/alice/b"
	refused 'reaches only' read --key-file alice "$url/bob"
	refused 'reaches only' cp --key-file alice got "$url/bob"
	refused read-only rm --key-file reader "$url/bob"
	refused 'wrong key' ls "$url"
}

# The first release proves no key on shm. Unless that link is forced, it goes on to TCP.
test_forced_shm() {
	as new yonder keygen key
	echo 'all rw key' >keys
	start_server_with --keys keys
	refused 'asked for a key on shm' ls --link shm --key-file key "$url"
}

if [[ $link == shm ]]; then
	between old new test_forced_shm
	export YONDER_LINK=auto
fi
between old new test_rights
