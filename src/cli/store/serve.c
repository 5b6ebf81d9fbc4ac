/* `yonder serve`: runs a server for regions and copies until a signal stops it. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/io.h"
#include "base/log.h"
#include "base/wait.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/network.h"
#include "cli/store/keys_file.h"
#include "cli/store/notify.h"
#include "copy/copy.h"

/* ---- The log. No peer can flood it, and a stalled reader stalls no peer ---- */

/* At most this much is written in each interval. */
#define BATCH_MAX (16 << 10)
#define INTERVAL (250 * YD_MS)
#define STAMP_MAX 32

static struct {
	pthread_t writer;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	bool batching, stopping, stopped;
	uint64_t omitted;
	size_t length;
	char batch[BATCH_MAX];
} logger = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static const char *timestamp(char text[STAMP_MAX])
{
	time_t now = time(NULL);
	struct tm parts;

	if (!gmtime_r(&now, &parts) || !strftime(text, STAMP_MAX, "%FT%TZ", &parts))
		return "?";
	return text;
}

/*
 * Avoids stdio, whose lock a stalled write would hold. Errors are ignored: the server carries on.
 */
static void write_out(const char *text, size_t length)
{
	(void)yd_write_all(STDERR_FILENO, text, length, NULL);
}

static void add_line(void *user, enum yd_log_level level, const char *line)
{
	char when[STAMP_MAX];
	size_t room, length;

	(void)user;
	(void)level;
	pthread_mutex_lock(&logger.lock);
	room = sizeof(logger.batch) - logger.length;
	length = (size_t)snprintf(logger.batch + logger.length, room, "%s %s\n", timestamp(when),
				  line);
	if (length < room)
		logger.length += length;
	else
		logger.omitted++;
	if (!logger.batching) {
		write_out(logger.batch, logger.length);
		logger.length = 0;
	}
	pthread_cond_broadcast(&logger.changed);
	pthread_mutex_unlock(&logger.lock);
}

/* Call write_batch() and await() with the lock held. */
static void write_batch(void)
{
	char text[BATCH_MAX + 4 * STAMP_MAX], when[STAMP_MAX];
	size_t length = logger.length;

	memcpy(text, logger.batch, length);
	if (logger.omitted)
		length += (size_t)snprintf(text + length, sizeof(text) - length,
					   "%s lines left out: %" PRIu64 "\n", timestamp(when),
					   logger.omitted);
	logger.length = 0;
	logger.omitted = 0;
	pthread_mutex_unlock(&logger.lock);
	write_out(text, length);
	pthread_mutex_lock(&logger.lock);
}

static void await(const bool *condition, uint64_t duration)
{
	uint64_t deadline = yd_now() + duration;

	while (!*condition && yd_cond_wait_until(&logger.changed, &logger.lock, deadline))
		continue;
}

static void *run_writer(void *unused)
{
	pthread_mutex_lock(&logger.lock);
	while (logger.length || !logger.stopping) {
		if (logger.length) {
			write_batch();
			await(&logger.stopping, INTERVAL);
		} else {
			pthread_cond_wait(&logger.changed, &logger.lock);
		}
	}
	logger.stopped = true;
	pthread_cond_broadcast(&logger.changed);
	pthread_mutex_unlock(&logger.lock);
	return unused;
}

/* Sends the library's warnings to stderr. Call it before any other thread starts. */
static int log_start(void)
{
	int rc = pthread_create(&logger.writer, NULL, run_writer, NULL);

	if (rc)
		return yd_fail(-rc, "cannot start the log's thread: %s", strerror(rc));
	return yd_log_set_callback(0, add_line, NULL);
}

/* Until this call lines are written at once, so that a journal replay is logged before it runs. */
static void log_start_batching(void)
{
	pthread_mutex_lock(&logger.lock);
	logger.batching = true;
	pthread_mutex_unlock(&logger.lock);
}

/* Waits up to a second for the remaining lines to be written. */
static void log_stop(void)
{
	bool stopped;

	pthread_mutex_lock(&logger.lock);
	logger.stopping = true;
	pthread_cond_broadcast(&logger.changed);
	await(&logger.stopped, YD_SECOND);
	stopped = logger.stopped;
	pthread_mutex_unlock(&logger.lock);
	if (stopped)
		pthread_join(logger.writer, NULL);
	else
		pthread_detach(logger.writer);
}

