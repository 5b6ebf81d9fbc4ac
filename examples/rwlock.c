/*
 * A fair reader-writer lock in a server's memory, made of fetch-and-add alone. The server's program
 * takes no part. Run as many contenders as you like, at once; SIGINT or SIGTERM stops the server.
 *
 * It is a ticket lock. Two words count arrivals and departures: writers in the low half, readers in
 * the high half. A writer waits until everyone who came before it has left, and a reader until the
 * writers among them have. So readers share, nobody is overtaken, and the counts may wrap. As with
 * any spin lock, a client that dies with a ticket blocks those behind it.
 *
 *   rwlock listen 127.0.0.1:7477
 *   rwlock connect 127.0.0.1:7477 THREADS ROUNDS
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "example.h"

#define WRITER UINT64_C(1)
#define READER (UINT64_C(1) << 32)
#define AT(field) offsetof(struct shared, field)

enum { MAX_THREADS = 64 };

struct shared {
	uint64_t arrivals, departures;
	uint64_t copies[2]; /* what the lock guards: the number of writes so far, twice */
};

static const char *server_address;
static unsigned rounds;
static pthread_barrier_t all_connected;

/* Returns the number of writers that came earlier. */
static uint32_t lock(struct yd_remote *remote, uint64_t role)
{
	uint64_t awaited = role == WRITER ? UINT64_MAX : UINT32_MAX;
	uint64_t ticket, departures;

	check(yd_fetch_add(remote, AT(arrivals), role, &ticket));
	for (;;) {
		/* Adding 0 reads the word whole, which a plain read does not promise. */
		check(yd_fetch_add(remote, AT(departures), 0, &departures));
		if (!((departures ^ ticket) & awaited))
			return (uint32_t)ticket;
		sched_yield();
	}
}

static void unlock(struct yd_remote *remote, uint64_t role)
{
	check(yd_fetch_add(remote, AT(departures), role, NULL));
}

/* If the lock excludes and is fair, each holder sees the work of exactly the earlier writers. */
static void visit(struct yd_remote *remote, uint64_t role)
{
	uint32_t earlier_writers = lock(remote, role);
	uint64_t copies[2];

	check(yd_read(remote, AT(copies), sizeof(copies), copies));
	if (copies[0] != copies[1] || (uint32_t)copies[0] != earlier_writers)
		errx(1, "the lock let someone in out of turn");
	if (role == WRITER) {
		check(yd_write64(remote, AT(copies[0]), copies[0] + 1));
		check(yd_write64(remote, AT(copies[1]), copies[1] + 1));
	}
	unlock(remote, role);
}

static void *contend(void *unused)
{
	struct yd_client *client;
	struct yd_remote *remote;

	check(yd_client_connect(server_address, NULL, &client));
	check(yd_client_open(client, "lock", NULL, &remote));
	pthread_barrier_wait(&all_connected);
	for (unsigned i = 0; i < rounds; i++) {
		visit(remote, WRITER);
		visit(remote, READER);
	}
	check(yd_client_close(client));
	return unused;
}

static void contenders(unsigned count)
{
	pthread_t threads[MAX_THREADS];

	pthread_barrier_init(&all_connected, NULL, count);
	for (unsigned i = 0; i < count; i++)
		if ((errno = pthread_create(&threads[i], NULL, contend, NULL)))
			err(1, "pthread_create");
	for (unsigned i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%u writes and as many reads, each in its turn\n", count * rounds);
}

static void serve(void)
{
	static struct shared shared;
	char address[YD_ADDRESS_MAX];
	struct yd_server *server;
	sigset_t signals;
	int caught;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	check(yd_server_start(server_address, NULL, &server));
	check(yd_server_share(server, "lock", &shared, sizeof(shared),
			      YD_READ | YD_WRITE | YD_ATOMIC));
	check(yd_server_address(server, address));
	announce(address);
	sigwait(&signals, &caught);
	check(yd_server_stop(server));
	printf("counted %llu writes\n", (unsigned long long)shared.copies[0]);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "listen")) {
		server_address = argv[2];
		serve();
	} else if (argc == 5 && !strcmp(argv[1], "connect")) {
		server_address = argv[2];
		rounds = number(argv[4], 10000000);
		contenders(number(argv[3], MAX_THREADS));
	} else {
		errx(2, "usage: rwlock listen ADDRESS | connect ADDRESS THREADS ROUNDS");
	}
	return 0;
}
