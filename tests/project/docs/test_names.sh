#!/bin/bash
# The manual names only what exists: calls, constants, files, and the targets of its links.
# shellcheck source=tests/project/docs/lib.sh
source "$(dirname "$0")/lib.sh"

# names PATTERN [FILE...]
names() {
	{ grep -ohE "$@" || true; } | sort -u
}

prose() {
	awk '/^ *```/ { inside = !inside; next } !inside' "$1"
}

# As GitHub makes them.
anchors() {
	prose "$1" | sed -nE 's/^#+ //p' | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-' |
		awk '{ print seen[$0] ? $0 "-" seen[$0] : $0; seen[$0]++ }'
}

broken_links() {
	local page link file

	for page; do
		while read -r link; do
			file=${link%%#*}
			file=${page%/*}/${file:-${page##*/}}
			if [[ ! -e $file ]]; then
				echo "$page: no file for $link"
			elif [[ $link == *#* ]] && ! grep -qxF -- "${link#*#}" <(anchors "$file"); then
				echo "$page: no heading for $link"
			fi
		done < <(prose "$page" | names '\]\([^):]+\)' | sed 's/^](//; s/)$//')
	done
}

# A path with a capital letter is a pattern.
missing_files() {
	local path

	names '(^|[ `])(bench|cmake|docs|examples|include|packaging|src|tests|tools)/[A-Za-z0-9_./-]*' "$@" |
		sed 's/^[ `]//; /[A-Z]/d; s/\.$//' | while read -r path; do
		compgen -G "$top/$path*" >/dev/null || echo "no file $path"
	done
}

unknown_names() {
	local ours='\b(yd|YD)_\w+'

	comm -23 <(names "$ours" "$@" | grep -v '_$') \
		<(cat "$top"/include/yonder/*.h | cc -fpreprocessed -dD -E -P -w - | names "$ours")
}

unknown_internal_names() {
	local ours='\b(yd|YD|soft|SOFT)_\w+'

	comm -23 <(names "$ours" "$@" | grep -v '_$') <(names -r "$ours" "$top"/{include,src})
}

unknown_functions() {
	comm -23 <(names '\w+\(\)' "$@" | tr -d '()') <(names -r '\w+\(' "$top"/{src,python} | tr -d '(')
}

catches broken_links 'no file' '[a](absent.md)'
catches broken_links 'no heading' '# One\n[a](#one) [b](sample.md#two)'
catches missing_files src/absent.c 'See src/absent.c.'
catches unknown_names yd_absent 'yd_write and yd_absent'
catches unknown_internal_names soft_absent 'soft_post_send and soft_absent'
catches unknown_functions absent 'yd_write() and absent()'

expect_none "broken links" "$(broken_links "${pages[@]}")"
expect_none "files that are missing" "$(missing_files "${pages[@]}")"
expect_none "names that the headers lack" "$(unknown_names "${user_pages[@]}")"
expect_none "functions that the sources lack" "$(unknown_functions "${internal_pages[@]}")"
expect_none "names that the sources lack" "$(unknown_internal_names "${internal_pages[@]}")"
expect_none "pages that the README leaves out" "$(cd "$top" && for page in docs/*.md docs/internals/*.md; do
	grep -qF "| [$page]($page) |" README.md || echo "$page"
done)"

# The preprocessor drops the comments, which mention calls that librpma lacks.
theirs=$(cc -E -P - <<<'#include <librpma.h>' | grep -v '^typedef' | names '\brpma_\w+\(' | tr -d '(')
expect_none "calls that are only in librpma (<) or only in the table (>)" \
	"$(diff <(echo "$theirs") <(grep '^|' "$top/docs/from-librpma.md" | names '\brpma_\w+') || true)"