/* ---- The server ---- */

#define REPEATS_MAX 256

/* The values of an option that may be repeated. NULL follows the last. */
struct repeated {
	size_t count;
	const char *values[REPEATS_MAX + 1];
};

static struct repeated addresses, devices;
static const char *keys_file;
static bool read_only;
static uint64_t max_clients, max_open, max_commit, quota;
static enum yd_recovery recovery;

static int parse_repeated(const char *text, void *value)
{
	struct repeated *list = value;

	if (list->count == REPEATS_MAX)
		return yd_fail(-EINVAL, "it may be given at most %d times", REPEATS_MAX);
	return cli_parse_text(text, (void *)&list->values[list->count++]) ? -EINVAL : CLI_APPENDED;
}

static int parse_listen(const char *text, void *value)
{
	cli_warn_of_listen_address(text);
	return parse_repeated(text, value);
}

static int parse_device(const char *text, void *value)
{
	const char *equals = strchr(text, '=');

	if (!equals || equals == text || !equals[1])
		return yd_fail(-EINVAL, "'%s' is not NAME=PATH", text);
	return parse_repeated(text, value);
}

static int parse_up_to(const char *text, uint64_t *value, uint64_t most)
{
	int rc = cli_parse_size(text, value);

	if (!rc && (!*value || *value > most))
		return yd_fail(-EINVAL, "'%s' is not between 1 and %" PRIu64, text, most);
	return rc;
}

static int parse_clients(const char *text, void *value)
{
	return parse_up_to(text, value, INT_MAX);
}

static int parse_open(const char *text, void *value)
{
	return parse_up_to(text, value, YD_OPEN_MAX);
}

static int parse_bytes(const char *text, void *value)
{
	return parse_up_to(text, value, INT64_MAX);
}

static int parse_recovery(const char *text, void *value)
{
	enum yd_recovery *choice = value;

	if (strcmp(text, "finish") == 0)
		*choice = YD_RECOVER_FINISH;
	else if (strcmp(text, "discard") == 0)
		*choice = YD_RECOVER_DISCARD;
	else
		return yd_fail(-EINVAL, "'%s' is not finish or discard", text);
	return 0;
}

/* The keys come last, since the log leaves out the end of a long list. */
static void log_reload(struct yd_keyring *keys, size_t count)
{
	struct yd_credential *key;

	yd_log(YD_LOG_WARN, "reloaded %s: %zu %s", keys_file, count, count == 1 ? "key" : "keys");
	for (size_t i = 0; (key = yd_keyring_at(keys, i)); i++) {
		yd_log(YD_LOG_WARN, "key '%s': %s, prefix '/%s'", key->name,
		       key->read_only ? "ro" : "rw", key->prefix ? key->prefix : "");
		yd_credential_release(key);
	}
}

static void reload_keys(struct yd_copy_server *server, const char *directory,
			struct yd_keyring *keys)
{
	size_t count;

	if (!keys)
		yd_log(YD_LOG_WARN, "there is nothing to reload without --keys");
	else if (cli_keys_load(keys_file, directory, keys, &count))
		yd_log(YD_LOG_WARN, "the old keys stay: %s", yd_error_text());
	else if (yd_copy_server_apply_keys(server))
		yd_log(YD_LOG_WARN, "cannot drop the old keys' clients: %s", yd_error_text());
	else
		log_reload(keys, count);
}

static int announce(const struct yd_copy_server *server)
{
	const char *address;

	for (size_t i = 0; (address = yd_copy_server_address(server, i)); i++)
		printf("listening on %s\n", address);
	if (fflush(stdout) || ferror(stdout))
		return yd_fail(-EIO, "cannot write to standard output: %m");
	cli_notify("READY=1");
	return 0;
}

