#!/bin/bash
# yonder cp between the two versions: through a server, and with a remote end that a shell starts.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

make_tree() {
	mkdir -p tree/{sub/deeper,empty}
	random_file tree/large $((3 * MiB + 5))
	random_file tree/sub/$'odd \xff\n' 4097
	head -c 100K /dev/urandom | split --bytes 3000 - tree/sub/deeper/
	: >tree/nothing
	truncate --size 2M tree/sparse
	echo end >>tree/sparse
	ln tree/large tree/sub/hard
	ln -s ../large tree/sub/relative
	ln -s absent tree/dangling
	chmod 640 tree/large
	chmod 700 tree/empty
	touch --date @1234567890.123456789 tree/nothing tree/sub
}

# same_tree COPY
same_tree() {
	rsync -anic --hard-links --delete --modify-window=-1 tree/ "$1/" >differences
	equal "$(<differences)" ''
}

# copy_tree SOURCE TARGET LOCAL_TARGET OPTION...: copies, checks, and repairs a changed copy.
copy_tree() {
	local copy=(yonder cp -aT --json "${@:4}" "$1" "$2") status=0

	"${copy[@]}" | json '.ok and .files == 42 and .link == env.YONDER_LINK'
	same_tree "$3"
	"${copy[@]}" --check | json '.ok and .differences == 0'
	"${copy[@]}" --resume | json '.ok and .sent == 0'

	random_file "$3/sub/deeper/aa" 3000
	rm "$3/dangling"
	"${copy[@]}" --check >report 2>/dev/null || status=$?
	equal $status 1
	json '[.notes[].name | sub(".*/"; "")] | sort == ["aa", "dangling"]' <report
	"${copy[@]}" --resume | json '.ok and .sent == 3000'
	same_tree "$3"
}

single_file() {
	random_file file 1000001
	echo earlier | tee dir/file >back
	start_server
	yonder cp -q file "$url/"
	cmp file dir/file
	yonder cp -q "$url/file" back
	cmp file back
}

tree_through_a_server() {
	make_tree
	start_server
	copy_tree tree "$url/up" dir/up
	copy_tree "$url/up" down down
	yonder cp -rq --exclude sub "$url/up" part
	[[ -e part/large && ! -e part/sub ]] || fail "--exclude did not reach the server"
}

tree_through_a_shell() {
	# shellcheck disable=SC2016 # for the inner shell
	local far=(--rsh 'sh -c '\''eval "$2"'\'' -' --data-host 127.0.0.1
		--remote-yonder "${commands[$server_version]}")

	make_tree
	copy_tree tree "far:$PWD/up" up "${far[@]}"
	copy_tree "far:$PWD/up" down down "${far[@]}"
}

resume_upwards() {
	leave_partial_copy
	start_server
	resume_copy large "$url/"
}

resume_downwards() {
	leave_partial_copy
	mkdir source
	cp large source
	as "$server_version" serve_exactly source --listen 127.0.0.1:0
	resume_copy "$url/large" dir/
}

# Whichever end cannot skip single blocks, the file comes out right.
resume_changed_file() {
	random_file large $((3 * MiB))
	cp large dir/large
	start_server
	printf changed | dd of=large bs=1M seek=1 conv=notrunc status=none
	yonder cp -q --resume large "$url/"
	cmp large dir/large
	echo longer >>dir/large
	yonder cp -q --resume "$url/large" large
	cmp large dir/large
}

errors() {
	random_file file 2M
	echo text >small
	mkdir dir/sub
	start_server_with --quota 1M
	refused 'absent' cp -q "$url/absent" .
	refused 'directory' cp -q "$url/sub" .
	refused 'quota' cp -q file "$url/"
	refused 'absent' cp -q absent small "$url/"
	cmp small dir/small
	stop_server
	start_server_with --read-only
	refused 'read-only' cp -q small "$url/other"
	equal "$(ls dir)" $'small\nsub'
}

# The release cannot tunnel, and a newer near end names the version that can.
old_remote_end_has_no_tunnel() {
	# shellcheck disable=SC2016 # for the inner shell
	local shell='sh -c '\''eval "$2"'\'' -' far=(--remote-yonder "${commands[old]}" file far:copy)

	echo data >file
	unset YONDER_LINK
	exits 1 'needs yonder 0.2' yonder cp --tunnel --rsh "$shell" "${far[@]}"
	SSH_CONNECTION='' exits 1 'data connection.*needs yonder 0.2' \
		yonder cp --rsh "unshare --map-root-user --net $shell" "${far[@]/#far:/127.0.0.1:}"
	export YONDER_LINK=$link
}

between new old old_remote_end_has_no_tunnel
in_both_roles single_file tree_through_a_server tree_through_a_shell resume_upwards \
	resume_downwards resume_changed_file errors
