#!/bin/bash
# cp's --acls, --xattrs, --preserve and --dereference. ACLs name id 0, which a user namespace has.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"
umask 022
keep=(-qaT --acls --xattrs)
# cap_net_raw=p, as setcap stores it.
capability=0x0000000200200000000000000000000000000000

# same_trees SOURCE TARGET
same_trees() {
	expect_none "differences" "$(rsync -aHAXnic "$1/" "$2/")"
}

make_tree() {
	mkdir -p tree/sub/plain
	echo data | tee tree/{plain,shared,read-only,sub/file} >/dev/null
	random_file tree/large 3000000
	ln tree/shared tree/second
	ln -s plain tree/link
	setfacl --set u::rw,u:0:rw,g::-,m::rw,o::- tree/{shared,large}
	setfacl --modify g:0:rx,d:u:0:rwx tree/sub
	setfattr -n user.binary -v 0x00ff000a tree/{large,read-only,sub}
	setfattr -n user.empty tree/{shared,read-only}
	chmod 444 tree/read-only
}

# Sets plain to a program that runs yonder without root's capabilities.
drop_capabilities() {
	plain=$PWD/plain
	write_script plain <<<"exec setpriv --inh-caps=-all --bounding-set=-all ${YONDER@Q} \"\$@\""
}

# Sets by_shell, the options with which cp starts its far end on this host.
use_shell() {
	write_script shell <<<'shift; exec sh -c "$*"'
	by_shell=(--rsh "$PWD/shell" --remote-yonder "$YONDER" --data-host 127.0.0.1)
}

pushes_and_pulls_keep_them() {
	make_tree
	setfacl --default --modify g:0:rwx dir
	drop_capabilities
	YONDER=$plain serve
	yonder cp "${keep[@]}" tree "$url/tree"
	same_trees tree dir/tree
	"$plain" cp "${keep[@]}" "$url/tree" back
	same_trees tree back
	yonder cp "${keep[@]}" --check "$url/tree" back

	setfattr -n user.stale -v 1 dir/tree/{read-only,sub/plain}
	setfacl --modify u:0:r dir/tree/sub/file
	setfacl --remove-default dir/tree/sub
	exits 1 '' yonder cp "${keep[@]}" --check tree "$url/tree"
	equal "$(sort "$work/stdout")" "$(
		sort <<-EOF
			tree/read-only: the extended attributes differ
			tree/sub/plain: the extended attributes differ
			tree/sub/file: the ACLs differ
			tree/sub: the ACLs differ
		EOF
	)"
	yonder cp "${keep[@]}" --resume --json tree "$url/tree" | json '.sent == 0'
	same_trees tree dir/tree

	setfacl --default --modify u::r tree/sub
	refused 'must give the owner rwx' cp "${keep[@]}" tree "$url/tree"
}

random_changes_are_corrected() {
	local names round name modes=(r rw rx -) how=(--resume -q --update)
	make_tree
	serve
	yonder cp "${keep[@]}" tree "$url/tree"
	names=({tree,dir/tree}/{.,plain,shared,large,read-only,sub,sub/file})
	RANDOM=22
	for round in {1..6}; do
		for _ in {1..8}; do
			name=${names[RANDOM % ${#names[@]}]}
			case $((RANDOM % 5)) in
			0) setfacl --remove-all "$name" ;;
			1) setfacl --modify "u:0:${modes[RANDOM % 4]}" "$name" ;;
			2) setfacl --modify "m::${modes[RANDOM % 4]}" "$name" ;;
			*) setfattr -n "user.$((RANDOM % 3))" -v "$RANDOM" "$name" ;;
			esac
		done
		yonder cp "${keep[@]}" "${how[round % 3]}" tree "$url/tree"
		same_trees tree dir/tree
		yonder cp "${keep[@]}" --check tree "$url/tree"
	done
}

each_option_leaves_the_other_kind_alone() {
	make_tree
	serve
	yonder cp -q --preserve --acls tree/large "$url/"
	equal "$(getfacl -c dir/large)$(getfattr -d dir/large)" "$(getfacl -c tree/large)"
	yonder cp -q --preserve --xattrs tree/large "$url/other"
	equal "$(stat -c %a dir/other) $(getfattr -m - dir/other | xargs)" \
		'600 # file: dir/other user.binary'
	misused 'needs -a or --preserve' cp -r --acls tree "$url/"
}

