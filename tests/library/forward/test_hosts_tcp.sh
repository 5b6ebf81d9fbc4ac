#!/bin/bash
# Files are forwarded between two hosts, where the library chooses addresses and links by itself.
# shellcheck source=tests/library/forward/lib.sh
source "$(dirname "$0")/lib.sh"

unset YONDER_LINK
# The I/O rank is alone on its host.
compare_writers 4 1 32768 --host "localhost:4,$YONDER_TEST_PEER_HOST:1"
# Each host has an I/O rank, but one has most of the compute ranks.
compare_writers 6 2 32768 --host "localhost:6,$YONDER_TEST_PEER_HOST:2"
# With 7 ranks, and 3 that write, some end a collective by sending, which this network of MPICH's
# defers. At the second thread level, a waiting compute rank may not call MPI.
export MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=sockets
for level in MULTIPLE SERIALIZED; do
	MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_$level \
		compare_writers 4 3 32768 --host "localhost:4,$YONDER_TEST_PEER_HOST:3"
done
