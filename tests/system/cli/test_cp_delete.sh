#!/bin/bash
# What `yonder cp --delete` removes, and what it must leave.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

# files PATH...: makes each, with its directories.
files() {
	local path

	for path; do
		mkdir -p "$(dirname "$path")"
		echo "$path" >"$path"
	done
}

# holds DIRECTORY NAMES
holds() {
	equal "$(find "$1" -mindepth 1 -printf '%P\n' | LC_ALL=C sort | paste -sd ' ')" "$2"
}

# Runs $case as a push and as a pull.
# The directories from and to are the two sides, and source and target are cp's names for them.
both_ways() {
	serve
	from=from to=dir/to source=from target=$url/to
	"$case"
	from=dir/from to=to source=$url/from target=to
	"$case"
}

lists_and_removes() {
	local before partial=.yonder-0123456789abcdef.part

	files "$from"/{same,sub/same,was-dir,was-file/new} outside/file
	files "$to"/{same,old,sub/old,gone/deep/old,was-dir/old,was-file,kept/a.o,b.o,sub/$partial}
	ln -sfn "$PWD/outside" "$to/link"
	ln -sfn "$PWD/outside" "$to/sub/was-link"
	mkdir "$from/sub/was-link"
	mkfifo "$to/fifo"
	chmod 555 "$to/gone/deep"
	touch --date @1000 "$from/sub"
	set -- -aT --delete --exclude '*.o' "$source" "$target"
	before=$(find "$to" -printf '%p %m %C@\n')
	yonder cp --dry-run "$@" >listed
	matches "$(<listed)" '^deleting to/gone/deep/old$'
	matches "$(<listed)" '; 12 to delete$'
	! yonder cp --check "$@" >checked || fail "the check found nothing"
	matches "$(<checked)" '^to/sub/old: only the target has it$'
	equal "$(find "$to" -printf '%p %m %C@\n')" "$before"
	yonder cp --json "$@" | json '.ok and .deleted == 12 and (.notes | length) == 12'
	holds "$to" 'b.o kept kept/a.o same sub sub/same sub/was-link was-dir was-file was-file/new'
	holds outside file
	prints 1000 stat -c %Y "$to/sub"
	yonder cp --check "$@"
}

problems_stop_it() {
	files "$from/new" "$to/old"
	mkfifo "$from/fifo"
	exits 1 FIFO yonder cp -aT --delete "$source" "$target"
	matches "$(<"$work/stdout")" '0 deleted; 1 problem, so --delete is incomplete'
	rm "$from/fifo"
	# The sink's problem: an excluded file keeps a directory in a file's way.
	files "$from/blocked" "$to/blocked/a.o"
	exits 1 "to/blocked/a.o' is in the way" yonder cp -aTn --delete --exclude '*.o' "$source" "$target"
	matches "$(<"$work/stdout")" '; 0 to delete'
	exits 1 "to/blocked/a.o' is in the way" yonder cp -aT --delete --exclude '*.o' "$source" "$target"
	exits 1 'another kind' yonder cp -aTn --delete "$source/new" "$target"
	holds "$to" 'blocked blocked/a.o new old'
	exits 1 'is a directory' yonder cp -aT --delete "$source/new" "$target"
	holds "$to" 'blocked blocked/a.o new old'
}

sources_merge() {
	files "$from"/{1/d/one,2/d/two,3/d/three,3/top,4/d/one/below} "$to"/{d/old,beside}
	yonder cp -a --delete "$source"/{1,2}/d "$target"
	holds "$to" 'beside d d/one d/two'
	yonder cp -a --delete "$source"/{1/d,3/.} "$target"
	holds "$to" 'd d/one d/three top'
	exits 1 'not a directory' yonder cp -a --delete "$source"/{1,4}/d "$target"
	holds "$to" 'd d/one d/three top'
}

