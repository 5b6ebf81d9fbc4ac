/*
 * rpma_peer MODE HOST PORT [SETTING=VALUE]...: the other end of examples/foreign_rpma.c, with its
 * modes, in a program that knows only librpma. With port 0 it is the server. It has the private
 * data, the regions' usage and the order of calls that librpma's example programs have.
 */
#include <arpa/inet.h>
#include <err.h>
#include <librpma.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../apps/rpma_end.h"

#define DATA_SIZE 1024
#define DATA_OFFSET 17 /* as behind the signature in the examples' persistent memory */

struct offer {
	uint16_t data_offset;
	uint8_t region_size, peer_size;
	char descriptors[24];
};

_Static_assert(sizeof(struct offer) == 28, "the examples' private data has 28 bytes");

static char memory[DATA_OFFSET + DATA_SIZE];
static char *const data = memory + DATA_OFFSET;
static struct rpma_mr_local *region;
static struct rpma_mr_remote *remote;
static const char *mode;
static char **settings;

/* What this end sends as private data, with room for an adapter's padding. */
static union {
	struct offer offer;
	uint32_t number;
	char padded[56];
} private;
static size_t private_length;

static bool mode_is(const char *name)
{
	return !strcmp(mode, name);
}

static const char *text_setting(const char *name)
{
	size_t length = strlen(name);

	for (char **word = settings; *word; word++)
		if (!strncmp(*word, name, length) && (*word)[length] == '=')
			return *word + length + 1;
	return NULL;
}

static uint32_t setting(const char *name, size_t usual)
{
	const char *text = text_setting(name);

	return (uint32_t)(text ? strtoul(text, NULL, 0) : usual);
}

static void register_memory(size_t length, int usage)
{
	MUST(rpma_mr_reg(peer, memory, length, usage, &region));
}

/* Modes without a peer descriptor have a wrong size for it, as uninitialized memory would. */
static void offer_memory(size_t length, int usage)
{
	struct offer *offer = &private.offer;
	size_t region_size, peer_size = 0xa5;
	struct rpma_peer_cfg *config;

	register_memory(length, usage);
	MUST(rpma_mr_get_descriptor_size(region, &region_size));
	MUST(rpma_mr_get_descriptor(region, offer->descriptors));
	if (mode_is("flush")) {
		MUST(rpma_peer_cfg_new(&config));
		MUST(rpma_peer_cfg_set_direct_write_to_pmem(config, setting("direct", 0)));
		MUST(rpma_peer_cfg_get_descriptor_size(config, &peer_size));
		MUST(rpma_peer_cfg_get_descriptor(config, offer->descriptors + region_size));
		MUST(rpma_peer_cfg_delete(&config));
		if (text_setting("peer_byte"))
			offer->descriptors[region_size] = (char)setting("peer_byte", 0);
	}
	offer->data_offset = (uint16_t)setting("data_offset", DATA_OFFSET);
	offer->region_size = (uint8_t)setting("region_size", region_size);
	offer->peer_size = (uint8_t)setting("peer_size", peer_size);
	private_length = sizeof(*offer);
}

static void start(struct rpma_conn_req *request)
{
	struct rpma_conn_private_data sent = { &private,
					       (uint8_t)setting("private_length", private_length) };

	MUST(rpma_conn_req_connect(&request, sent.len ? &sent : NULL, &conn));
	await_event(RPMA_CONN_ESTABLISHED);
}

static void get_private_data(void *to, size_t length)
{
	struct rpma_conn_private_data got;

	MUST(rpma_conn_get_private_data(conn, &got));
	if (got.len < length)
		errx(1, "the private data has only %u bytes", got.len);
	memcpy(to, got.ptr, length);
}

static struct offer import_offer(void)
{
	struct offer offer;

	get_private_data(&offer, sizeof(offer));
	MUST(rpma_mr_remote_from_descriptor(offer.descriptors, offer.region_size, &remote));
	return offer;
}

/* The end that has used the other's memory disconnects first. */
static void finish(void)
{
	if (remote)
		MUST(rpma_conn_disconnect(conn));
	await_event(RPMA_CONN_CLOSED);
	if (!remote)
		MUST(rpma_conn_disconnect(conn));
}

static void read_text(void)
{
	size_t offset = import_offer().data_offset, length = DATA_SIZE;

	/* Example 02 reads the whole region, if that fits. */
	if (mode_is("read")) {
		offset = 0;
		MUST(rpma_mr_remote_get_size(remote, &length));
		if (length > DATA_SIZE)
			errx(1, "the region has %zu bytes", length);
	}
	register_memory(sizeof(memory), RPMA_MR_USAGE_READ_DST);
	MUST(rpma_read(conn, region, DATA_OFFSET, remote, offset, length, RPMA_F_COMPLETION_ALWAYS,
		       NULL));
	await_completion(IBV_WC_RDMA_READ);
	printf("read: %.*s\n", DATA_SIZE, data);
}

static void flush(const struct offer *offer)
{
	struct rpma_peer_cfg *config;
	bool direct;

	MUST(rpma_peer_cfg_from_descriptor(offer->descriptors + offer->region_size,
					   offer->peer_size, &config));
	MUST(rpma_peer_cfg_get_direct_write_to_pmem(config, &direct));
	MUST(rpma_conn_apply_remote_peer_cfg(conn, config));
	MUST(rpma_peer_cfg_delete(&config));
	MUST(rpma_flush(conn, remote, offer->data_offset, DATA_SIZE,
			direct ? RPMA_FLUSH_TYPE_PERSISTENT : RPMA_FLUSH_TYPE_VISIBILITY,
			RPMA_F_COMPLETION_ALWAYS, NULL));
	printf("flushed to %s\n", direct ? "persistence" : "visibility");
}

