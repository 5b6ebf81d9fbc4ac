/*
 * What encryption costs on loopback TCP. The subjects take turns in the same two processes, on the
 * same memory. Both ends follow one fixed schedule, so they exchange no commands.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "benchmarks.h"
#include "cli/bench/peer.h"

#define BLOCK ((size_t)1 << 20)
#define BLOCKS 256
#define BATCH 16
#define ECHOES 1000
#define LATER_CONNECTIONS 9
#define CONNECT_PAUSE_US 5000
#define STREAM_BUFFER (128 << 10)

enum subject { ENCRYPTED, CLEAR, STREAM, SUBJECTS };
enum op { WRITE, READ, SEND, ECHO, OPS };

static const char *const subject_names[] = { "yonder", "clear", "OpenSSL stream" };
static const char *const op_names[] = { "write, 1 MiB x 16", "read, 1 MiB x 16",
					"messages, 1 MiB x 16", "echo, 64 B" };

static bool is_server;
static char *memory;
static struct yd_context *context;
static struct yd_queue *queue;
static struct yd_region *region;
static struct yd_channel *channels[STREAM];
static struct yd_remote *remotes[STREAM];
static int stream_sockets[2];
static SSL *stream;

static void check_system(bool ok, const char *what)
{
	if (!ok)
		exit_on_error(yd_fail(yd_errno(), "cannot %s: %m", what));
}

/* ---- The bare stream: blocking sockets, with several records in each system call ---- */

static void check_openssl(bool ok)
{
	if (!ok)
		exit_on_error(yd_fail(-EIO, "the OpenSSL stream failed: %s",
				      ERR_error_string(ERR_get_error(), NULL)));
}

static void connect_sockets(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *name = (struct sockaddr *)&address;
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t length = sizeof(address);

	check_system(listener >= 0 && client >= 0 && !bind(listener, name, length) &&
			     !listen(listener, 1) && !getsockname(listener, name, &length) &&
			     !connect(client, name, length),
		     "connect on loopback");
	stream_sockets[0] = client;
	stream_sockets[1] = accept(listener, NULL, NULL);
	check_system(stream_sockets[1] >= 0, "accept on loopback");
	close(listener);
}

static unsigned find_key(SSL *ssl, const char *identity, unsigned char *key, unsigned capacity)
{
	(void)ssl;
	(void)identity;
	memset(key, 1, YD_MIN(capacity, 32U));
	return YD_MIN(capacity, 32U);
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_capacity,
			  unsigned char *key, unsigned capacity)
{
	(void)snprintf(identity, identity_capacity, "bench");
	return find_key(ssl, hint, key, capacity);
}

static void start_stream(void)
{
	SSL_CTX *settings = SSL_CTX_new(TLS_method());
	BIO *buffer = BIO_new(BIO_f_buffer());
	int fd = stream_sockets[is_server];

	close(stream_sockets[!is_server]);
	check_system(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)),
		     "set TCP_NODELAY");
	check_openssl(settings && SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) &&
		      SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256") && buffer &&
		      BIO_set_write_buffer_size(buffer, STREAM_BUFFER));
	SSL_CTX_set_psk_client_callback(settings, offer_key);
	SSL_CTX_set_psk_server_callback(settings, find_key);
	SSL_CTX_set_read_ahead(settings, 1);
	SSL_CTX_set_default_read_buffer_len(settings, STREAM_BUFFER);
	stream = SSL_new(settings);
	check_openssl(stream);
	SSL_set_bio(stream, BIO_new_socket(fd, BIO_NOCLOSE),
		    BIO_push(buffer, BIO_new_socket(fd, BIO_NOCLOSE)));
	check_openssl((is_server ? SSL_accept(stream) : SSL_connect(stream)) == 1);
}

/* ---- Transfers ---- */

static void send_bytes(enum subject subject, const char *bytes, size_t length)
{
	if (subject == STREAM)
		check_openssl(SSL_write_ex(stream, bytes, length, &length) &&
			      BIO_flush(SSL_get_wbio(stream)) == 1);
	else
		exit_on_error(yd_channel_send(channels[subject], bytes, length));
}

static void receive_bytes(enum subject subject, char *bytes, size_t length)
{
	for (size_t done = 0, count = 0; done < length; done += count)
		if (subject == STREAM)
			check_openssl(SSL_read_ex(stream, bytes + done, length - done, &count));
		else
			exit_on_error(yd_channel_recv(channels[subject], length - done, -1,
						      bytes + done, &count));
}

static void echo(enum subject subject)
{
	char bytes[64] = { 0 };

	if (!is_server)
		send_bytes(subject, bytes, sizeof(bytes));
	receive_bytes(subject, bytes, sizeof(bytes));
	if (is_server)
		send_bytes(subject, bytes, sizeof(bytes));
}

