/*
 * A write-ahead log in this process's memory, replicated to a standby's disk. Each line of input
 * becomes a record, and "durable N" is printed once the first N would survive a power cut there.
 *
 * An append is a write and a durable flush. Up to WINDOW of them are under way at once, so one sync
 * can serve many. If the standby goes away, the primary connects again, checks that it still has
 * all that it acknowledged, and resends the rest. A new primary recovers the log from the standby:
 * each checksum covers the one before it, so the log ends at the first torn or missing record.
 * There must be one primary at a time.
 *
 *   yonder serve DIRECTORY --listen 127.0.0.1:7477
 *   seq 1000 | wal 127.0.0.1:7477
 */
#include <poll.h>

#include "example.h"

enum { CAPACITY = 4096, WINDOW = 32, PATIENCE_MS = 60000 };
enum { TAG_WRITE, TAG_FLUSH };

struct record {
	uint64_t checksum;
	char text[120];
};

static struct record records[CAPACITY];
static size_t durable, posted, appended; /* counts of records, each no more than the next */

static struct yd_queue *queue;
static struct yd_region *region;
static struct yd_client *client;
static struct yd_remote *standby;

/* FNV-1a, carried on from the record before. */
static uint64_t checksum(size_t index)
{
	uint64_t sum = index ? records[index - 1].checksum : 0xcbf29ce484222325;

	for (size_t i = 0; i < sizeof(records->text); i++)
		sum = (sum ^ (uint8_t)records[index].text[i]) * 0x100000001b3;
	return sum;
}

static int open_standby(const char *address)
{
	int rc = yd_client_connect(
		address, YD_OPTIONS(yd_conn_options, .queue = queue, .retry_ms = PATIENCE_MS),
		&client);

	if (rc)
		return rc;
	return yd_client_open(client, "wal",
			      YD_OPTIONS(yd_open_options, .flags = YD_CREATE | YD_NEED_DURABLE,
					 .length = sizeof(records)),
			      &standby);
}

static void recover(void)
{
	check(yd_read(standby, 0, sizeof(records), records));
	while (appended < CAPACITY && records[appended].checksum == checksum(appended))
		appended++;
	/* What can be read may not have reached the disk. */
	check(yd_flush(standby, 0, sizeof(records), YD_DURABLE));
	durable = posted = appended;
	printf("recovered %zu\n", durable);
}

static int audit(void)
{
	static struct record copy[CAPACITY];
	int rc = yd_read(standby, 0, durable * sizeof(*copy), copy);

	if (!rc && memcmp(copy, records, durable * sizeof(*copy)))
		errx(1, "the standby has lost records that it acknowledged");
	return rc;
}

static void resume(const char *address)
{
	struct yd_conn *conn;

	check(yd_client_conn(client, &conn));
	warnx("lost the standby: %s", failure_of(conn));
	yd_client_close(client); /* and with it the events of the appends under way */
	check(open_standby(address));
	check(audit());
	posted = durable; /* those may or may not have landed, and writing twice does no harm */
	printf("resumed at %zu\n", durable);
}

/* Returns false at the end of the input. */
static bool append_line(void)
{
	struct record record = { 0 };

	if (!fgets(record.text, sizeof(record.text), stdin)) {
		if (ferror(stdin))
			err(1, "standard input");
		return false;
	}
	if (!memchr(record.text, '\n', sizeof(record.text)) && !feof(stdin))
		errx(1, "a line is longer than %zu bytes", sizeof(record.text) - 2);
	if (appended == CAPACITY)
		errx(1, "the log is full: it holds %d records", CAPACITY);
	records[appended] = record;
	records[appended].checksum = checksum(appended);
	appended++;
	return true;
}

static int post_next(void)
{
	uint64_t length = sizeof(*records), offset = posted++ * length;
	int rc = yd_post_write(standby, offset, region, offset, length, YD_MORE, TAG_WRITE);

	return rc ? rc : yd_post_flush(standby, offset, length, YD_DURABLE, 0, TAG_FLUSH);
}

/* Operations complete in order, so each flush extends the durable part by one record. */
static int take_result(void)
{
	struct yd_event event = next_result(queue);

	if (event.status || event.type == YD_EVENT_CLOSED)
		return -ESTALE;
	if (event.tag == TAG_FLUSH)
		printf("durable %zu\n", ++durable);
	return 0;
}

/* Waiting for input is right only when no acknowledgement is owed. */
static bool should_read(void)
{
	struct pollfd input = { .fd = fileno(stdin), .events = POLLIN };

	return durable == appended ||
	       (appended < CAPACITY && appended - durable < WINDOW && poll(&input, 1, 0) > 0);
}

static void replicate(const char *address)
{
	for (bool more = true; more || durable < appended;) {
		int rc = 0;

		if (posted < appended)
			rc = post_next();
		else if (more && should_read())
			more = append_line();
		else
			rc = take_result();
		if (rc == -ESTALE)
			resume(address);
		else
			check(rc);
	}
}

int main(int argc, char **argv)
{
	struct yd_context *context;

	if (argc != 2)
		errx(2, "usage: wal ADDRESS <LINES");
	setvbuf(stdin, NULL, _IONBF, 0); /* so that poll() sees all the unread input */
	setvbuf(stdout, NULL, _IOLBF, 0);
	check(yd_context_create(NULL, &context));
	check(yd_queue_create(context, &queue));
	check(yd_region_register(context, records, sizeof(records), NULL, &region));
	check(open_standby(argv[1]));
	recover();
	replicate(argv[1]);
	if (audit())
		resume(argv[1]);
	check(yd_client_close(client));
	check(yd_context_destroy(context));
	return 0;
}
