#!/bin/bash
# librpma, on a mapped file.
# shellcheck source=tests/run/pair.sh
source "$(dirname "$0")/pair.sh"

check_rpma
