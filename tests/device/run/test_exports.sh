#!/bin/bash
# The device has every call of the system's libraries, however a program finds that call.
# shellcheck source=tests/support/run.sh
source "$(dirname "$0")/../../support/run.sh"

directory=$(dirname "$YONDER")/preload
ours=$directory/libibverbs.so.1
theirs=("$directory"/libsystem-*.so)

# symbols LIBRARY...: NAME@@VERSION for each public function in its default version
symbols() {
	nm -D --defined-only "$@" | awk '$2 == "T" && $3 ~ /@@/ && $3 !~ /PRIVATE/ { print $3 }' | sort
}

versions() {
	nm -D --defined-only "$@" | awk '$2 == "A" { print $3 }' | sort
}

matches "$(symbols "$ours")" '^ibv_create_qp@@IBVERBS_1\.1$'
equal "$(comm -23 <(symbols "${theirs[@]}") <(symbols "$ours"))" ''
equal "$(comm -23 <(versions "${theirs[@]}") <(versions "$ours"))" ''

unversioned=$(nm -D --defined-only "$ours" | awk '$2 != "A" && $3 !~ /@/ { print $3 }' | sort)
equal "$(nm -D --defined-only "${theirs[@]}" | sed -n 's/.* \(.*\)@@IBVERBS_PRIVATE.*/\1/p' |
	sort | comm -23 - <(echo "$unversioned"))" ''

# A name without a version hides that of any library, so only libc's and rdma-core's may be there,
# and AddressSanitizer's hook.
libc=$(ldd "$ours" | awk '$1 ~ /^libc\.so/ { print $3 }')
equal "$(comm -23 <(grep -Ev '^(_*(ibv|verbs)_|execute_ioctl$|__ioctl_final_|__asan_default_options$)' <<<"$unversioned") \
	<(nm -D --defined-only "$libc" | sed 's/.* //; s/@.*//' | sort))" ''

# Each name by which the libraries are opened leads to the device, and the rest is still there.
for name in libibverbs.so libibverbs.so.1 librdmacm.so librdmacm.so.1; do
	run /usr/bin/python3 - "$name" <<-'PYTHON'
		import ctypes, sys
		library, count = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
		for call in library.ibv_get_device_list, library.rdma_get_devices:
		    call(ctypes.byref(count))
		    assert count.value == 1, (sys.argv[1], call.__name__)
		assert library.rsocket and library.ibv_wc_status_str
	PYTHON
done

run /usr/bin/python3 - <<'PYTHON'
import errno
from ctypes import *

library = CDLL("libibverbs.so.1", use_errno=True)

def make(name, *arguments):
    call = library[name]
    call.restype = c_void_p
    return c_void_p(call(*arguments))

context = make("ibv_open_device", c_void_p.from_address(make("ibv_get_device_list", None).value))
pd, cm_id, space = make("ibv_alloc_pd", context), c_void_p(), create_string_buffer(256)
RDMA_PS_TCP = 0x106
assert library.rdma_create_id(None, byref(cm_id), None, RDMA_PS_TCP) == 0

for name, subject, wanted in [
    ("ibv_import_pd", context, 0),
    ("ibv_import_dm", context, 0),
    ("ibv_import_mr", pd, 0),
    ("ibv_reg_dmabuf_mr", pd, 0),
    ("ibv_resolve_eth_l2_from_gid", context, -errno.EOPNOTSUPP),
    ("rdma_join_multicast", cm_id, -1),
    ("rdma_leave_multicast", cm_id, -1),
    ("rdma_set_local_ece", cm_id, -1),
    ("rdma_get_remote_ece", cm_id, -1),
]:
    set_errno(0)
    got = library[name](subject, space, space, space, 0, 0)
    assert (got, get_errno()) == (wanted, errno.EOPNOTSUPP), (name, got, get_errno())
PYTHON
