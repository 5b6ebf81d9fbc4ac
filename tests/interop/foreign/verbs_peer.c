/*
 * A program that knows only verbs, and speaks two classic protocols:
 *
 *   verbs_peer buffer-server HOST            rdma-example's server
 *   verbs_peer buffer-client HOST PORT TEXT  and its client
 *   verbs_peer file-server HOST FILE         the-geek-in-the-corner's file server
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define MUST(call) must(call, #call)

struct buffer_attr {
	uint64_t address;
	uint32_t length, key;
};

enum { FILE_REGION = 1, FILE_READY, FILE_DONE };

struct file_message {
	int id;
	uint64_t address;
	uint32_t key;
};

/* rdma-example does not retry a message that finds no receive. */
static struct rdma_conn_param parameters = { .initiator_depth = 3,
					     .responder_resources = 3,
					     .retry_count = 3 };
static struct rdma_cm_id *listener, *id;
static struct ibv_mr *regions[4];
static size_t region_count;
static struct buffer_attr theirs;
static char buffer[10 << 20];

static void must(int rc, const char *call)
{
	if (rc)
		err(1, "%s", call);
}

static struct ibv_mr *reg_mr(void *memory, size_t length, unsigned rights)
{
	struct ibv_mr *region = ibv_reg_mr(id->pd, memory, length, rights);

	if (!region)
		err(1, "ibv_reg_mr");
	return regions[region_count++] = region;
}

static struct rdma_cm_id *make_endpoint(const char *host, const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *made;

	MUST(rdma_getaddrinfo(host, port, &hints, &found));
	MUST(rdma_create_ep(&made, found, NULL, &attr));
	rdma_freeaddrinfo(found);
	return made;
}

static void take_request(const char *host)
{
	listener = make_endpoint(host, "0", RAI_PASSIVE);
	MUST(rdma_listen(listener, 1));
	printf("listening on %s:%d\n", host, be16toh(rdma_get_src_port(listener)));
	fflush(stdout);
	MUST(rdma_get_request(listener, &id));
}

static struct ibv_wc await_completion(enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = { 0 };

	MUST((opcode & IBV_WC_RECV ? rdma_get_recv_comp : rdma_get_send_comp)(id, &wc) != 1);
	if (wc.status || wc.opcode != opcode)
		errx(1, "completion %d with status %d, not %d", wc.opcode, wc.status, opcode);
	return wc;
}

static void await_disconnect(void)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(id->channel, &event));
	if (event->event != RDMA_CM_EVENT_DISCONNECTED)
		errx(1, "unexpected event: %s", rdma_event_str(event->event));
	MUST(rdma_ack_cm_event(event));
}

static void send_region(struct ibv_mr *region)
{
	MUST(rdma_post_send(id, NULL, region->addr, region->length, region, 0));
	await_completion(IBV_WC_SEND);
}

static void post_attr_receive(void)
{
	MUST(rdma_post_recv(id, NULL, &theirs, sizeof(theirs),
			    reg_mr(&theirs, sizeof(theirs), IBV_ACCESS_LOCAL_WRITE)));
}

static void await_attr(void)
{
	if (await_completion(IBV_WC_RECV).byte_len != sizeof(theirs) ||
	    theirs.length >= sizeof(buffer))
		errx(1, "the description is wrong");
}

static struct ibv_mr *offer_buffer(uint32_t length)
{
	static struct buffer_attr mine;
	struct ibv_mr *region = reg_mr(buffer, length, ALL_RIGHTS);

	mine = (struct buffer_attr){ (uintptr_t)buffer, length, region->rkey };
	send_region(reg_mr(&mine, sizeof(mine), 0));
	return region;
}

static void buffer_server(const char *host)
{
	take_request(host);
	post_attr_receive();
	MUST(rdma_accept(id, &parameters));
	await_attr();
	offer_buffer(theirs.length);
	await_disconnect();
	printf("%u bytes: %s\n", theirs.length, buffer);
}

static void buffer_client(const char *host, const char *port, char *text)
{
	uint32_t length = (uint32_t)strlen(text);
	struct ibv_mr *copy;

	id = make_endpoint(host, port, 0);
	post_attr_receive();
	MUST(rdma_connect(id, &parameters));
	copy = offer_buffer(length);
	await_attr();
	MUST(rdma_post_write(id, NULL, text, length, reg_mr(text, length, 0), 0, theirs.address,
			     theirs.key));
	await_completion(IBV_WC_RDMA_WRITE);
	MUST(rdma_post_read(id, NULL, buffer, length, copy, 0, theirs.address, theirs.key));
	await_completion(IBV_WC_RDMA_READ);
	MUST(rdma_disconnect(id));
	printf("%u bytes: %s\n", theirs.length, buffer);
}

/* Sends the message, and returns the length of the write that answers it. */
static uint32_t ask(struct ibv_mr *message)
{
	struct ibv_wc wc;

	MUST(rdma_post_recvv(id, NULL, NULL, 0));
	send_region(message);
	wc = await_completion(IBV_WC_RECV_RDMA_WITH_IMM);
	if (be32toh(wc.imm_data) != wc.byte_len)
		errx(1, "the immediate is not the length");
	return wc.byte_len;
}

static void file_server(const char *host, const char *path)
{
	static struct file_message message = { .id = FILE_REGION };
	FILE *file = fopen(path, "wb");
	struct ibv_mr *outbox;
	uint32_t length;

	if (!file)
		err(1, "%s", path);
	take_request(host);
	message.address = (uintptr_t)buffer;
	message.key = reg_mr(buffer, sizeof(buffer), ALL_RIGHTS)->rkey;
	outbox = reg_mr(&message, sizeof(message), 0);
	MUST(rdma_accept(id, &parameters));
	length = ask(outbox);
	printf("name of %u bytes: %s\n", length, buffer);
	message.id = FILE_READY;
	while ((length = ask(outbox)))
		MUST(fwrite(buffer, 1, length, file) != length);
	MUST(fclose(file));
	message.id = FILE_DONE;
	MUST(rdma_post_send(id, NULL, &message, sizeof(message), outbox, 0));
	await_disconnect();
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "buffer-server"))
		buffer_server(argv[2]);
	else if (argc == 5 && !strcmp(argv[1], "buffer-client"))
		buffer_client(argv[2], argv[3], argv[4]);
	else if (argc == 4 && !strcmp(argv[1], "file-server"))
		file_server(argv[2], argv[3]);
	else
		errx(2, "usage: verbs_peer buffer-server|buffer-client|file-server HOST ...");
	while (region_count)
		MUST(ibv_dereg_mr(regions[--region_count]));
	rdma_destroy_ep(id);
	if (listener)
		rdma_destroy_ep(listener);
	return 0;
}
