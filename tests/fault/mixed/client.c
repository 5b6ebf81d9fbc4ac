#include "fault/mixed/client.h"

#include <inttypes.h>
#include <stdio.h>

#include "fault/mixed/locks.h"
#include "fault/mixed/operations.h"
#include "fault/mixed/server.h"

struct client clients[CLIENTS];

static void start_process(struct client *client)
{
	*client = (struct client){ .number = (unsigned)(client - clients) + 1,
				   .peer = peer_start(client_process, NULL, 0) };
}

void clients_begin(void)
{
	for_each_client(client)
		start_process(client);
}

struct handle *client_handle(struct client *client)
{
	return &client->handles[client->request.piece.slot];
}

static void describe_piece(FILE *text, const struct client *client, const struct piece *piece)
{
	const struct handle *handle = &client->handles[piece->slot];

	fprintf(text, " file %u ('%s' in slot %u)", handle->file->number, name_texts[handle->name],
		piece->slot);
	if (piece->end)
		fprintf(text, " bytes %zu-%zu", block_start(piece->first, handle->file->length),
			block_start(piece->end, handle->file->length));
}

static void describe_commit(FILE *text, const struct client *client,
			    const struct commit_request *commit)
{
	fprintf(text, "; %s of value %u to",
		client->request.operation == OP_COMMIT ? "one" : "posted commit", commit->value);
	for (unsigned i = 0; i < commit->count; i++)
		describe_piece(text, client, &commit->pieces[i]);
	if (commit->repeats)
		fprintf(text, ", the first %zu times more", commit->repeats);
	if (commit->past_end)
		fprintf(text, ", and past the end");
}

static unsigned trace_request(struct client *client)
{
	const struct request *request = &client->request;
	const struct operation_model *model = &operations[request->operation];
	char line[1024] = "";
	FILE *text = fmemopen(line, sizeof(line) - 1, "w");

	fputs(model->verb, text);
	if (model->operand == ON_NAME)
		fprintf(text, " '%s'", name_texts[request->name]);
	if (model->operand == ON_HANDLE)
		describe_piece(text, client, &request->piece);
	if (model->operand == ON_PATH)
		fprintf(text, " '%s'%s", request->path, request->forced ? " by force" : "");
	if (request->new_path[0])
		fprintf(text, " to '%s'", request->new_path);
	if (request->operation == OP_RESIZE)
		fprintf(text, " to %zu bytes", request->length);
	if (request->value)
		fprintf(text, ", value %u%s", request->value, request->flush ? ", and flush" : "");
	if (request->flags & YD_CREATE)
		fprintf(text, ", %screate as file %u", request->flags & YD_EXCL ? "only " : "or ",
			file_by_length(request->length)->number);
	if (request->mode)
		fprintf(text, ", %s, wait %d ms",
			request->mode == YD_SHARED ? "shared" : "exclusive", request->wait_ms);
	for (unsigned i = 0; i < request->commit_count; i++)
		describe_commit(text, client, &request->commits[i]);
	fclose(text);
	return trace_step("client %u: %s", client->number, line);
}

static void trace_reply(const struct client *client, const struct reply *reply)
{
	char line[1024] = "";
	FILE *text = fmemopen(line, sizeof(line) - 1, "w");

	if (client->request.flush && !reply->rc)
		fprintf(text, ", flush %s", result_name(reply->flush_rc));
	for (unsigned i = 0; i < client->request.commit_count; i++)
		fprintf(text, ", commit %s", result_name(reply->commit_rc[i]));
	if (reply->value)
		fprintf(text, ", gives %" PRIu64, reply->value);
	if (!reply->connected)
		fprintf(text, ", disconnected");
	if (reply->error_message[0])
		fprintf(text, " (%s)", reply->error_message);
	fclose(text);
	trace_note(client->step, "%s%s", result_name(reply->rc), line);
}

void client_send(struct client *client, const struct request *request)
{
	const struct operation_model *model = &operations[request->operation];

	client->request = *request;
	snprintf(client->request.address, YD_ADDRESS_MAX, "%s", server_address());
	client->step = trace_request(client);
	client->when.start = tick();
	commits_begin(client);
	if (model->begin)
		model->begin(client);
	peer_send(client->peer, &client->request, sizeof(client->request));
}

static void forget_connection(struct client *client)
{
	locks_lose(client);
	memset(client->handles, 0, sizeof(client->handles));
}

void client_receive(struct client *client)
{
	const struct operation_model *model = &operations[client->request.operation];
	struct reply reply;

	peer_recv(client->peer, &reply, sizeof(reply));
	client->when.end = tick();
	trace_reply(client, &reply);
	if (reply.wrong[0])
		violation(client->step, "%s", reply.wrong);
	if (!reply.connected && !reply.flush_rc && client->request.operation != OP_DISCONNECT &&
	    !server_is_impaired())
		violation(client->step, "the connection failed for no reason");
	commits_end(client, &reply);
	if (model->end)
		model->end(client, &reply);
	else
		expect(client, reply.rc, 0);
	client->connected = reply.connected;
	if (!reply.connected)
		forget_connection(client);
	locks_check_displaced(client);
	client->rc = reply.rc;
	client->step = 0;
}

void client_kill(struct client *client)
{
	trace_step("client %u is killed", client->number);
	peer_kill(client->peer);
	forget_connection(client);
	start_process(client);
}
