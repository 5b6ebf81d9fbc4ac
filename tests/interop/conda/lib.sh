# shellcheck shell=bash
# tests/support/pair.sh, and the environments of tools/conda-environments, in /run/conda.
# Every run must show traffic.
# shellcheck source=tests/support/pair.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../support/pair.sh"

# The tests' user may be unable to enter the home directory.
mkdir /run/conda
mount --bind "${YONDER_CONDA:?run these tests with make test-conda}" /run/conda
# shellcheck disable=SC2034 # for the tests
current=/run/conda/current older=/run/conda/older oldest=/run/conda/oldest
run_options=(--expect-traffic) time_limit=60
