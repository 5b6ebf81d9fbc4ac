#!/bin/bash
# The manual's commands and programs are run, and print what it shows. Those that it marks as not
# run must still parse.
# shellcheck source=tests/project/docs/lib.sh
source "$(dirname "$0")/lib.sh"

install_into "$work/prefix"
PATH=$work/prefix/bin:$PATH
PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name yonder.pc)")${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
LD_LIBRARY_PATH=$(dirname "$(find "$work/prefix" -name libyonder.so)")
export PKG_CONFIG_PATH LD_LIBRARY_PATH
unset YONDER_LINK YONDER_LOG

for verb in $(yonder --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'); do
	yonder "$verb" --help
done >"$work/help"

compile_part() {
	local package=yonder header=yonder.h

	! grep -q yd_forward_ "$1" || package='yonder-forward ompi-c' header=yonder/forward.h
	# shellcheck disable=SC2046,SC2086 # several words
	cc -fsyntax-only -Wall -Wextra -Werror -Wno-unused -include stdio.h -include $header \
		$(pkg-config --cflags $package) -x c "$1"
}

# Prints what is wrong with a page. Its blocks run in a directory like the top of the repository.
faults_of() (
	cd "$(mktemp -d "$work/page.XXXXXX")"
	ln -s "$top"/{examples,include} .
	ln -s "$YONDER_BUILD" build
	touch commands parse.sh
	awk -f "$here/blocks.awk" "$1"
	awk -f "$here/options.awk" "$work/help" commands
	bash -n parse.sh 2>&1 | sed "s|^|$1: |" || true
	for part in *.part; do
		[[ ! -e $part ]] || compile_part "$part" 2>&1 || true
	done
	[[ ! -e run.sh ]] || HOME=$PWD TMPDIR=$PWD timeout 200 "$top/tests/support/two-hosts" \
		unshare --pid --kill-child --mount-proc "$here/run-page" </dev/null >log 2>&1 ||
		printf '%s\n' "$1:" "$(tail -n 40 log)"
)

sh='```sh\n' console='```console\n' c='```c\n' end='\n```' excused='<!-- not run: a sample -->\n'
catches faults_of 'line 1 failed' "${sh}false\ntrue$end"
catches faults_of '+two' "$console\$ echo two\none$end"
catches faults_of 'never listened' "${sh}true &$end"
catches faults_of 'syntax error' "$excused${sh}if true$end"
catches faults_of 'has no --absent' "$excused${sh}a | build/yonder run --link tcp \\\\\n --absent b$end"
catches faults_of 'has no -Z' "$excused${sh}yonder cp -aZ a b$end"
catches faults_of 'no command absent' "$excused${sh}yonder absent$end"
catches faults_of 'too few arguments' "$excused${c}yd_write(NULL);$end"
catches faults_of 'neither a named program' "${c}int a;$end"
catches faults_of 'compiles a.c' "$c/* a.c */$end"
python='```python\n'
catches faults_of AssertionError "${python}assert False$end"
catches faults_of SyntaxError "$excused${python}if True$end"

expect_none "faults in the manual's blocks" "$(for page in "${pages[@]}"; do
	faults_of "$page"
done)"
