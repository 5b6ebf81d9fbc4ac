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
	equal "$(yonder cp -aTnq --update tree local | xargs)" 'tree tree/sub'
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
	equal "$(yonder cp -auTnq tree copy | sort | xargs)" 'tree tree/first tree/older'
	yonder cp -auT --delete tree copy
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
		'--info=--progress'; do
		exits 2 "${row#*=}" yonder cp "${row%%=*}" a host:b
		equal "$(yonder cp "${row%%=*}" a host:b 2>&1 | wc -l)" 1
	done
	exits 2 'no --rsync-path; use --remote-yonder' yonder cp --rsync-path=/bin/x a host:b
	misused "unknown option '--compres'" cp --compres a host:b
}

once verbose_lists_what_is_sent newer_targets_stay \
	progress_without_a_terminal other_programs_options_get_one_line
