#!/bin/bash
# pytest.sh PYTHON [ARGUMENT...]: run pytest in this directory, on the package in $YONDER_BUILD.
set -euo pipefail

PYTHONPATH=$(realpath "${YONDER_BUILD:?}/python")
export PYTHONPATH PYTHONDONTWRITEBYTECODE=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
export TMPDIR=${TMPDIR:-/var/tmp}
cd "$(dirname "$0")"

# Python's own allocator would hide errors from ASan, and Python does not free everything at exit.
sanitizer=()
if [[ ${YONDER_SANITIZE-} == *address* ]]; then
	sanitizer=("LD_PRELOAD=$(cc -print-file-name=libasan.so)" PYTHONMALLOC=malloc
		ASAN_OPTIONS=detect_leaks=0)
fi
work=$(mktemp -d "$TMPDIR/yonder-test.XXXXXX")
trap 'rm -rf "$work"' EXIT
# Captured at the descriptor, a sanitizer's report would be lost with the process.
env "${sanitizer[@]}" XDG_CONFIG_HOME="$work/config" "$1" -m pytest -p no:cacheprovider --quiet \
	--capture=sys --basetemp="$work/pytest" "${@:2}"
