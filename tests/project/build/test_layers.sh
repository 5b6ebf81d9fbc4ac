#!/bin/bash
# The boundaries between the layers of src/, and the order of the modules within core and channel.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

# The layers, from the bottom up. A row gives a layer, the higher layers that may include it, and
# the headers that they may include. The public headers of include/ are open to every higher layer.
layers='
base     *                       *
soft     device                  soft.h verbs.h verbs/device.h verbs/gid.h peer_mapping.h
soft     device                  debug/calls.h debug/capture.h debug/capture_file.h debug/fault.h
soft     device                  debug/port_counters.h debug/run_stats.h debug/suppress.h
soft     device                  debug/variables.h iwarp/wire.h
soft     preload                 soft.h settings.h verbs.h verbs/device.h verbs/gid.h verbs/sys.h
soft     preload                 debug/calls.h debug/capture.h debug/check.h debug/debug.h
soft     preload                 debug/fault.h debug/port_counters.h debug/variables.h
device   core                    device.h shm.h software.h
device   channel                 shm.h
device   cli                     adapter.h capture.h debug.h device.h
crypto   core,channel,store,cli  key.h keyring.h
crypto   copy                    keyring.h
core     *                       options.h
core     channel,store,copy,cli  ulp.h
core     python                  ulp.h
channel  store,copy              service.h
channel  cli                     protocol.h
channel  python                  nonblocking.h service.h
store    heap,python,cli         client/client.h
store    python                  server/message.h
store    copy                    disk/quota.h rights.h server/attach.h
store    copy,cli                name.h
heap     python,cli              access.h
copy     cli                     copy.h
forward
fortran
python
preload
cli
'