only_root_without_a_server_copies_capabilities() {
	mkdir tree
	echo data | tee tree/{file,plain} >/dev/null
	setfattr -n security.capability -v "$capability" tree/file
	serve
	yonder cp "${keep[@]}" tree "$url/tree"
	equal "$(getfattr -m capability dir/tree/file)" ''
	yonder cp "${keep[@]}" --check tree "$url/tree"
	setfattr -n security.capability -v "$capability" dir/tree/plain
	yonder cp "${keep[@]}" "$url/tree" back
	equal "$(getfattr -m capability back/plain)" ''

	use_shell
	yonder cp "${keep[@]}" "${by_shell[@]}" tree "host:$PWD/copy"
	same_trees tree copy
	setfattr -x security.capability copy/file
	exits 1 '' yonder cp "${keep[@]}" "${by_shell[@]}" --check tree "host:$PWD/copy"
	yonder cp "${keep[@]}" "${by_shell[@]}" --resume "host:$PWD/tree" copy
	same_trees tree copy
}

a_file_system_without_them_is_a_problem() {
	make_tree
	mv tree dir/
	mkdir ram
	mount -t ramfs none ram
	serve
	refused 'does not support ACLs' cp -qa --acls "$url/tree/shared" ram/
	equal "$(stat -c %a ram/shared) $(<ram/shared)" '600 data'
	refused 'user.empty: the file system does not support' \
		cp -qa --xattrs "$url/tree/shared" ram/
	yonder cp "${keep[@]}" "$url/tree/plain" ram/plain
	umount ram
}

preserve_keeps_modes_and_times_only() {
	make_tree
	chmod 606 tree/plain
	touch -d @1000000000.5 tree/plain
	serve
	yonder cp -q --preserve tree/{link,shared,second} "$url/"
	equal "$(stat -c '%F %a %.1Y' dir/link)" 'regular file 606 1000000000.5'
	equal "$(stat -c %h dir/shared)" 1
	refused 'use -r' cp -q --preserve tree "$url/"
	chmod 600 dir/link
	exits 1 '' yonder cp -q --preserve --check tree/link "$url/"
	yonder cp -q --preserve --resume tree/link "$url/"
	equal "$(stat -c %a dir/link)" 606
}

dereference_follows_links() {
	make_tree
	ln -s sub tree/to-sub
	ln -s shared tree/third
	serve
	yonder cp "${keep[@]}" --dereference tree "$url/tree"
	# With -L, rsync and cp read some extended attributes from the link itself.
	rsync -aHAX --exclude={link,to-sub,third} tree/ wanted
	cp -a tree/plain wanted/link
	cp -a tree/sub wanted/to-sub
	ln wanted/shared wanted/third
	touch -r tree wanted
	same_trees wanted dir/tree
	yonder cp "${keep[@]}" --dereference --check tree "$url/tree"

	ln -s nothing tree/dangling
	ln -s self tree/self
	ln -s .. tree/sub/up
	refused 'dangling: it is a dangling' cp -qrT --dereference tree "$url/more"
	matches "$(<"$work/stderr")" 'self: it is a loop'
	matches "$(<"$work/stderr")" 'sub/up: it is a loop'
	cmp tree/plain dir/more/link
	yonder cp -qrT --dereference --exclude={dangling,self,up} tree "$url/more"

	mkdir -p into/a dir/into/a
	ln -s "$PWD/dir/into/a" into/a/link
	refused 'not copied into itself' cp -qr --dereference into "$url/"

	ln -s ../tree/plain dir/out
	refused 'a server does not follow' cp -qr --dereference "$url/out" out
	[[ ! -e out && ! -L out ]] || fail "the server followed a link"
}

on_both_links pushes_and_pulls_keep_them
once random_changes_are_corrected each_option_leaves_the_other_kind_alone \
	only_root_without_a_server_copies_capabilities a_file_system_without_them_is_a_problem \
	preserve_keeps_modes_and_times_only dereference_follows_links
