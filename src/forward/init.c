/* yd_forward_init(): the ranks find each other through MPI, and agree on errors after each step. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yonder/channel.h>

#include "base/fd.h"
#include "base/signals.h"
#include "forward/addresses.h"
#include "forward/collective.h"
#include "forward/io_server.h"
#include "forward/ring.h"
#include "forward/topology.h"

#define RING_MIN ((size_t)4 << 10)
#define OPTIONS_SIZE_MAX 4096 /* a larger size field must be uninitialised */
#define RING_DEFAULT ((size_t)64 << 20)
#define RING_MAX ((size_t)512 << 20) /* keeps a batch under MPI-IO's limit of 2 GiB */
#define HELLO_TIMEOUT_MS 60000
#define ACCEPT_SLICE_MS 5

struct setup {
	MPI_Comm comm;
	int rank, ranks, io_ranks;
	struct yd_forward_options options;
	struct yd_rank_location location;
	struct yd_rank_location *locations; /* by rank, as are the next three */
	struct yd_rank_addresses *addresses;
	int *io_rank_of, *ports;
	struct in6_addr loopback;
	int key_fd;
	char key_path[32];
	struct yd_listener *listener;
	size_t peers_expected;
	struct yd_io_server server; /* a compute rank uses only its context and queue */
	struct yd_forward *forward;
};

static bool is_io_rank(const struct setup *setup)
{
	return setup->io_rank_of[setup->rank] == setup->rank;
}

static int first_io_rank(const struct setup *setup)
{
	return yd_io_rank(0, setup->io_ranks, setup->ranks);
}

static int read_options(struct yd_forward_options *own, const struct yd_forward_options *given)
{
	if (given) {
		if (given->size < sizeof(given->size) || given->size > OPTIONS_SIZE_MAX)
			return yd_forward_fail(
				-EINVAL,
				"the size field of yd_forward_options is %zu; set it "
				"to the struct's size",
				given->size);
		for (size_t i = sizeof(*own); i < given->size; i++)
			if (((const uint8_t *)given)[i])
				return yd_forward_fail(-EINVAL,
						       "yd_forward_options sets an option that "
						       "needs a newer yonder");
		memcpy(own, given, given->size < sizeof(*own) ? given->size : sizeof(*own));
	}
	if (!own->ring_size)
		own->ring_size = RING_DEFAULT;
	if (own->ring_size < RING_MIN || own->ring_size > RING_MAX)
		return yd_forward_fail(-EINVAL, "ring_size is %zu, and not from 4 KiB to 512 MiB",
				       own->ring_size);
	own->ring_size = yd_padded(own->ring_size);
	if (!own->interface)
		own->interface = secure_getenv("YONDER_FORWARD_INTERFACE");
	if (own->interface && !*own->interface)
		own->interface = NULL;
	return 0;
}

static int prepare(struct setup *setup, const struct yd_forward_options *options)
{
	size_t ranks = (size_t)setup->ranks;
	int rc = read_options(&setup->options, options);

	if (rc)
		return rc;
	if (setup->io_ranks < 1 || setup->io_ranks > setup->ranks / 2)
		return yd_forward_fail(-EINVAL,
				       "io_ranks is %d, and not from 1 to half of the %d ranks",
				       setup->io_ranks, setup->ranks);
	setup->locations = calloc(ranks, sizeof(*setup->locations));
	setup->addresses = calloc(ranks, sizeof(*setup->addresses));
	setup->io_rank_of = calloc(ranks, sizeof(*setup->io_rank_of));
	setup->ports = calloc(ranks, sizeof(*setup->ports));
	setup->forward = calloc(1, sizeof(*setup->forward));
	if (!setup->locations || !setup->addresses || !setup->io_rank_of || !setup->ports ||
	    !setup->forward)
		return yd_forward_fail(-ENOMEM, "out of memory for %zu ranks", ranks);
	rc = yd_context_create(NULL, &setup->server.context);
	if (!rc)
		rc = yd_queue_create(setup->server.context, &setup->server.queue);
	if (rc)
		return yd_forward_check(rc);
	rc = yd_addresses_find(setup->options.interface, &setup->addresses[setup->rank],
			       &setup->loopback);
	yd_topology_locate(&setup->location);
	yd_addresses_to_location(&setup->addresses[setup->rank], &setup->location);
	return rc;
}

