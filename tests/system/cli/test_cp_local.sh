#!/bin/bash
# Copies whose source and target are both local.
# shellcheck source=tests/support/trees.sh
source "$(dirname "$0")/../../support/trees.sh"

awkward_tree tree

echo "no socket listens during a copy"
has_partial_file() {
	[[ $(ls -A slow) ]]
}
mkdir slow
unshare --map-root-user --net "$YONDER" cp --bwlimit 64K tree/sizes/$((2 * MiB + 5)) slow &
await "the copy to begin" has_partial_file
listening=$(nsenter --target $! --user --net --preserve-credentials ss -Hltux)
equal "$listening" ''
kill_process $!

echo "a tree, with no key"
copies -a --json tree copy
json '.ok and .link == "local" and .protection == "none"' <said
[[ ! -e $XDG_CONFIG_HOME ]] || fail "a key was made"
identical tree copy
holes_kept copy

echo "checks, dry runs and resumed copies"
copies -aT --check tree copy
matches "$(<said)" ' locally; 0 differences$'
rm copy/sizes/4097
exits 1 '^$' "$YONDER" cp -aT --check tree copy
matches "$(<stdout)" 4097
copies -aTn tree never
[[ ! -e never ]] || fail "a dry run copied"
copies -aT --resume --json tree copy
json '.sent == 4097' <said
identical tree copy

echo "both ends share few descriptors"
(ulimit -n 64 && copies -a tree few)
identical tree few

echo "several sources, and a pattern"
mkdir part
copies -r --exclude 'small-*' --bwlimit 1G tree/sizes tree/holes/last part
cmp tree/holes/last part/last
equal "$(find part/sizes -type f | wc -l)" 9

echo "failures"
exits 1 absent "$YONDER" cp absent target
exits 1 absent "$YONDER" cp part/last tree/sizes/1 absent/directory
exits 1 'same|itself' "$YONDER" cp part/last part/./last
exits 1 itself "$YONDER" cp -rT part part
exits 1 itself "$YONDER" cp -r part part/inner
rm -r part/inner
echo source >part/sizes/part
exits 1 itself "$YONDER" cp -r --delete --exclude other part part/sizes
equal "$(<part/sizes/part)" source
copies -r --exclude /part/inner part part/inner
cmp part/last part/inner/last
cmp tree/holes/last part/last
(ulimit -f 1024 && exits 1 'too large' "$YONDER" cp tree/sizes/$((2 * MiB + 5)) limited)
[[ ! -e limited ]] || fail "a partial file got its name"
exits 2 'local copy' "$YONDER" cp --rsh ssh part/last other

echo "--delete leaves a source that lies inside the target"
mkdir -p same/sub/sub later/name/source above/file
touch same/sub/{file,sub/file} later/name/source/file name above/file/file
exits 1 'is a source' "$YONDER" cp -aT --delete same/sub same
exits 1 'is a source' "$YONDER" cp -a --delete name later/name/source later
exits 1 'is a source' "$YONDER" cp -a --delete above/file/file above
ls same/sub/{file,sub/file} later/name/source/file above/file/file
