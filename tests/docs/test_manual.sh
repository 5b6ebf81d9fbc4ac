#!/bin/bash
# The tutorial's programs do what it says, and the manual names only what exists.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"

tutorial=$top/docs/tutorial.md
table=$top/docs/from-librpma.md

# blocks LANGUAGE: the tutorial's fenced blocks of that kind.
blocks() {
	awk -v fence='```'"$1" '/^```/ { inside = $0 == fence; next } inside' "$tutorial"
}

# Runs the tutorial's own commands, in a folder that looks like the top of the repository.
compile() {
	blocks sh | grep "^cc $1" | while read -r command; do
		bash -ec "$command -Wall -Wextra -Wconversion -Werror \
			${YONDER_SANITIZE:+-fsanitize=$YONDER_SANITIZE -fno-sanitize-recover=all}"
	done
}

# run_pair LINK: leaves each program's output in a file, and prints their exit statuses.
run_pair() {
	local owner address owner_status=0 writer_status=0

	rm -f owner.err
	YONDER_LINK=$1 timeout 30 ./owner localhost:0 >owner.out 2>owner.err &
	owner=$!
	await_text owner.err 'listening on '
	address=$(sed -n 's/^listening on //p' owner.err)
	YONDER_LINK=$1 ./writer "$address" 2>writer.err || writer_status=$?
	wait "$owner" || owner_status=$?
	echo "$owner_status $writer_status"
}

# names PATTERN FILE...
names() {
	grep -ohE "$@" | sort -u
}

cd "$work"
ln -s "$top/include" include
ln -s "$YONDER_BUILD" build
blocks c | awk '/^\/\* [a-z]+\.c \*\/$/ { file = $2 } { print >file }'
compile ''
for link in shm tcp; do
	[[ $(run_pair $link) == '0 0' ]] || fail "the pair on $link" "$(cat ./*.err)"
	diff <(blocks text) owner.out || fail "the owner's output on $link"
done

sed -i 's/yd_write(board, 0,/yd_write(board, 60,/' writer.c
compile writer.c
if [[ $(run_pair shm) != '1 1' ]] || ! grep -q '^writer: .*60' writer.err; then
	fail "a write past the end" "$(cat ./*.err)"
fi

# The preprocessor drops the comments, which mention calls that librpma lacks.
theirs=$(cc -E -P - <<<'#include <librpma.h>' | grep -v '^typedef' | names '\brpma_\w+\(' | tr -d '(')
expect_none "calls that are only in librpma (<) or only in the table (>)" \
	"$(diff <(echo "$theirs") <(grep '^|' "$table" | names '\brpma_\w+') || true)"

ours='\b(yd|YD)_\w+'
expect_none "names that the headers lack" "$(comm -23 \
	<(names "$ours" "$tutorial" "$table" "$top/docs/guarantees.md" "$top/README.md") \
	<(cat "$top"/include/yonder/*.h | cc -fpreprocessed -dD -E -P -w - | names "$ours"))"
