#!/bin/bash
# Each abbreviation of an option that the release took is still taken.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

abbreviations_stay_unambiguous() {
	local command option others length short output checked=0
	for command in $(as old yonder --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'); do
		others=$(as old yonder "$command" --help | sed -nE 's/^  (-., )?(--[a-z0-9-]+).*/\2/p')
		for option in $others; do
			for ((length = 3; length < ${#option}; length++)); do
				short=${option:0:length}
				(($(grep -c -- "^$short" <<<"$others") == 1)) || continue
				output=$(yonder "$command" "$short" --help --help 2>&1) || true
				[[ $output != *'unknown option'* ]] || fail "$command $short is refused"
				((++checked))
			done
		done
	done
	((checked > 100)) || fail "only $checked abbreviations were found"
}

once abbreviations_stay_unambiguous