/* A rank of revision 0 would not join another collective, so its job has only IPv4. */
static int share_addresses(struct setup *setup)
{
	struct yd_rank_addresses *all = setup->addresses;

	if (setup->forward->revision)
		MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, sizeof(*all), MPI_BYTE, setup->comm);
	for (int rank = 0; rank < setup->ranks; rank++) {
		if (!setup->forward->revision)
			yd_addresses_from_location(&setup->locations[rank], &all[rank]);
		if (all[rank].count > sizeof(all->entries) / sizeof(all->entries[0]))
			return yd_forward_fail(-EPROTO, "the ranks differ in byte order");
	}
	if (setup->options.interface && !all[setup->rank].count)
		return yd_forward_fail(-ENODEV,
				       "interface %s has no IPv4 address, and IPv6 needs a newer "
				       "yonder on some ranks",
				       setup->options.interface);
	return 0;
}

static int assign_ranks(struct setup *setup)
{
	int rc, ring = (int)setup->options.ring_size;
	/* The maximum of a negated value gives its minimum. */
	int most[] = { setup->io_ranks, -setup->io_ranks, ring, -ring };

	yd_collective_reduce(setup->comm, most, 4, MPI_INT, MPI_MAX);
	if (most[0] != -most[1] || most[2] != -most[3])
		return yd_forward_fail(-EINVAL, "the ranks differ in io_ranks or ring_size");
	MPI_Allgather(&setup->location, sizeof(setup->location), MPI_BYTE, setup->locations,
		      sizeof(setup->location), MPI_BYTE, setup->comm);
	setup->forward->revision = YD_FORWARD_REVISION;
	for (int rank = 0; rank < setup->ranks; rank++)
		if (setup->locations[rank].revision < setup->forward->revision)
			setup->forward->revision = setup->locations[rank].revision;
	rc = share_addresses(setup);
	return rc ? rc
		  : yd_topology_assign(setup->locations, setup->ranks, setup->io_ranks,
				       setup->io_rank_of);
}

/* Channels read their key from a file; this one has no name, and lasts only during start-up. */
static int share_key(struct setup *setup)
{
	uint8_t key[48] = { 0 };
	bool made = setup->rank || getrandom(key, sizeof(key), 0) == sizeof(key);

	MPI_Bcast(key, sizeof(key), MPI_BYTE, 0, setup->comm);
	setup->key_fd = YD_NEW_FD(memfd_create("yonder-forward-key", MFD_CLOEXEC));
	made = made && setup->key_fd >= 0 && !fchmod(setup->key_fd, 0600) &&
	       YD_NO_SIGNAL(write(setup->key_fd, key, sizeof(key))) == sizeof(key);
	explicit_bzero(key, sizeof(key));
	if (!made)
		return yd_forward_fail(-EIO, "cannot make the job's key: %s", strerror(errno));
	(void)snprintf(setup->key_path, sizeof(setup->key_path), "/proc/self/fd/%d", setup->key_fd);
	return 0;
}

static struct yd_conn_options channel_options(const struct setup *setup, void *user)
{
	return *YD_OPTIONS(yd_conn_options, .queue = setup->server.queue, .user = user,
			   .link = setup->options.link, .timeout_ms = setup->options.timeout_ms,
			   .max_message = sizeof(struct yd_forward_msg) + YD_DEFINITIONS_MAX,
			   .key_file = setup->key_path);
}

/* An adapter has no loopback address. */
static bool uses_loopback(const struct setup *setup, int rank)
{
	return !setup->options.interface && setup->options.link != YD_LINK_HARDWARE &&
	       yd_topology_shares_loopback(&setup->location, &setup->locations[rank]);
}

/* The address of the named interface, of a kind that every rank has if there is one. */
static struct in6_addr interface_host(const struct setup *setup)
{
	struct yd_rank_addresses own = setup->addresses[setup->rank];
	unsigned common = ~0U;

	for (int rank = 0; rank < setup->ranks; rank++)
		common &= yd_addresses_kinds(&setup->addresses[rank]);
	yd_addresses_prefer(&own, common);
	return own.entries[0];
}

static bool is_on_one_host(const struct setup *setup)
{
	for (int rank = 0; rank < setup->ranks; rank++)
		if (!uses_loopback(setup, rank))
			return false;
	return true;
}

