#!/bin/bash
# What is installed is enough to build against, and the library shows only its public names.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

prefix=$work/prefix
install_into "$prefix"
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name yonder.pc)")
export PKG_CONFIG_PATH
libdir=$(pkg-config --variable=libdir yonder)
read -ra cflags <<<"$(pkg-config --cflags yonder) -Wall -Wextra -Wconversion -Wpedantic -Werror"
cflags+=(${YONDER_SANITIZE:+"-fsanitize=$YONDER_SANITIZE"})

[[ $("$prefix/bin/yonder" --version) == *"$(pkg-config --modversion yonder)"* ]] ||
	fail "the command and yonder.pc disagree on the version"

for header in "$prefix"/include/*.h "$prefix"/include/yonder/*.h; do
	compiler=cc
	[[ $header != */forward.h ]] || compiler=mpicc
	"$compiler" -std=c11 "${cflags[@]}" -fsyntax-only -x c "$header"
done

cat >"$work/user.c" <<'C'
#include <yonder.h>

int main(void)
{
	struct yd_client *client;

	return yd_client_connect("127.0.0.1:port", NULL, &client) < 0 && *yd_last_error() ? 0 : 1;
}
C
read -ra shared < <(pkg-config --libs yonder)
read -ra static < <(pkg-config --static --libs yonder)
c++ -std=c++11 "${cflags[@]}" -x c++ "$work/user.c" "${shared[@]}" -o "$work/shared"
cc -std=c11 "${cflags[@]}" -fno-lto "$work/user.c" "${static[@]/#-lyonder/-l:libyonder.a}" \
	${YONDER_COVERAGE:+-lgcov} -o "$work/static"
LD_LIBRARY_PATH=$libdir "$work/shared" || fail "a C++ program on the shared library"
"$work/static" || fail "a C program on the static library"

# C++11 has YD_INIT, and C++20 also YD_OPTIONS.
cat >"$work/options.cc" <<'C'
#include <yonder.h>

static bool holds(const yd_open_options *options, int wait_ms)
{
	return options->size == sizeof(*options) && options->wait_ms == wait_ms && !options->flags &&
	       !options->length;
}

int main(int count, char **)
{
	yd_open_options options = YD_INIT(yd_open_options);

#if __cplusplus >= 202002L
	if (!holds(YD_OPTIONS(yd_open_options, .wait_ms = count), count) ||
	    !holds(YD_OPTIONS(yd_open_options), 0))
		return 1;
#endif
	return !holds(&options, count - 1);
}
C
for compiler in g++ clang++; do
	for standard in c++11 c++20; do
		"$compiler" -std=$standard -O2 "${cflags[@]}" -fno-sanitize=all "$work/options.cc" \
			-o "$work/options"
		"$work/options" || fail "options in $standard, with $compiler"
	done
done

# The former names of enum yd_durability keep their values, but cannot pass quietly for a level.
cat >"$work/old.c" <<'C'
#include <yonder.h>

_Static_assert(YD_DURABLE_NEVER == 0 && YD_DURABLE_SYNC == 1 && YD_DURABLE_PMEM == 2, "changed");
C
said=$(cc "${cflags[@]}" -Wno-error -fsyntax-only "$work/old.c" 2>&1) || fail "$said"
for name in NEVER SYNC PMEM; do
	[[ $said =~ YD_DURABLE_${name}[^\ ]*\ is\ deprecated ]] || fail "no warning for YD_DURABLE_$name"
done

declared=$(grep -rh '^YD_API' "$prefix/include" | sed 's/(.*//; s/.*[ *]//' | sort)
exported=$(nm -D --defined-only "$libdir"/libyonder*.so | awk 'NF == 3 && $2 != "A" { print $3 }' |
	sed '/^__yonder_forward_.*MOD_/d; s/@.*//' | sort)
expect_none "names that are only declared (<) or only exported (>)" \
	"$(diff <(echo "$declared") <(echo "$exported") || true)"

# `yonder run` must not bring a second OpenSSL into a program.
preloaded=$(find "$prefix" -type f -name libibverbs.so.1)
[[ $preloaded ]] || fail "no library to preload is installed"
needs=$(ldd "$preloaded" && nm -D "$preloaded")
expect_none "uses of OpenSSL in the preloaded library" \
	"$(grep -E 'lib(ssl|crypto)\.|\b(SSL|EVP|BIO|OPENSSL|CRYPTO)_' <<<"$needs")"

links=$(grep -roE --include '*.md' '\]\([^)#:]+[)#]' "$prefix/share/doc/yonder")
matches "$links" 'python\.md:.*examples/python/'
matches "$links" 'heap\.md:.*include/yonder/heap\.h'
expect_none "dead links in the installed manual" "$(while IFS=: read -r page link; do
	[[ -e ${page%/*}/${link:2:-1} || ($link == */forward.h? && ! -e $YONDER_BUILD/libyonder-forward.so) ]] ||
		echo "$page: $link"
done <<<"$links")"

# A static library cannot hide its internal names, so they must not collide with a program's.
expect_none "global names without a prefix" \
	"$(nm -g --defined-only "$libdir/libyonder.a" | awk 'NF == 3 && $3 !~ /^(yd_|soft_|_)|\./')"
