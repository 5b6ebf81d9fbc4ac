/* `yonder bench`: checks the options, and chooses what to measure against. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/commands.h"
#include "cli/network.h"

#define BATCH_MAX (1 << 20)

const char *const bench_op_names[] = {
	[BENCH_WRITE] = "write", [BENCH_READ] = "read",	  [BENCH_SEND] = "send",
	[BENCH_FADD] = "fadd",	 [BENCH_FLUSH] = "flush",
};

const char *const bench_memory_names[] = { [BENCH_SHARED] = "shared", [BENCH_PRIVATE] = "private" };

struct bench_settings bench_settings;

static unsigned op = BENCH_WRITE;
static const char *address, *peer;

static int parse_op(const char *text, void *value)
{
	return cli_parse_choice(text, bench_op_names, ARRAY_LEN(bench_op_names), value);
}

static int parse_memory(const char *text, void *value)
{
	return cli_parse_choice(text, bench_memory_names, ARRAY_LEN(bench_memory_names), value);
}

static int parse_working_set(const char *text, void *value)
{
	const uint64_t *size = value;
	int rc = cli_parse_size(text, value);

	if (rc == 0 && *size == 0)
		return yd_fail(-EINVAL, "'%s' has no room for an operation", text);
	return rc;
}

static int parse_batch(const char *text, void *value)
{
	const uint64_t *count = value;

	if (cli_parse_size(text, value) || *count == 0 || *count > BATCH_MAX)
		return yd_fail(-EINVAL, "'%s' is not a count from 1 to %d", text, BATCH_MAX);
	return 0;
}

/* Every page is touched, so a working set beyond the host's memory would end in the OOM killer. */
static int check_working_set(unsigned local_ends)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	uint64_t working_set = bench_settings.working_set;
	unsigned buffers = 2 * local_ends;

	if (working_set && working_set < timing_settings.size)
		return cli_usage("--working-set is %" PRIu64 " bytes, fewer than the %" PRIu64
				 " of one operation; raise it, or lower --size",
				 working_set, timing_settings.size);
	if (working_set > memory / buffers)
		return cli_usage("--working-set needs %u buffers of %" PRIu64
				 " bytes, but this host's memory has only %" PRIu64,
				 buffers, working_set, memory);
	return CLI_DONE;
}

static int run(char **operands)
{
	const char *url = operands[0];
	int status;

	if (op == BENCH_FADD && !timing_settings.size)
		timing_settings.size = sizeof(uint64_t);
	if (op == BENCH_FADD && timing_settings.size != sizeof(uint64_t))
		return cli_usage("fadd works on a word of 8 bytes; leave out --size");
	if (url && op == BENCH_SEND)
		return cli_usage("a server takes no messages; leave out the URL to measure send");
	if (url && address)
		return cli_usage("--listen is for the peer that bench starts when given no URL");
	if (peer && (url || op == BENCH_FLUSH))
		return cli_usage("--peer goes with neither a URL nor flush");
	timing_prepare();
	status = check_working_set(url || peer || op == BENCH_FLUSH ? 1 : 2);
	if (status != CLI_DONE)
		return status;
	if (url)
		return bench_with_url(op, url);
	if (!address)
		address = "127.0.0.1:0";
	if (peer && strcmp(peer, "listen") == 0)
		return bench_as_remote_peer(op, address);
	if (peer)
		return bench_with_remote_peer(op, peer);
	if (op == BENCH_FLUSH)
		return bench_with_own_server(op, address);
	return bench_with_peer(op, address);
}

static const struct cli_option options[] = {
	{ "op", "OP", "write (default), read, send, fadd, or flush: a durable write", parse_op,
	  &op },
	TIMING_OPTIONS,
	{ "memory", "shared|private", "the library's memory (default), or the program's own",
	  parse_memory, &bench_settings.memory },
	{ "working-set", "SIZE", "scatter the operations over this much memory at each end",
	  parse_working_set, &bench_settings.working_set },
	{ "batch", "N", "run in steps of N operations, each until all have taken effect",
	  parse_batch, &bench_settings.batch },
	{ "json", NULL, "print one JSON object", cli_parse_flag, &timing_settings.json },
	{ "listen", "HOST:PORT", "where the peer process listens (default: 127.0.0.1:0)",
	  cli_parse_text, (void *)&address },
	{ "peer", "listen|ADDR", "be one end; only make test-adapter uses this", cli_parse_text,
	  (void *)&peer },
	{ 0 },
};

const struct cli_command cli_bench = {
	.name = "yonder bench",
	.operands = "[URL]",
	.summary = "Measure latency or bandwidth",
	.details = "Without a URL, starts a peer process on another CPU; for flush, that serves\n"
		   "a directory in $TMPDIR or /var/tmp. In lat mode, write and send are half a\n"
		   "ping-pong, and the others a round trip.\n\n"
		   "With a URL, uses that region, or makes it for the run. A region that holds\n"
		   "data is only read. Here a write is a round trip, and there is no send.\n\n"
		   "An operation counts when it has completed, and the data is verified at the\n"
		   "end. Operations faster than 2 us are timed in groups.\n\n"
		   "  yonder bench --op write --size 1M --mode bw --link tcp\n"
		   "  yonder bench --memory private --working-set 256M --size 256 --batch 1024\n",
	.max_operands = 1,
	.options = { options, cli_network_options },
	.aliases = CLI_ALIASES({ "--m", "mode" }),
	.run = run,
};
