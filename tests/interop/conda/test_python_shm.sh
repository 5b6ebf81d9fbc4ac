#!/bin/bash
# The pytest suite on the newest Python.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

python=${YONDER_CONDA:?run these tests with make test-conda}/python-newest/bin/python
"$top/tests/python/pytest.sh" "$python" --ignore=test_torch.py
