/* One end of a connection, for the programs that know only librpma. Any failure ends them. */
#ifndef YD_TESTS_RPMA_END_H
#define YD_TESTS_RPMA_END_H

#include <err.h>
#include <librpma.h>

#define MUST(call) must(call, #call)

static struct rpma_peer *peer;
static struct rpma_conn *conn;

static void must(int rc, const char *call)
{
	if (rc)
		errx(1, "%s: %s", call, rpma_err_2str(rc));
}

static void open_peer(const char *host, enum rpma_util_ibv_context_type type)
{
	struct ibv_context *context;

	MUST(rpma_utils_get_ibv_context(host, type, &context));
	MUST(rpma_peer_new(context, &peer));
}

static void await_event(enum rpma_conn_event wanted)
{
	enum rpma_conn_event event;

	MUST(rpma_conn_next_event(conn, &event));
	if (event != wanted)
		errx(1, "unexpected event: %s", rpma_utils_conn_event_2str(event));
}

static struct ibv_wc await_completion(enum ibv_wc_opcode opcode)
{
	struct rpma_cq *cq;
	struct ibv_wc wc;
	int rc;

	MUST(rpma_conn_get_cq(conn, &cq));
	while ((rc = rpma_cq_get_wc(cq, 1, &wc, NULL)) == RPMA_E_NO_COMPLETION)
		MUST(rpma_cq_wait(cq));
	must(rc, "rpma_cq_get_wc");
	if (wc.status || wc.opcode != opcode)
		errx(1, "completion %d with status %d, not %d", wc.opcode, wc.status, opcode);
	return wc;
}

/* Returns the server's private data. */
static inline struct rpma_conn_private_data connect_to(const char *host, const char *port)
{
	struct rpma_conn_private_data data;
	struct rpma_conn_req *request;

	MUST(rpma_conn_req_new(peer, host, port, NULL, &request));
	MUST(rpma_conn_req_connect(&request, NULL, &conn));
	await_event(RPMA_CONN_ESTABLISHED);
	MUST(rpma_conn_get_private_data(conn, &data));
	return data;
}

#endif