/* keys is NULL without a keys file. */
static int serve(const char *directory, struct yd_keyring *keys, sigset_t *signals)
{
	struct yd_copy_server *server;
	struct yd_server_options settings = cli_server_options(directory);
	int status, received, rc;

	settings.read_only = read_only;
	settings.no_messages = true;
	settings.max_clients = (unsigned)max_clients;
	settings.max_open = (unsigned)max_open;
	settings.max_commit = max_commit;
	settings.quota = quota;
	settings.recovery = recovery;
	settings.devices = devices.values;
	settings.more_addresses = addresses.values + 1;
	rc = yd_copy_server_start_with(addresses.values[0], &settings, keys, &server);
	if (rc)
		return cli_report(rc);
	if (settings.key_file && cli_file_is_served(settings.key_file, directory))
		yd_log(YD_LOG_WARN,
		       "the key file %s is in the served directory, where clients can "
		       "read or replace it; move it",
		       settings.key_file);
	log_start_batching();
	status = cli_report(announce(server));
	while (status == CLI_DONE && !sigwait(signals, &received)) {
		if (received != SIGHUP) {
			yd_log(YD_LOG_WARN, "stopping on %s",
			       received == SIGINT ? "SIGINT" : "SIGTERM");
			break;
		}
		cli_notify("RELOADING=1");
		reload_keys(server, directory, keys);
		cli_notify("READY=1");
	}
	cli_notify("STOPPING=1");
	/* A second SIGINT or SIGTERM does not wait for the disk. */
	sigdelset(signals, SIGHUP);
	pthread_sigmask(SIG_UNBLOCK, signals, NULL);
	rc = yd_copy_server_stop(server);
	return rc ? cli_report(rc) : status;
}

static int serve_with_keys(const char *directory, sigset_t *signals)
{
	struct yd_keyring *keys = NULL;
	size_t count;
	int status, rc = yd_keyring_create(&keys);

	if (!rc)
		rc = cli_keys_load(keys_file, directory, keys, &count);
	status = rc ? cli_report(rc) : serve(directory, keys, signals);
	yd_keyring_release(keys);
	return status;
}

static int run(char **operands)
{
	sigset_t signals;
	int status;

	if (!*operands[0])
		return cli_usage("DIR is empty");
	if (keys_file && cli_network.key_file)
		return cli_usage(
			"--keys and --key-file exclude each other; list that key in the keys file");
	cli_raise_file_limit();
	/* The server's threads take turns to admit clients, and each arena would keep its peak. */
	mallopt(M_ARENA_MAX, 1);
	signal(SIGPIPE, SIG_IGN); /* the server outlives whoever reads its log */
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* Otherwise SIGHUP ends the server, as scripts and closing terminals expect. */
	if (keys_file || cli_notify_socket())
		sigaddset(&signals, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	status = cli_report(log_start());
	if (status != CLI_DONE)
		return status;
	status = keys_file ? serve_with_keys(operands[0], &signals)
			   : serve(operands[0], NULL, &signals);
	log_stop();
	return status;
}

static const struct cli_option options[] = {
	{ "listen", "[HOST:]PORT", "repeatable; :0 picks a port (default: 127.0.0.1:7477)",
	  parse_listen, &addresses },
	{ "device", "NAME=PATH", "serve a block device as a region; repeatable", parse_device,
	  &devices },
	{ "keys", "FILE", "accept only its keys; SIGHUP reloads it", cli_parse_text,
	  (void *)&keys_file },
	{ "read-only", NULL, "refuse every change", cli_parse_flag, &read_only },
	{ "max-clients", "N", "clients at once (default: 4096)", parse_clients, &max_clients },
	{ "max-open", "N", "open regions of one client (default and most: 4096)", parse_open,
	  &max_open },
	{ "max-commit", "SIZE", "bytes in one commit (default: 64G)", parse_bytes, &max_commit },
	{ "quota", "SIZE", "the sum of all regions' sizes (default: none)", parse_bytes, &quota },
	{ "recover", "finish|discard", "an interrupted commit whose files have changed since",
	  parse_recovery, &recovery },
	{ 0 },
};

const struct cli_command cli_serve = {
	.name = "yonder serve",
	.operands = "DIR",
	.summary = "Serve the files of a directory as regions, and to 'yonder cp'",
	.details = "Prints 'listening on HOST:PORT' once clients can connect, and runs until\n"
		   "SIGINT or SIGTERM. Clients on other hosts need --listen 0.0.0.0 or [::], and\n"
		   "a copy of the key file. Refusals and lost clients are logged on standard\n"
		   "error. The file of --keys has a line for each key:\n"
		   "NAME ro|rw KEY_FILE [PREFIX].\n",
	.min_operands = 1,
	.max_operands = 1,
	.options = { options, cli_network_options },
	.aliases =
		CLI_ALIASES({ "--r", "read-only" }, { "--re", "read-only" }, { "--k", "key-file" },
			    { "--ke", "key-file" }, { "--key", "key-file" }),
	.run = run,
};