static void post_batch(enum subject subject, enum op op, size_t first)
{
	struct yd_event events[BATCH];
	size_t count;

	for (size_t i = 0; i < BATCH; i++) {
		unsigned flags = i + 1 < BATCH ? YD_MORE : 0;
		size_t at = (first + i) * BLOCK;

		if (op == SEND)
			exit_on_error(yd_channel_post_send(channels[subject], memory + at, BLOCK,
							   flags, 0));
		else if (op == READ)
			exit_on_error(
				yd_post_read(remotes[subject], at, region, at, BLOCK, flags, 0));
		else
			exit_on_error(
				yd_post_write(remotes[subject], at, region, at, BLOCK, flags, 0));
	}
	for (size_t done = 0; done < BATCH;) {
		exit_on_error(yd_queue_poll(queue, BATCH, -1, events, &count));
		for (size_t i = 0; i < count; i++) {
			if (events[i].status)
				exit_on_error(yd_fail(events[i].status, "a transfer failed: %s",
						      strerror(-events[i].status)));
			done += events[i].type == YD_EVENT_DONE;
		}
	}
}

static bool is_source(enum op op)
{
	return is_server == (op == READ);
}

static void move_memory(enum subject subject, enum op op)
{
	for (size_t i = 0; i < BLOCKS; i++) {
		if (subject != STREAM && !is_server) {
			if (i % BATCH == 0)
				post_batch(subject, op, i);
		} else if (subject == STREAM && is_source(op)) {
			send_bytes(subject, memory + i * BLOCK, BLOCK);
		} else if (subject == STREAM || op == SEND) {
			receive_bytes(subject, memory + i * BLOCK, BLOCK);
		}
	}
}

/* Gives GB/s. The last byte of each block shows that this pass brought it. */
static double time_bulk(enum subject subject, enum op op)
{
	static char pass;
	uint64_t start, elapsed;

	pass++;
	for (size_t i = 1; is_source(op) && i <= BLOCKS; i++)
		memory[i * BLOCK - 1] = pass;
	echo(subject);
	start = yd_now();
	move_memory(subject, op);
	echo(subject);
	elapsed = yd_now() - start;
	for (size_t i = 1; !is_source(op) && i <= BLOCKS; i++)
		if (memory[i * BLOCK - 1] != pass)
			exit_on_error(yd_fail(-EIO, "'%s' gave wrong data", op_names[op]));
	return (double)(BLOCKS * BLOCK) / (double)elapsed;
}

/* Gives microseconds. */
static double time_echoes(enum subject subject)
{
	uint64_t start;

	echo(subject);
	start = yd_now();
	for (unsigned i = 0; i < ECHOES; i++)
		echo(subject);
	return (double)(yd_now() - start) / ECHOES / 1e3;
}

static void measure_transfers(enum op op)
{
	enum subject end = op == ECHO ? STREAM : SUBJECTS;
	struct rounds results[SUBJECTS] = { 0 };

	for (unsigned round = 0; round < rounds_wanted; round++)
		for (enum subject subject = 0; subject < end; subject++)
			rounds_add(&results[subject],
				   op == ECHO ? time_echoes(subject) : time_bulk(subject, op));
	for (enum subject subject = 0; !is_server && subject < end; subject++)
		print_sample(op_names[op], YD_LINK_AUTO, subject_names[subject],
			     rounds_median(&results[subject]), op == ECHO ? "us" : "GB/s");
}

static void run_schedule(void)
{
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
	struct yd_conn *conn;
	size_t length;

	memory = aligned_alloc(4096, BLOCKS * BLOCK);
	check_system(memory, "allocate memory");
	memset(memory, 0xff, BLOCKS * BLOCK);
	exit_on_error(yd_region_register(
		context, memory, BLOCKS * BLOCK,
		YD_OPTIONS(yd_region_options, .access = YD_READ | YD_WRITE), &region));
	for (enum subject subject = 0; subject < STREAM; subject++) {
		exit_on_error(yd_channel_conn(channels[subject], &conn));
		if (is_server) {
			exit_on_error(yd_region_export(region, conn, YD_DESCRIPTOR_YONDER,
						       descriptor, &length));
			exit_on_error(yd_channel_send(channels[subject], descriptor, length));
		} else {
			exit_on_error(yd_channel_recv(channels[subject], sizeof(descriptor), -1,
						      descriptor, &length));
			exit_on_error(yd_remote_import(conn, YD_DESCRIPTOR_YONDER, descriptor,
						       length, &remotes[subject]));
		}
	}
	start_stream();
	for (enum op op = 0; op < OPS; op++)
		measure_transfers(op);
}

