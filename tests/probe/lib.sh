# shellcheck shell=bash
# Sourced by each test of the test bench. It has all of tests/run/lib.sh, and the programs of this
# folder on PATH.
# shellcheck source=tests/run/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../run/lib.sh"

if [[ -d $YONDER_BUILD/tests/probe ]]; then
	find "$YONDER_BUILD/tests/probe" -type f ! -name 'test_*' -exec install -t /run/bin {} +
fi