# Prints each forbidden include under the current directory. <yonder/NAME.h> belongs to layer NAME,
# and <yonder.h>, which includes them all, to the top one. Commits and locks are part of the store.
forbidden_includes() {
	# shellcheck disable=SC2016 # an awk program
	find src include -name '*.[ch]' -print0 | table=$layers xargs -0 awk '
		function directory(path) {
			if (path == "yonder.h")
				return top
			if (path ~ /^yonder\/(commit|lock)\.h$/)
				return "store"
			if (sub(/^yonder\//, "", path))
				sub(/\.h$/, "", path)
			else
				sub(/\/?[^\/]*$/, "", path)
			return path
		}
		function layer_of(path) {
			sub(/\/.*/, "", path)
			return path
		}
		function is_exported(header, user) {
			return header ~ /^yonder/ || (header, user) in exported || (header, "*") in exported ||
				(layer_of(header) "/*", "*") in exported
		}
		function report(why) {
			print FILENAME ":" FNR ": " why
		}
		BEGIN {
			rows = split(ENVIRON["table"], row, "\n")
			for (r = 1; r <= rows; r++) {
				if (!(words = split(row[r], word)))
					continue
				top = word[1]
				height[top] = r
				for (u = split(word[2], users, ","); u; u--)
					for (w = 3; w <= words; w++)
						exported[top "/" word[w], users[u]]
			}
		}
		FNR == 1 {
			from = directory(substr(FILENAME, index(FILENAME, "/") + 1))
			if (!(layer_of(from) in height))
				report("is in no layer")
		}
		/^[ \t]*#[ \t]*include/ && layer_of(from) in height {
			split($0, parts, /["<>]/)
			header = parts[2]
			to = directory(header)
			if (!(layer_of(to) in height) && /</)
				next
			if (!(layer_of(to) in height) || header ~ /\.\./)
				report(header " is not written from src/")
			else if (height[layer_of(to)] > height[layer_of(from)])
				report(header " is in a higher layer")
			else if (from ~ /^soft\/(shm|iwarp)/ && to ~ /^soft\/(shm|iwarp)/ && from != to)
				report(header " belongs to another link")
			else if (from ~ /^(store|copy)\// && to ~ /^(store\/(client|server)|copy\/.*)$/ &&
				 from != to)
				report(header " belongs to another side")
			else if (from == "preload" && layer_of(to) !~ /^(base|soft|preload)$/)
				report(header " is not part of the software device")
			else if (from == "forward" && to != "forward" &&
				 header !~ /^(yonder|base\/(clock|fd|signals)\.h$)/)
				report(header " is not in the public API")
			else if (FILENAME ~ /^include/ && header !~ /^yonder/)
				report(header " is not public")
			else if (layer_of(to) != layer_of(from) && !is_exported(header, layer_of(from)))
				report(header " is not exported to " layer_of(from))
		}'
}

# cycles OBJECT...: prints the objects that depend on each other by name. A call through a table of
# callbacks names no symbol, and so is no dependency.
cycles() {
	nm --print-file-name --portability --extern-only "$@" >"$work/symbols" || fail "nm failed"
	awk '
		{ sub(/.*\//, "", $1); sub(/:$/, "", $1) }
		$3 == "U" { user[++uses] = $1; symbol[uses] = $2; next }
		{ home[$2] = $1 }
		END {
			for (i = 1; i <= uses; i++)
				if (symbol[i] in home)
					print user[i], home[symbol[i]]
		}' "$work/symbols" >"$work/dependencies"
	[[ -s $work/dependencies ]] || echo "nm shows no dependency at all"
	{ tsort "$work/dependencies" >/dev/null || true; } 2>&1
}

# symbols_from PART LIBRARY: prints the symbols that PART defines, and LIBRARY defines or needs.
symbols_from() {
	nm --format=just-symbols --extern-only --defined-only "$1" >"$work/part" || fail "nm failed"
	nm --format=just-symbols --extern-only "$2" >"$work/library" || fail "nm failed"
	grep -xFf "$work/part" "$work/library" | grep '^[a-z]\w*$' || true
}

# ---- Each check catches what it is for ----

while read -r file included why; do
	rm -rf "$work/tree"
	mkdir -p "$work/tree/"{src,include,"$(dirname "$file")"}
	echo "#include $included" >"$work/tree/$file"
	matches "$(cd "$work/tree" && forbidden_includes)" "^$file:1: .*$why"
done <<'ROWS'
src/base/a.c            "soft/soft.h"                    higher layer
src/core/a.h            <store/server/server.h>          higher layer
src/core/a.c            <yonder/channel.h>               higher layer
src/store/a.c           <yonder.h>                       higher layer
src/store/a.c           "copy/copy.h"                    higher layer
src/core/a.c            "../store/server/server.h"       not written from src/
src/core/a.c            "core/../store/server/server.h"  not written from src/
src/core/a.c            "neighbour.h"                    not written from src/
src/soft/shm/a.c        "soft/iwarp/frame.h"             another link
src/store/client/a.c    "store/server/server.h"          another side
src/store/disk/a.c      "store/server/server.h"          another side
src/copy/sink/a.c       "copy/source/walk.h"             another side
src/preload/a.c         "core/conn.h"                    not part of the software device
src/forward/a.c         "core/conn.h"                    not in the public API
src/attic/a.c           <stdio.h>                        in no layer
include/yonder/core.h   <yonder/store.h>                 higher layer
include/yonder/store.h  "core/conn.h"                    not public
src/channel/a.c         "core/internal.h"                not exported to channel
src/heap/a.c            "store/server/attach.h"          not exported to heap
src/core/a.c            "soft/soft.h"                    not exported to core
src/cli/a.c             <soft/soft.h>                    not exported to cli
src/preload/a.c         "soft/link.h"                    not exported to preload
ROWS

# object NAME CALLEE: an object whose function NAME calls CALLEE.
object() {
	cc -c -x c - -o "$work/$1.o" <<<"void $2(void); void $1(void) { $2(); }"
}

object a b
object b c
object c d
equal "$(cycles "$work"/{a,b,c}.o)" ''
equal "$(symbols_from "$work"/{b,b}.o)" b
equal "$(symbols_from "$work"/{b,a}.o)" b
equal "$(symbols_from "$work"/{a,b}.o)" ''
object c a
matches "$(cycles "$work"/{a,b,c}.o)" 'b\.o'

# ---- The tree ----

cd "$top"
expect_none "forbidden includes" "$(forbidden_includes)"

while read -ra row; do
	for header in "${row[@]:2}"; do
		[[ $header == '*' || -e src/${row[0]}/$header ]] ||
			fail "the table lists ${row[0]}/$header, which does not exist"
	done
done <<<"$layers"

found=$(symbols_from "$YONDER_BUILD"/{libyonder_copy.a,libyonder.a})
expect_none "part of copy/ in libyonder" "$found"

# The objects are found by their sources, since a build directory keeps those of deleted files.
for layer in core channel; do
	objects=("src/$layer"/*.c)
	objects=("${objects[@]/#/$YONDER_BUILD/CMakeFiles/yonder_library_objects.dir/}")
	found=$(cycles "${objects[@]/%/.o}")
	expect_none "cycle between the modules of $layer/" "$found"
done