/* ---- Connecting ---- */

static void create_queue(void)
{
	exit_on_error(yd_context_create(NULL, &context));
	exit_on_error(yd_queue_create(context, &queue));
}

/* Gives milliseconds. */
static double connect_channel(const char *address, enum subject subject)
{
	const struct yd_conn_options *options =
		YD_OPTIONS(yd_conn_options, .queue = queue, .link = YD_LINK_TCP,
			   .encrypt = subject == ENCRYPTED ? YD_ENCRYPT_REQUIRE : YD_ENCRYPT_OFF);
	uint64_t start;

	/* Back to back, connections wait for the scheduler's tick, which hides their cost. */
	usleep(CONNECT_PAUSE_US);
	start = yd_now();
	exit_on_error(yd_channel_connect(address, options, &channels[subject]));
	return (double)(yd_now() - start) / 1e6;
}

struct connect_times {
	struct rounds first, later;
};

/* In a new process, whose first connection initialises OpenSSL. */
static void time_connections(const char *address, enum subject subject, struct connect_times *times)
{
	struct rounds later = { 0 };
	pid_t child = fork();
	int status;

	check_system(child >= 0, "fork");
	if (child) {
		if (waitpid(child, &status, 0) < 0 || status)
			exit_on_error(yd_fail(-ECHILD, "a connecting process failed"));
		return;
	}
	unpin();
	create_queue();
	rounds_add(&times->first, connect_channel(address, subject));
	while (later.count < LATER_CONNECTIONS)
		rounds_add(&later, connect_channel(address, subject));
	rounds_add(&times->later, rounds_median(&later));
	_exit(CLI_DONE);
}

static void measure_connecting(const char *address)
{
	struct connect_times *times = mmap(NULL, STREAM * sizeof(*times), PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	check_system(times != MAP_FAILED, "map shared memory");
	for (unsigned round = 0; round < rounds_wanted; round++)
		for (enum subject subject = 0; subject < STREAM; subject++)
			time_connections(address, subject, &times[subject]);
	for (enum subject subject = 0; subject < STREAM; subject++) {
		print_sample("a process's first connection", YD_LINK_AUTO, subject_names[subject],
			     rounds_median(&times[subject].first), "ms");
		print_sample("a later connection", YD_LINK_AUTO, subject_names[subject],
			     rounds_median(&times[subject].later), "ms");
	}
}

/* ---- The program ---- */

static int run_server(struct bench_peer *peer, const void *unused)
{
	unsigned timed = rounds_wanted * STREAM * (1 + LATER_CONNECTIONS);
	struct yd_conn_options *options =
		YD_OPTIONS(yd_conn_options, .link = YD_LINK_TCP, .encrypt = YD_ENCRYPT_AUTO);
	struct yd_listener *listener;
	struct yd_channel *channel;
	cpu_set_t own_cpu;

	(void)unused;
	/* A handshake needs the device's thread too, which must not wait for this one's CPU. */
	check_system(!sched_getaffinity(0, sizeof(own_cpu), &own_cpu), "read this process's CPUs");
	unpin();
	is_server = true;
	create_queue();
	options->queue = queue;
	exit_on_error(yd_channel_listen("127.0.0.1:0", options, &listener));
	exit_on_error(yd_listener_address(listener, peer->address));
	exit_on_error(bench_peer_announce(peer));
	while (timed--)
		exit_on_error(yd_channel_accept(listener, options, -1, &channel));
	for (enum subject subject = 0; subject < STREAM; subject++)
		exit_on_error(yd_channel_accept(listener, options, -1, &channels[subject]));
	check_system(!sched_setaffinity(0, sizeof(own_cpu), &own_cpu), "choose a CPU");
	run_schedule();
	bench_peer_await_finish(peer);
	return CLI_DONE;
}

static int run(char **operands)
{
	struct bench_peer peer;
	int status;

	(void)operands;
	connect_sockets();
	status = bench_peer_start(run_server, NULL, &peer);
	if (status != CLI_DONE)
		return status;
	measure_connecting(peer.address);
	create_queue();
	for (enum subject subject = 0; subject < STREAM; subject++)
		connect_channel(peer.address, subject);
	run_schedule();
	return bench_peer_finish(&peer, CLI_DONE);
}

const struct cli_command tls_benchmark = {
	.name = "yonder-benchmarks tls",
	.operands = "",
	.summary = "Measure encrypted connections beside clear ones and a bare OpenSSL stream",
	.details = "Runs on loopback TCP. A round moves 256 MiB of a program's own memory,\n"
		   "or makes 1,000 echoes, whatever --seconds says.\n",
	.options = { rounds_options },
	.run = run,
};
