#!/bin/bash
# The example that needs only NumPy. It checks its own result.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../support/lib.sh"

cd "$work"
PYTHONPATH=$YONDER_BUILD/python PYTHONDONTWRITEBYTECODE=1 /usr/bin/python3 \
	"$top/examples/python/kv_cache.py"
