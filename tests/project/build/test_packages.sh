#!/bin/bash
# tools/packages on pretended systems: a PATH that holds only what each one has.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

mkdir "$work/bin"
ln -s "$(command -v sort)" "$(command -v env)" "$work/bin"

# pretend COMMAND SCRIPT
pretend() {
	printf '#!/bin/sh\n%s\n' "$2" >"$work/bin/$1"
	chmod +x "$work/bin/$1"
}

# expect STATUS OUTPUT_PATTERN APT_PATTERN USER_ID ARGUMENT...
expect() {
	local status=0 output

	: >"$work/calls"
	output=$(unshare --map-user="$4" env PATH="$work/bin" "$top/tools/packages" "${@:5}" 2>&1) ||
		status=$?
	# shellcheck disable=SC2053 # these are patterns
	[[ $status == "$1" && $output == $2 && $(<"$work/calls") == $3 ]] ||
		fail "packages ${*:5} as user $4 gave $status" "$output" "$(<"$work/calls")"
}

pretend pkg-config 'exit 0'
pretend clang-format ''
pretend findent ''
pretend gfortran ''
expect 1 "*: clang-tidy shellcheck*this system's equivalents*" '' 0 lint

pretend apt-get "echo apt-get \"\$@\" >>'$work/calls'"
expect 1 '*: clang-tidy shellcheck*To install them*' '' 0 --check lint
expect 1 '*: clang-tidy shellcheck*no sudo*' '' 1000 lint
expect 2 'usage:*' '' 0 lnit

pretend sudo "echo sudo >>'$work/calls'; exec \"\$@\""
installs='apt-get * install *-recommends clang-tidy shellcheck'
expect 0 'Installing: clang-tidy shellcheck' "apt-get * update?$installs" 0 lint
expect 0 'Installing: clang-tidy shellcheck' "sudo?apt-get * update?sudo?$installs" 1000 lint

pretend clang-tidy ''
pretend shellcheck ''
expect 0 '' '' 1000 lint

# The script always looks in /usr/sbin, where this system's own sshd is.
pretend promtool ''
pretend install "echo install \"\$@\" >>'$work/calls'"
sed 's|^PATH=.*||' "$top/tools/packages" >"$work/packages"
: >"$work/calls"
unshare --map-root-user env PATH="$work/bin" "$BASH" "$work/packages" test >/dev/null
[[ $(<"$work/calls") == install*/sshd_not_to_be_run*apt-get*openssh-server* ]] ||
	fail "the system's sshd would start" "$(<"$work/calls")"
echo "ok: packages are installed only when missing, and sudo is used only when needed"
