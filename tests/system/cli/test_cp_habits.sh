#!/bin/bash
# yonder cp with the options that users of cp, scp and rsync type.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

verbose_lists_what_is_sent() {
	mkdir -p tree/sub
	echo one >tree/a
	echo two >tree/sub/$'b\n'
	ln -s a tree/link
	serve
	equal "$(yonder cp -avq tree "$url/" | sort | xargs -d '\n')" 'tree/a tree/link tree/sub/b\x0a'
	equal "$(yonder cp -avq "$url/tree/sub" back)" 'sub/b\x0a'
	echo three >tree/a
	equal "$(yonder cp -avq --partial tree "$url/")" tree/a
	equal "$(yonder cp -avuq tree "$url/")" ''
	yonder cp -aq tree local
	equal "$(yonder cp -aTvq --update "$url/tree" local)" ''
	equal "$(yonder cp -aTvq --resume tree local)" ''
	matches "$(yonder cp -aTn --update --resume tree local | xargs)" '^would copy 0 of 3 files \('
	matches "$(yonder cp -aT --update --resume tree local)" '^copied 0 of 3 files .*; 3 already there'
	matches "$(yonder cp -aT --check --resume tree local)" '; 0 differences$'
	mkdir tree/new
	equal "$(yonder cp -aTnq --update tree local)" tree/new
	ln -sfn sub tree/link
	equal "$(yonder cp -aTvq --update tree local)" tree/link
	ln tree/a tree/hard
	yonder cp -aTq tree local
	equal "$(yonder cp -aTvq --update tree local)" ''
	yonder cp -Rq "$url/tree/sub" again
	diff -r tree/sub again
}

newer_targets_stay() {
	mkdir tree copy
	echo source | tee tree/{older,newer,first} >/dev/null
	ln tree/first tree/second
	echo target | tee copy/{older,newer,first,second,stale} >/dev/null
	touch --date @2000 tree/*
	touch --date @1000 copy/{older,first}
	equal "$(yonder cp -auTnq tree copy | sort | xargs)" 'tree/first tree/older'
	yonder cp -auT --delete --json tree copy | json '.files == 4 and .skipped == 2'
	serve
	cp -a copy dir
	yonder cp -auT --json tree "$url/copy" | json '.files == 4 and .skipped == 4'
	equal "$(cd copy && grep . -- * | xargs)" 'first:source newer:target older:source second:target'
	yonder cp -aT --update --delete tree copy
	diff -r tree copy
	yonder cp -aT --update --delete tree copy
	diff -r tree copy
}

progress_without_a_terminal() {
	random_file data 100000
	serve
	yonder cp --progress data "$url/" 2>progress >/dev/null
	matches "$(tail -n 1 progress)" '97\.7 KiB .* 1 file$'
	[[ $(<progress) != *$'\e'* ]] || fail "a log has an escape sequence"
}

other_programs_options_get_one_line() {
	local row
	for row in '-P=--resume --progress' '-avz=ssh -C' '--compress=ssh -C' '-H=-a keeps' \
		'--info=--progress' '--max-delete=-n --delete' '--link-dest=cp -al' \
		'--exclude-from=repeat --exclude'; do
		exits 2 "${row#*=}" yonder cp "${row%%=*}" a host:b
		equal "$(yonder cp "${row%%=*}" a host:b 2>&1 | wc -l)" 1
	done
	exits 2 'no --rsync-path; use --remote-yonder' yonder cp --rsync-path=/bin/x a host:b
	misused "unknown option '--compres'" cp --compres a host:b
}

mistaken_patterns_get_a_warning() {
	local row

	mkdir tree
	touch tree/file
	for row in 'a/**=match no slash' '- file=rule of rsync' '/file=matches nothing' \
		'./file=matches nothing' 'a//b=matches nothing' 'tr*=whole source'; do
		exits 0 "warning: .*${row#*=}" yonder cp -aT --exclude "${row%%=*}" tree/ copy
	done
	exits 0 '^$' yonder cp -aT --exclude /tree/a --exclude '.*' --exclude b/ tree/ copy
}

a_dry_run_refuses_a_copy_into_itself() {
	mkdir -p dir/tree/sub
	serve
	exits 1 'into itself' yonder cp -an dir/tree dir/tree/sub
	exits 1 'into itself' yonder cp -aTn --update dir/tree dir/tree
	exits 1 'into itself' yonder cp -an --delete dir/tree "$url/tree/new"
	yonder cp -an --exclude sub dir/tree dir/tree/sub
}

once verbose_lists_what_is_sent newer_targets_stay mistaken_patterns_get_a_warning \
	a_dry_run_refuses_a_copy_into_itself \
	progress_without_a_terminal other_programs_options_get_one_line
