#!/bin/bash
# The installed man pages: one for each exported call, well formed, and with nothing left out.
# shellcheck source=tests/project/docs/lib.sh
source "$(dirname "$0")/lib.sh"

render() {
	mandoc -Tascii -Owidth=1000 "$@" | sed 's/.\x08//g'
}

# shows PAGE TEXT...
shows() {
	local text rendered

	rendered=$(render "$man"/man?/"$1")
	for text in "${@:2}"; do
		[[ $rendered == *"$text"* ]] || fail "$1 lacks '$text'" "$rendered"
	done
}

words() {
	grep -oE '[A-Za-z][A-Za-z0-9_]*' | tr '[:upper:]' '[:lower:]' | sort -u
}

install_into "$work/prefix"
man=$(dirname "$(find "$work/prefix" -name man3)")
exported=$(find "$work/prefix" -name 'libyonder*.so' -exec nm -D --defined-only {} + |
	sed -n 's/.* T \(yd_[a-z0-9_]*\).*/\1/p' | sort)

expect_none "calls without a page (<), or pages without a call (>)" \
	"$(diff <(echo "$exported") <(basename -s .3 "$man"/man3/* | sort) || true)"
expect_none "complaints from mandoc" "$(mandoc -Tlint "$man"/man?/* 2>&1 || echo "status $?")"
# shellcheck disable=SC2086 # a name each
shows yonder.7 Threads Failure $exported

shows yd_post_write.3 'uint64_t length, unsigned flags, uint64_t tag);' YD_FENCE -ERANGE -EAGAIN
shows yd_flush.3 'enum yd_flush_level' -EOPNOTSUPP -ECONNRESET
shows yd_client_open.3 'struct yd_open_options' 'YD_CREATE = 1' 'YD_ATOMIC = 4' YD_OPTIONS -EDQUOT
shows yd_client_open.3 'YD_INIT(type)' C++20
shows yd_version.3 'YD_VERSION_OF(major, minor, patch)'
shows yd_log_set_callback.3 'const char *line),' YD_LOG_DEBUG
shows yd_queue_poll.3 'uint64_t tag;' YD_EVENT_CLOSED YD_IMMEDIATE
shows yd_client_connect.3 'const char *key_file;' YD_LINK_HARDWARE
[[ $(render "$man/man3/yd_write.3") != *-EAGAIN* ]] || fail "yd_write.3 has the errors of posts"

expect_none "files that the pages name, and that are not installed" "$(render "$man"/man?/* |
	grep -oE '[A-Za-z/.-]*[a-z]\.md\b|\b(docs|examples|tools|tests|src)/[a-z][A-Za-z/._-]+' | sort -u |
	while read -r file; do
		[[ -e $work/prefix/$file || -e $work/prefix/share/doc/yonder/$file ]] || echo "$file"
	done)"

# A link's target and a table's titles are all that may go.
expect_none "words of docs/command.md that yonder.1 lacks" "$(comm -23 \
	<(tac "$top/docs/command.md" | sed -E '/^\|[-|:]+$/{N;d}; /^(```|<!--)/d; s/\]\([^)]*\)//g' | words) \
	<(render "$man/man1/yonder.1" | words))"
expect_none "words of the headers' comments that no page has" "$(comm -23 \
	<(find "$work/prefix" -path '*/include/yonder/*.h' -exec grep -hE '^\s*/?\*|/\*' {} + |
		grep -vE '^struct yd_\w*;|clang-format o' | sed 's,docs/,,' | words) \
	<(render "$man"/man[37]/* | words))"
expect_none "marks left from Markdown or comments" \
	"$(render "$man"/man?/* | grep -E '`|\]\(|<!--|(^| )/\*|\*/( |$)| @[a-z]|^ *\|' || true)"