static void write_text(void)
{
	struct offer offer = import_offer();

	register_memory(sizeof(memory), RPMA_MR_USAGE_WRITE_SRC | RPMA_MR_USAGE_READ_DST);
	MUST(rpma_write(conn, remote, offer.data_offset, region, DATA_OFFSET, DATA_SIZE,
			RPMA_F_COMPLETION_ON_ERROR, NULL));
	if (mode_is("flush"))
		flush(&offer);
	else /* example 04 flushes with a read of its own */
		MUST(rpma_read(conn, region, 0, remote, 0, 8, RPMA_F_COMPLETION_ALWAYS, NULL));
	await_completion(IBV_WC_RDMA_READ);
}

static void write_immediate(uint32_t number)
{
	struct offer offer = import_offer();

	if (mode_is("imm"))
		memcpy(data, &number, sizeof(number));
	register_memory(sizeof(memory), RPMA_MR_USAGE_WRITE_SRC);
	MUST(rpma_write_with_imm(conn, remote, offer.data_offset, region, DATA_OFFSET,
				 setting("length", DATA_SIZE), RPMA_F_COMPLETION_ALWAYS,
				 setting("immediate", number), NULL));
	await_completion(IBV_WC_RDMA_WRITE);
}

static void receive_immediate(void)
{
	uint32_t immediate = ntohl(await_completion(IBV_WC_RECV_RDMA_WITH_IMM).imm_data), expected;

	if (mode_is("imm"))
		memcpy(&expected, data, sizeof(expected));
	else
		get_private_data(&expected, sizeof(expected));
	if (immediate != expected)
		errx(1, "the immediate is %u, not %u", immediate, expected);
	printf("immediate: %u\n", immediate);
}

/* librpma cannot tell which port it got for 0. */
static int free_port(const char *host)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { inet_addr(host) } };
	struct rdma_cm_id *id;
	int port;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(id, (struct sockaddr *)&address))
		err(1, "%s", host);
	port = ntohs(rdma_get_src_port(id));
	rdma_destroy_id(id);
	return port;
}

static void run_server(const char *host)
{
	bool immediate = mode_is("imm") || mode_is("imm-private");
	struct rpma_conn_req *request;
	struct rpma_ep *listener;
	char port[12];

	open_peer(host, RPMA_UTIL_IBV_CONTEXT_LOCAL);
	if (mode_is("read"))
		offer_memory(DATA_OFFSET + strlen(data) + 1, RPMA_MR_USAGE_READ_SRC);
	else if (mode_is("write"))
		offer_memory(sizeof(memory), RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_READ_SRC);
	else if (mode_is("flush"))
		offer_memory(
			sizeof(memory),
			RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY |
				(setting("pmem", 0) ? RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT : 0));
	else if (immediate)
		offer_memory(sizeof(memory), RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_RECV);
	snprintf(port, sizeof(port), "%d", free_port(host));
	MUST(rpma_ep_listen(peer, host, port, &listener));
	printf("listening on %s:%s\n", host, port);
	fflush(stdout);
	MUST(rpma_ep_next_conn_req(listener, NULL, &request));
	if (immediate)
		MUST(rpma_conn_req_recv(request, region, 0, 1, NULL));
	start(request);
	if (mode_is("pull"))
		read_text();
	else if (immediate)
		receive_immediate();
	finish();
	if (mode_is("write") || mode_is("flush") || mode_is("imm-private"))
		printf("written: %.*s\n", DATA_SIZE, data);
	MUST(rpma_ep_shutdown(&listener));
}

static void run_client(const char *host, const char *port)
{
	struct rpma_conn_req *request;

	open_peer(host, RPMA_UTIL_IBV_CONTEXT_REMOTE);
	if (mode_is("pull"))
		offer_memory(sizeof(memory), RPMA_MR_USAGE_READ_SRC);
	if (mode_is("imm-private")) {
		private.number = setting("number", 0);
		private_length = sizeof(private.number);
	}
	MUST(rpma_conn_req_new(peer, host, port, NULL, &request));
	start(request);
	if (mode_is("read"))
		read_text();
	else if (mode_is("write") || mode_is("flush"))
		write_text();
	else if (!mode_is("pull"))
		write_immediate(setting("number", 0));
	finish();
}

int main(int argc, char **argv)
{
	const char *text;

	if (argc < 4)
		errx(2, "usage: rpma_peer MODE HOST PORT [SETTING=VALUE]...");
	mode = argv[1];
	settings = argv + 4;
	text = text_setting("text");
	snprintf(data, DATA_SIZE, "%s", text ? text : "");
	if (strcmp(argv[3], "0"))
		run_client(argv[2], argv[3]);
	else
		run_server(argv[2]);
	MUST(rpma_mr_remote_delete(&remote));
	MUST(rpma_conn_delete(&conn));
	MUST(rpma_mr_dereg(&region));
	MUST(rpma_peer_delete(&peer));
	return 0;
}
