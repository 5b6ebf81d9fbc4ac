#!/bin/bash
# The tests and the example that need torch. The example checks its own result.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

python=${YONDER_CONDA:?run these tests with make test-conda}/torch/bin/python
hosts=()
[[ $YONDER_LINK != tcp ]] || hosts=("$top/tests/support/two-hosts")
"${hosts[@]}" "$top/tests/python/pytest.sh" "$python" test_torch.py

cd "$work"
PYTHONPATH=$YONDER_BUILD/python "$python" "$top/examples/python/state_dict.py"
