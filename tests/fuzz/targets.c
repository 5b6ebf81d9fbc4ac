/* The targets that need no MPI. forward/targets.c has the others. */
#include "base/error.h"
#include "fuzz.h"

const struct target targets[] = {
	{ "answer", fuzz_answer },
	{ "capture", fuzz_capture },
	{ "channel", fuzz_channel },
	{ "copy", fuzz_copy },
	{ "descriptor", fuzz_descriptor },
	{ "fault", fuzz_fault },
	{ "heap", fuzz_heap },
	{ "iwarp", fuzz_iwarp },
	{ "iwarp_tls", fuzz_iwarp_tls },
	{ "journal", fuzz_journal },
	{ "keys", fuzz_keys },
	{ "nc", fuzz_nc },
	{ "reply", fuzz_reply },
	{ "request", fuzz_request },
	{ "ring", fuzz_ring },
	{ "shm", fuzz_shm },
	{ "stored", fuzz_stored },
	{ "tls", fuzz_tls },
	{ "tunnel", fuzz_tunnel },
	{ "url", fuzz_url },
	{ "wire", fuzz_wire },
	{ NULL },
};

const char *last_error(void)
{
	return yd_error_text();
}
