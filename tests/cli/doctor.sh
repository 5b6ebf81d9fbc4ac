# shellcheck shell=bash
# Sourced by both tests of yonder doctor.

# diagnose_under STATUS COMMAND...: sets report. It is plain text, with a cure for each problem.
diagnose_under() {
	local status=0
	report=$(timeout --foreground --signal KILL 25 "${@:2}" 2>stderr) || status=$?
	((status == $1)) || fail "${*:2}: exit status $status, wanted $1: $report $(<stderr)"
	((status == 0)) || grep -q '^yonder doctor: .' stderr || fail "no cause on standard error"
	! grep -q Sanitizer stderr || fail "$(<stderr)"
	[[ $report$(<stderr) != *$'\e'* ]] || fail "a control character got through"
	awk '/^[^ ]/ { if (owed) exit; owed = /^(warn|FAIL)/ } /^ +cure: / { owed = 0 }
		END { exit owed }' <<<"$report" || fail "a problem has no cure: $report"
}

# diagnose STATUS ARGUMENT...
diagnose() {
	diagnose_under "$1" "$YONDER" doctor "${@:2}"
}

# found PATTERN...: each matches a line of the report.
found() {
	local pattern
	for pattern; do
		grep -Eq -- "$pattern" <<<"$report" || fail "no '$pattern' in: $report"
	done
}
