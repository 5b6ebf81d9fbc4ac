#!/bin/bash
# A binary that was built against the release runs on the new library, with a peer on either one.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

listen() {
	address=127.0.0.1:0 program "$1-listen" >&9
}

# both_ends core|channel|private|store
both_ends() {
	start_listener as "$server_version" listen "$1"
	program "$1-connect"
	wait "$listener"
}

bare_connection() {
	both_ends core
}

channel() {
	both_ends channel
}

private_memory() {
	both_ends private
}

server_in_the_program() {
	both_ends store
}

regions_and_locks() {
	start_server
	program regions
	program locks
}

# A commit over 4 MiB takes another way through the server.
commits() {
	local size

	start_server
	for size in $((3 * MiB + 1)) 300001 1; do
		random_file a $size
		random_file b $((size + 7))
		program commit
		cmp -n $size a dir/a
		cmp -n $((size + 7)) b dir/b
	done
}

heap_of_both_libraries() {
	local version count=0

	start_server
	for version in old new old new; do
		count=$((count + 1))
		equal "$(as $version program heap)" $count
	done
}

serve_on_adapter() {
	exec "$YONDER" run --link "$link" -- "$YONDER" serve dir --listen 192.0.2.1:0 >&9
}

# Only on an adapter do a file's reads and writes travel as requests. Under `yonder run`, the
# library takes the preloaded device for one.
staged_regions() {
	local -x YONDER_LINK=hardware LD_LIBRARY_PATH=$library

	start_listener as "$server_version" serve_on_adapter
	server=$listener
	yonder run --link "$link" -- "$work/program" regions "$address"
	yonder run --link "$link" -- "$YONDER" stat --json "yonder://$address/sub/used" | json .staged
}

withdrawn_lock() {
	start_server
	cc -I "$top/include" "$top/tests/interop/compat/withdraw.c" -L "$library" -lyonder -o withdraw
	LD_LIBRARY_PATH=$library timeout 60 ./withdraw "$address"
}

tests=(bare_connection channel private_memory server_in_the_program regions_and_locks staged_regions
	commits)
# An adapter has no loopback address. This one exists only in the test's namespace.
ip link add adapter up type veth peer name other
ip link set other up
ip address add 192.0.2.1/24 dev adapter
build_program
in_both_roles "${tests[@]}" heap_of_both_libraries
between new new "${tests[@]}"
between new old withdrawn_lock

echo "the program's source still compiles"
cc -fsyntax-only -Werror=implicit-function-declaration -Werror=incompatible-pointer-types \
	-Wno-deprecated-declarations -I "$top/include" "$top"/tests/interop/compat/program/*.c
