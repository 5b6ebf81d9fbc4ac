#!/bin/bash
# The command line: help, the version, and wrong usage.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

commands() {
	yonder --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

version() {
	matches "$(yonder --version)" '^yonder [0-9]+\.[0-9]+\.[0-9]+$'
}

every_command_has_help_and_a_manual() {
	local command option help manual
	manual=$(<"$top/docs/command.md")
	matches "$(commands | xargs)" 'serve create ls stat rm read write.* bench'
	for command in $(commands); do
		help=$(yonder "$command" --help)
		matches "$help" "^Usage: yonder $command "
		equal "$(yonder help "$command")" "$help"
		equal "$(yonder "$command" -h)" "$help"
		matches "$manual" "^## $command\$"
		while read -r option; do
			matches "$manual" "$option"
		done < <(grep -Eo -- '^  --[a-z-]+' <<<"$help")
	done
}

wrong_usage() {
	local url=yonder://localhost/a
	misused 'Commands:'
	misused "unknown command 'frob'" frob
	misused "unknown option '--frob'" --frob
	misused "unknown option '--frob'" ls --frob "$url"
	misused "unknown option '-x'" ls -xy "$url"
	misused '--offset needs a value' read "$url" --offset
	misused '--json takes no value' ls --json=1 "$url"
	misused 'expected URL SIZE' create "$url"
	misused 'expected DIR' serve
	misused 'DIR is empty' serve ''
	misused "unexpected argument 'b'" ls "$url" b
	misused 'not one of auto, shm, tcp, hardware' ls --link ib "$url"
	misused 'empty' ls --key-file '' "$url"
	misused 'not a URL' ls localhost/a
	misused 'not a URL' ls http://localhost/
	misused 'no host' ls yonder:///a
	misused 'longer than' ls "yonder://$(printf %02000d 0)/"
	misused 'names no region' read yonder://localhost
	misused 'names no region' create yonder://localhost/ 1
}

wrong_numbers() {
	local url=yonder://localhost/a text
	for text in '' ' 1' +1 1.5 1,000 1X 1KK 1Kb K 0x10 1e3; do
		misused 'not a size' create "$url" "$text"
	done
	misused 'not a size' read "$url" --offset -1
	for text in 9223372036854775808 18446744073709551616 8388608T; do
		misused 'too large' read "$url" --length "$text"
	done
	for text in '' 0 -1 nan inf 1x 1e9; do
		misused 'not a number of seconds' ls "$url" --timeout "$text"
	done
}

sizes() {
	local row
	serve
	for row in 0=0 010=10 1k=1024 3K=3072 2M=2097152 1MiB=1048576; do
		yonder create "$url/$row" "${row%=*}"
		equal "$(stat -c %s "dir/$row")" "${row#*=}"
	done
}

to_full_disk() {
	yonder "$@" >/dev/full
}

to_nowhere() {
	yonder "$@" >&-
}

broken_streams() {
	echo data >dir/a
	serve
	complains 1 'No space' to_full_disk --version
	complains 1 'No space' to_full_disk ls "$url"
	complains 1 'No space' to_full_disk read "$url/a"
	complains 1 'standard output' to_nowhere read "$url/a"
	refused 'standard input' write "$url/a" <&-
	refused 'Is a directory' write "$url/a" <.
	equal "$(<dir/a)" data
}

once version every_command_has_help_and_a_manual wrong_usage wrong_numbers sizes broken_streams
