#!/bin/bash
# Another project fetches yonder with git, builds it and installs it; then only the prefix is left.
# One build serves for all that. It is clang's, unoptimised, with warnings as errors.
# shellcheck source=tests/project/packaging/lib.sh
source "$(dirname "$0")/lib.sh"

export CC=clang GIT_CONFIG_GLOBAL=/dev/null
unset CFLAGS CMAKE_BUILD_TYPE
origin=$work/origin build=$work/build

# The files as they are now, committed or not.
mkdir "$origin"
cp -R "$top"/{CMakeLists.txt,LICENSE,bench,cmake,docs,examples,include,packaging,python,src,tools} \
	"$origin"
git -C "$origin" init -q -b main
git -C "$origin" add .
git -C "$origin" -c user.name=test -c user.email=test@example.org commit -q -m Sources

# commands BUILD_DIR FILE_PATTERN
commands() {
	jq -r --arg pattern "$2" '.[] | select(.file | test($pattern)).command' \
		"$1/compile_commands.json"
}

# sources BUILD_DIR
sources() {
	jq -r '.[].file | select(contains("/examples/") | not)' "$1/compile_commands.json" |
		sed -E 's,.*/(origin|yonder-src|yonder-build|alone)/,,' | sort
}

quietly cmake -S "$top/tests/project/packaging/parent" -B "$build" "-DURL=file://$origin" \
	-DCMAKE_EXPORT_COMPILE_COMMANDS=ON
expect "the library has its own flags" -Wconversion "$(commands "$build" /src/core/)"
expect_none "search for Python in a subproject" "$(grep -E '^_?Python' "$build/CMakeCache.txt" || true)"
expect_none "-Werror in a subproject" "$(commands "$build" . | grep -e -Werror || true)"
expect_none "flags of ours in the parent" \
	"$(commands "$build" /examples/ | grep -E ' -([DWfOg]|std)|-src/src' || true)"
quietly cmake --install "$build" --prefix "$work/unasked"
[[ ! -e $work/unasked ]] || fail "the parent installs yonder without asking for that"

# There is no tests/ in this copy, and what is left to compile is what the parent is about to.
quietly cmake -S "$origin" -B "$work/alone" -DBUILD_TESTING=OFF -DYONDER_FORWARD=OFF \
	-DYONDER_PYTHON=OFF
expect_none "difference between BUILD_TESTING=OFF and a subproject" \
	"$(diff <(sources "$work/alone") <(sources "$build") || true)"
expect_none "-Werror without tests" "$(commands "$work/alone" . | grep -e -Werror || true)"
expect_none "programs but the command" "$(commands "$work/alone" '/origin/(?!src/)')"

quietly cmake "$build" -DYONDER_WERROR=ON -DYONDER_INSTALL=ON
expect "warnings are errors on request" 'clang.* -Werror' "$(commands "$build" /src/core/)"
quietly cmake --build "$build" --parallel "$(nproc)"
greets "$build/bin/hello_shared"
greets "$build/bin/hello_static"
quietly ctest --test-dir "$build" --no-tests=error --output-on-failure

DESTDIR=$work/stage quietly cmake --install "$build" --prefix /opt/yonder
mv "$work/stage/opt/yonder" "$work/moved"
rm -rf "$build" "$origin" "$work/alone"
expect_none "files outside the prefix" "$(find "$work/stage" ! -type d)"
expect_none "text that names the prefix or the build" \
	"$(grep -rIlF -e /opt/yonder -e "$work" "$work/moved" || true)"
use_installed "$work/moved"

user=(cmake -S "$top/tests/project/packaging/user" -B "$work/user" "-DEXAMPLES=$top/examples"
	"-DCMAKE_PREFIX_PATH=$work/moved")
expect "a missing component is named" "'forward' is missing" \
	"$("${user[@]}" -DCOMPONENTS=forward 2>&1 || true)"
quietly "${user[@]}" -DCOMPONENTS=
quietly cmake --build "$work/user"
greets "$work/user/hello_shared"
greets "$work/user/hello_static"
quietly ctest --test-dir "$work/user" --no-tests=error --output-on-failure