/* A job on one host is not open to the network. The IPv6 wildcard accepts IPv4 too. */
static void listening_address(const struct setup *setup, char address[YD_ADDRESS_MAX])
{
	const char *interface = setup->options.interface;
	bool ipv6 = (yd_addresses_kinds(&setup->addresses[setup->rank]) & YD_ADDRESS_IPV6) ||
		    IN6_IS_ADDR_LOOPBACK(&setup->loopback);

	if (interface || is_on_one_host(setup)) {
		const struct in6_addr host = interface ? interface_host(setup) : setup->loopback;

		yd_addresses_format(&host, interface, 0, address);
	} else {
		(void)snprintf(address, YD_ADDRESS_MAX, "%s:0", ipv6 ? "[::]" : "0.0.0.0");
	}
}

static int open_io_server(struct setup *setup)
{
	const struct yd_conn_options options = channel_options(setup, NULL);
	struct yd_io_server *server = &setup->server;
	char address[YD_ADDRESS_MAX];
	int rc;

	if (!is_io_rank(setup))
		return 0;
	setup->peers_expected =
		setup->rank == first_io_rank(setup) ? (size_t)setup->io_ranks - 1 : 1;
	for (int rank = 0; rank < setup->ranks; rank++)
		setup->peers_expected +=
			rank != setup->rank && setup->io_rank_of[rank] == setup->rank;
	server->peers = calloc(setup->peers_expected + 1, sizeof(*server->peers));
	if (!server->peers)
		return yd_forward_fail(-ENOMEM, "out of memory for an I/O rank");
	server->ring_size = setup->options.ring_size;
	server->revision = setup->forward->revision;
	listening_address(setup, address);
	rc = yd_region_alloc(server->context, yd_batch_size(server), NULL, &server->batch,
			     &server->batch_bytes);
	if (!rc)
		rc = yd_channel_listen(address, &options, &setup->listener);
	if (!rc)
		rc = yd_listener_address(setup->listener, address);
	if (!rc)
		setup->ports[setup->rank] = (int)strtol(strrchr(address, ':') + 1, NULL, 10);
	return yd_forward_check(rc);
}

static int connect_to_rank(const struct setup *setup, int rank, void *user,
			   struct yd_channel **channel)
{
	const struct yd_conn_options options = channel_options(setup, user);
	struct yd_rank_addresses hosts = setup->addresses[rank];
	char address[YD_ADDRESS_MAX];
	int rc = yd_forward_fail(
		-EHOSTUNREACH, "I/O rank %d has no %s", rank,
		setup->forward->revision
			? "usable IP address; a link-local one needs the option "
			  "interface or YONDER_FORWARD_INTERFACE"
			: "IPv4 address, and IPv6 needs a newer yonder on some ranks");

	if (uses_loopback(setup, rank))
		hosts = (struct yd_rank_addresses){ 1, { setup->loopback } };
	yd_addresses_prefer(&hosts, yd_addresses_kinds(&setup->addresses[setup->rank]));
	for (uint32_t i = 0; rc && i < hosts.count; i++) {
		yd_addresses_format(&hosts.entries[i], setup->options.interface, setup->ports[rank],
				    address);
		rc = yd_channel_connect(address, &options, channel);
		if (rc)
			yd_forward_set_message("rank %d cannot reach I/O rank %d at %s: %s",
					       setup->rank, rank, address, yd_last_error());
	}
	return rc;
}

/* A compute rank connects to its I/O rank, and an I/O rank to the first I/O rank. */
static int connect_upstream(struct setup *setup)
{
	struct yd_forward_hello hello = { .version = YD_FORWARD_VERSION, .rank = setup->rank };
	struct yd_ring *ring = &setup->forward->ring;
	struct yd_io_peer *peer = setup->server.peers;
	struct yd_channel **channel = peer ? &peer->channel : &ring->channel;
	int upstream = peer ? first_io_rank(setup) : setup->io_rank_of[setup->rank];
	int rc;

	if (upstream == setup->rank)
		return 0;
	rc = connect_to_rank(setup, upstream, peer, channel);
	if (rc)
		return rc;
	if (peer) {
		peer->rank = upstream;
		setup->server.peer_count++;
	} else {
		ring->io_rank = upstream;
		ring->size = setup->options.ring_size;
		rc = yd_ring_open(ring, setup->server.context, &hello);
	}
	return rc ? rc : yd_forward_check(yd_channel_send(*channel, &hello, sizeof(hello)));
}

