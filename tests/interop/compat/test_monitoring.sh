#!/bin/bash
# Figures that the release's server lacks are left out, and its client ignores the new ones.
# shellcheck source=tests/interop/compat/lib.sh
source "$(dirname "$0")/lib.sh"

no_new_figures() {
	start_server
	yonder stat "$url/" >text
	! grep -E '^(used|available|read|written):' text || fail "a figure was made up"
	yonder stat --json "$url/" | json '(.bytes // {}) == {} and .counters.refusals == 0'
}

no_new_metrics() {
	start_server
	yonder stat --prometheus "$url/" >metrics
	matches "$(<metrics)" '^yonder_commits_total 0$'
	! grep -E 'yonder_(clients|used|available|read_bytes|written)' metrics || fail "a figure was made up"
}

in_both_roles no_new_figures
between new old no_new_metrics