spares_what_is_in_use() {
	local partial=busy/.yonder-0123456789abcdef.part

	files "$from/new" "$to"/{$partial,old}
	mkdir "$to/mounted"
	mount -n -t tmpfs none "$to/mounted"
	files "$to/mounted/file"
	exits 1 'mount point' flock "$to/$partial" "$YONDER" cp -aT --delete "$source" "$target"
	holds "$to" "busy $partial mounted mounted/file new"
}

on_a_server() {
	mkdir tree
	random_file dir/old $((3 * MiB))
	random_file large $((3 * MiB))
	serve_with --quota 4M
	files dir/.yonder/mark
	exits 1 quota yonder cp large "$url/"
	yonder cp -aT --delete tree "$url/"
	[[ -e dir/.yonder/mark && ! -e dir/old ]] || fail "$(find dir)"
	yonder cp large "$url/"
	files dir/inner/file
	exits 1 'source of this copy' yonder cp -aT --delete dir/inner "$url/"
	holds dir/inner file
	misused 'needs -r' cp --delete large "$url/"
}

within_a_prefix() {
	yonder keygen key
	echo 'alice rw key team/alice' >keys
	files tree/alice/new dir/team/{alice,alice2}/old
	serve_with --keys keys 2>log
	exits 1 'reaches only' yonder cp --key-file key -aT --delete tree "$url/team"
	exits 1 'reaches only' yonder cp --key-file key -aTn --delete tree "$url/team"
	! grep old "$work/stdout" || fail "a dry run shows names outside the prefix"
	yonder cp --key-file key -a --delete tree/alice "$url/team"
	holds dir/team 'alice alice/new alice2 alice2/old'
	await_text log "with key 'alice' removed 'team/alice/old'"
}

# Without root's rights, a read-only directory must be opened up and closed again.
read_only_directories() {
	files dir/from/closed/same to/{closed,gone}/old
	chmod 555 dir/from/closed to/closed
	chmod 000 to/gone
	serve
	setpriv --bounding-set -dac_override,-dac_read_search "$YONDER" cp -aT --delete "$url/from" to
	holds to 'closed closed/same'
	prints 555 stat -c %a to/closed
}

# A second hard link stands in for a file system that ignores case.
other_spellings() {
	files tree/{name,other} copy/{Name,Other}
	ln copy/Name copy/nAME
	exits 1 'another case' yonder cp -aT --delete tree copy
	[[ -e copy/Name && ! -e copy/Other ]] || fail "$(ls copy)"
}

rsyncs_patterns_delete_nothing() {
	files tree/new copy/keep/x/old
	misused 'match no slash' cp -aT --delete --exclude 'keep/**' tree copy
	misused 'matches nothing' cp -aT --delete --exclude /keep tree copy
	exits 2 'no -h' yonder cp -avhT --delete tree copy
	misused 'rule of rsync' cp -aT --delete --exclude '- keep' tree copy
	misused 'rule of rsync' cp -aT --delete --exclude '+ keep' tree copy
	misused 'backslash' cp -aT --delete --exclude 'a\b' tree copy
	misused 'in rsync below it' cp -aT --delete --exclude '/*/x' tree copy
	misused 'in rsync below it' cp -a --delete --exclude /tree/x tree/ copy
	exits 0 'whole source' yonder cp -aT --delete --exclude tree tree/ copy
	exits 0 'with its own name' yonder cp -an --delete tree/ copy
	exits 0 '^$' yonder cp -an --delete --exclude /tree/x tree copy
	files copy/.yonder-0123456789abcdef.part
	exits 0 '^$' yonder cp -a --delete --exclude '/*/x' --exclude '.*' tree/. copy
	exits 0 'write 9000000K' yonder cp -a --delete --exclude /keep --bwlimit 9000000 tree/. copy
	holds copy 'keep keep/x keep/x/old new'
}

source_inside_a_local_target() {
	files top/inner/file
	exits 1 'source of this copy' yonder cp -aT --delete top/inner top
	holds top/inner file
}

for case in lists_and_removes problems_stop_it sources_merge spares_what_is_in_use; do
	on_both_links both_ways
done
once on_a_server within_a_prefix read_only_directories other_spellings rsyncs_patterns_delete_nothing \
	source_inside_a_local_target
