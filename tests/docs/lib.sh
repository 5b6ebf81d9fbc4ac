# shellcheck shell=bash
# shellcheck disable=SC2034 # for the tests
# Sourced by the tests of this folder.
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tests/system/lib.sh
source "$here/../system/lib.sh"

pages=("$top"/*.md "$top"/docs/*.md "$top/examples/README.md")

# By component, which leaves alone the install_manifest.txt of a real installation.
install_into() {
	local component

	for component in yonder forward; do
		DESTDIR='' cmake --install "$YONDER_BUILD" --prefix "$1" --component $component \
			>"$work/install.log" 2>&1 || fail "cmake --install" "$(<"$work/install.log")"
	done
}

# catches CHECKER PATTERN PAGE_TEXT: CHECKER, given such a page, must complain with PATTERN.
catches() {
	local said

	printf '%b\n' "$3" >"$work/sample.md"
	said=$("$1" "$work/sample.md" 2>&1) || true
	[[ $said == *$2* ]] || fail "$1 does not say '$2' of this page:" "$3" "It says: $said"
}