/* Accepts until all expected ranks have connected, or until any rank has failed to connect. */
static int connect_ranks(struct setup *setup)
{
	int rc, failed, done = 0;
	MPI_Request request;

	yd_collective_reduce(setup->comm, setup->ports, setup->ranks, MPI_INT, MPI_MAX);
	yd_collective_flush();
	rc = connect_upstream(setup);
	failed = rc != 0;
	MPI_Iallreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, setup->comm, &request);
	while (!done || (!rc && !failed && setup->server.peer_count < setup->peers_expected)) {
		if (!rc && setup->server.peer_count < setup->peers_expected) {
			struct yd_io_peer *peer = &setup->server.peers[setup->server.peer_count];
			const struct yd_conn_options options = channel_options(setup, peer);

			rc = yd_forward_check(yd_channel_accept(
				setup->listener, &options,
				done ? HELLO_TIMEOUT_MS : ACCEPT_SLICE_MS, &peer->channel));
			setup->server.peer_count += !rc;
			rc = rc == -EAGAIN && !done ? 0 : rc;
		} else {
			usleep(1000);
		}
		MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	return rc;
}

static int receive_hello(struct yd_io_peer *peer)
{
	struct yd_forward_hello hello = { 0 };
	struct yd_conn *conn;
	size_t length;
	int rc = yd_channel_recv(peer->channel, sizeof(hello), HELLO_TIMEOUT_MS, &hello, &length);

	if (rc)
		return yd_forward_check(rc);
	if (hello.version != YD_FORWARD_VERSION || length != sizeof(hello) ||
	    hello.length > sizeof(hello.descriptor))
		return yd_forward_fail(-EPROTO,
				       "the ranks differ in byte order or library version");
	peer->rank = hello.rank;
	if (!hello.length)
		return 0;
	rc = yd_channel_conn(peer->channel, &conn);
	if (!rc)
		rc = yd_remote_import(conn, YD_DESCRIPTOR_YONDER, hello.descriptor, hello.length,
				      &peer->ring);
	return yd_forward_check(rc);
}

static int receive_hellos(struct setup *setup)
{
	int rc = 0;

	for (size_t i = setup->rank != first_io_rank(setup); !rc && i < setup->server.peer_count;
	     i++)
		rc = receive_hello(&setup->server.peers[i]);
	return rc;
}

static int run_setup_steps(struct setup *setup, int rc)
{
	static int (*const steps[])(struct setup *) = {
		assign_ranks, share_key, open_io_server, connect_ranks, receive_hellos,
	};
	struct yd_forward_error error = { 0 };

	yd_forward_error_save(&error, rc);
	for (size_t i = 0; !yd_collective_error(setup->comm, &error) && !rc; i++) {
		if (i == sizeof(steps) / sizeof(steps[0]))
			break;
		yd_forward_error_save(&error, steps[i](setup));
	}
	yd_listener_close(setup->listener);
	if (setup->key_fd >= 0)
		close(setup->key_fd);
	return error.status ? error.status : rc;
}

static int take_role(struct setup *setup, MPI_Comm *compute, struct yd_forward **forward)
{
	MPI_Comm own;
	int rc;

	MPI_Comm_split(setup->comm, is_io_rank(setup), setup->rank, &own);
	yd_collective_flush();
	if (!is_io_rank(setup)) {
		setup->forward->context = setup->server.context;
		*compute = own;
		*forward = setup->forward;
		setup->server.context = NULL;
		setup->forward = NULL;
		return 0;
	}
	rc = YD_NO_SIGNAL(yd_io_server_run(&setup->server, own));
	if (rc)
		return rc;
	MPI_Comm_free(&own);
	*compute = MPI_COMM_NULL;
	*forward = NULL;
	return 0;
}

int yd_forward_init(MPI_Comm comm, int io_ranks, const struct yd_forward_options *options,
		    MPI_Comm *compute, struct yd_forward **forward)
{
	struct setup setup = { .comm = comm, .io_ranks = io_ranks, .key_fd = -1 };
	int rc, running = 0;

	MPI_Initialized(&running);
	if (!running || comm == MPI_COMM_NULL || !compute || !forward)
		return yd_forward_fail(-EINVAL,
				       "forwarding needs MPI_Init(), a communicator and outputs");
	MPI_Comm_rank(comm, &setup.rank);
	MPI_Comm_size(comm, &setup.ranks);
	rc = run_setup_steps(&setup, prepare(&setup, options));
	if (!rc)
		rc = take_role(&setup, compute, forward);
	yd_context_destroy(setup.server.context);
	free(setup.server.peers);
	free(setup.forward);
	free(setup.locations);
	free(setup.addresses);
	free(setup.io_rank_of);
	free(setup.ports);
	return rc;
}
