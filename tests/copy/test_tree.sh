#!/bin/bash
# An awkward tree goes to a server and comes back, over $YONDER_LINK.
# shellcheck source=tests/copy/trees.sh
source "$(dirname "$0")/trees.sh"

awkward_tree tree
mkdir served
start "$YONDER" serve served --listen "$YONDER_TEST_HOST:0"
url=yonder://$address

echo "there and back"
copies -a tree "$url/"
[[ $(<said) == *"$YONDER_LINK"* ]] || fail "the summary does not name the link: $(<said)"
identical tree served/tree
copies -a "$url/tree" back
identical tree back
holes_kept back

echo "one byte differs, under the same size and time"
copies -a --check tree "$url/"
printf X | dd of=served/tree/sizes/small-99 bs=1 seek=2000 conv=notrunc status=none
touch --reference tree/sizes/small-99 served/tree/sizes/small-99
"$YONDER" cp -a --check tree "$url/" >said 2>&1 && fail "--check saw no difference"
[[ $(<said) == *small-99* ]] || fail "--check does not name the file: $(<said)"
cmp -s {,served/}tree/sizes/small-99 && fail "--check copied"

echo "over an earlier copy"
copies -a tree "$url/"
identical tree served/tree

kill -TERM "$server"
wait "$server"
chmod -R u+w tree served back
