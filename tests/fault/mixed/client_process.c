/* A client process: makes the calls that the test asks for, and reports their results. */
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "fault/mixed/protocol.h"

#define ROOT_TAG 1

struct slot {
	struct yd_remote *remote;
	size_t length;
	struct yd_lock *lock, *stale_lock;
};

/* A heap holds this, and a block of the value's pattern. */
struct root {
	unsigned value;
	void *block;
};

struct built_commit {
	struct yd_change *changes;
	size_t count;
	void *data[PIECES_MAX];
};

static struct yd_queue *queue;
static struct yd_client *client;
static struct slot slots[SLOTS];
static struct yd_heap *heap;
static struct reply reply;
static void *read_bytes;
static size_t read_length;

#define report_wrong(...) snprintf(reply.wrong, sizeof(reply.wrong), __VA_ARGS__)

static int note(int rc)
{
	if (rc && !reply.error_message[0])
		snprintf(reply.error_message, sizeof(reply.error_message), "%s", yd_last_error());
	return rc;
}

static int connect_to(const char *address)
{
	/* Longer than the test's own deadline, so that no stall ends a connection. */
	return yd_client_connect(address,
				 YD_OPTIONS(yd_conn_options, .queue = queue,
					    .timeout_ms = 4 * DEADLINE_MS, .flush_timeout_ms = -1),
				 &client);
}

static int close_heap(void)
{
	int rc = yd_heap_close(heap);

	heap = NULL;
	return rc;
}

static int disconnect(void)
{
	int rc = yd_client_close(client);

	close_heap();
	client = NULL;
	memset(slots, 0, sizeof(slots));
	return rc;
}

static bool is_connected(void)
{
	struct yd_conn_info info = { .size = sizeof(info) };
	struct yd_conn *conn;

	if (!client)
		return false;
	assert_ok(yd_client_conn(client, &conn));
	assert_ok(yd_conn_query(conn, &info));
	return !info.status;
}

static int open_region(const struct request *request, struct slot *slot)
{
	struct yd_remote_info info = { .size = sizeof(info) };
	int rc = yd_client_open(client, name_texts[request->name],
				YD_OPTIONS(yd_open_options, .flags = request->flags,
					   .access = request->access, .length = request->length),
				&slot->remote);

	if (rc)
		return rc;
	assert_ok(yd_remote_query(slot->remote, &info));
	reply.value = slot->length = info.length;
	return 0;
}

static int close_region(struct slot *slot)
{
	int rc = yd_remote_close(slot->remote);

	*slot = (struct slot){ 0 };
	return rc;
}

static void note_entry(const struct yd_entry *entry, const char *previous)
{
	unsigned name = 0;

	while (name < NAMES && strcmp(entry->name, name_texts[name]) != 0)
		name++;
	if (strcmp(entry->name, previous) <= 0)
		report_wrong("the listing has '%.99s' after '%.99s'", entry->name, previous);
	else if (name < NAMES && entry->length)
		reply.lengths[name] = entry->length;
	else if (!strstr(entry->name, ".yonder-") && !strstr(entry->name, SNAPSHOT "/"))
		report_wrong("the listing has '%.99s', which nobody stored", entry->name);
}

static int list(size_t page)
{
	static struct yd_entry entries[NAMES + 1];
	char after[YD_NAME_MAX] = "";
	size_t count = page;

	while (count == page && !reply.wrong[0]) {
		int rc = yd_client_list(client, after[0] ? after : NULL, page, entries, &count);

		if (rc)
			return rc;
		for (size_t i = 0; i < count; i++) {
			note_entry(&entries[i], after);
			memcpy(after, entries[i].name, sizeof(after));
		}
	}
	return 0;
}

/* The change that sets a piece to @value. The caller frees its data. */
static struct yd_change change_for(const struct piece *piece, unsigned value)
{
	const struct slot *slot = &slots[piece->slot];
	size_t start = block_start(piece->first, slot->length);
	size_t length = piece_length(piece, slot->length);
	void *data = allocate(length);

	pattern_fill(data, start, length, value);
	return (struct yd_change){ slot->remote, start, data, length };
}

static int read_piece(const struct piece *piece)
{
	struct yd_change range = change_for(piece, UINT32_MAX);
	int rc = yd_read(range.remote, range.offset, range.length, (void *)range.data);

	read_bytes = (void *)range.data;
	read_length = rc ? 0 : range.length;
	return rc;
}

static int write_piece(const struct request *request)
{
	struct yd_change change = change_for(&request->piece, request->value);
	int rc = yd_write(change.remote, change.offset, change.data, change.length);

	if (!rc && request->flush)
		reply.flush_rc =
			note(yd_flush(change.remote, change.offset, change.length, YD_DURABLE));
	free((void *)change.data);
	return rc;
}

static void build_commit(const struct commit_request *request, struct built_commit *commit)
{
	struct yd_change first = change_for(&request->pieces[0], request->value);
	size_t repeats = request->repeats + 1;

	*commit = (struct built_commit){ allocate((repeats + PIECES_MAX) * sizeof(first)),
					 .data = { (void *)first.data } };
	while (commit->count < repeats)
		commit->changes[commit->count++] = first;
	for (unsigned i = 1; i < request->count; i++) {
		commit->changes[commit->count] = change_for(&request->pieces[i], request->value);
		commit->data[i] = (void *)commit->changes[commit->count++].data;
	}
	first.offset = slots[request->pieces[0].slot].length - first.length + 1;
	if (request->past_end)
		commit->changes[commit->count++] = first;
}

static void free_commit(struct built_commit *commit)
{
	for (unsigned i = 0; i < PIECES_MAX; i++)
		free(commit->data[i]);
	free(commit->changes);
}

static int acquire(const struct request *request, struct slot *slot)
{
	int rc = yd_lock_acquire(slot->remote, request->mode, request->wait_ms, &slot->lock);

	return rc ? rc : yd_lock_token(slot->lock, &reply.value);
}

static int release(struct slot *slot)
{
	slot->stale_lock = slot->lock;
	slot->lock = NULL;
	return yd_lock_release(slot->stale_lock);
}

static size_t heap_block_length(unsigned value)
{
	return 8 + value * 7919 % 30000;
}

static int open_heap(const struct request *request, const struct slot *slot)
{
	const struct root *root;
	void *found;
	int rc = yd_heap_open(slot->remote,
			      YD_OPTIONS(yd_heap_options, .wait_ms = request->wait_ms), &heap);

	if (rc || yd_heap_lookup(heap, ROOT_TAG, &found, NULL))
		return rc;
	root = found;
	reply.value = root->value;
	if (!pattern_equals(root->block, 0, heap_block_length(root->value), root->value))
		report_wrong("the heap's block does not hold its value, %u", root->value);
	return 0;
}

static int commit_heap(unsigned value)
{
	struct root *root;
	void *block;
	int rc;

	assert_ok(yd_heap_alloc(heap, sizeof(*root), ROOT_TAG, &block));
	root = block;
	assert_ok(yd_heap_alloc(heap, heap_block_length(value), 0, &block));
	assert_ok(yd_heap_free(heap, root->block));
	pattern_fill(block, 0, heap_block_length(value), value);
	*root = (struct root){ value, block };
	rc = note(yd_heap_commit(heap));
	if (rc)
		assert_ok(yd_heap_abort(heap));
	return rc;
}

static int call(const struct request *request, const struct built_commit *commit)
{
	struct slot *slot = &slots[request->piece.slot];

	switch (request->operation) {
	case OP_CONNECT:
		return connect_to(request->address);
	case OP_DISCONNECT:
		return disconnect();
	case OP_OPEN:
		return open_region(request, slot);
	case OP_CLOSE:
		return close_region(slot);
	case OP_REMOVE:
		return yd_client_remove(client, name_texts[request->name]);
	case OP_LIST:
		return list(request->length);
	case OP_READ:
		return read_piece(&request->piece);
	case OP_WRITE:
		return write_piece(request);
	case OP_COMMIT:
		reply.commit_rc[0] = note(yd_commit(commit->changes, commit->count));
		return 0;
	case OP_POST:
		return 0;
	case OP_LOCK:
		return acquire(request, slot);
	case OP_UNLOCK:
		return release(slot);
	case OP_UNLOCK_STALE:
		return yd_lock_release(slot->stale_lock);
	case OP_HEAP_OPEN:
		return open_heap(request, slot);
	case OP_HEAP_COMMIT:
		return commit_heap(request->value);
	case OP_HEAP_CLOSE:
		return close_heap();
	case OP_SNAPSHOT:
		return yd_client_snapshot(client, request->path, request->new_path);
	case OP_RESIZE:
		return yd_client_resize(client, request->path, request->length,
					request->forced ? YD_SHRINK : 0);
	case OP_RENAME:
		return yd_client_rename(client, request->path, request->new_path,
					request->forced ? YD_REPLACE : 0);
	case OP_REMOVE_TREE:
		return yd_client_remove_tree(client, request->path);
	}
	return -ENOSYS;
}

static void await_commits(unsigned posted)
{
	while (posted) {
		struct yd_event event;
		size_t count;

		assert_ok(yd_queue_poll(queue, 1, -1, &event, &count));
		if (count && event.type == YD_EVENT_DONE) {
			reply.commit_rc[event.tag] = event.status;
			posted--;
		}
	}
}

static void perform(const struct request *request)
{
	struct built_commit commits[COMMITS_MAX] = { 0 };
	unsigned posted = 0;

	for (unsigned i = 0; i < request->commit_count; i++)
		build_commit(&request->commits[i], &commits[i]);
	for (unsigned i = 0; i < request->commit_count && request->operation != OP_COMMIT; i++) {
		reply.commit_rc[i] =
			note(yd_post_commit(commits[i].changes, commits[i].count, 0, i));
		posted += !reply.commit_rc[i];
	}
	reply.rc = note(call(request, commits));
	await_commits(posted);
	for (unsigned i = 0; i < request->commit_count; i++)
		free_commit(&commits[i]);
	reply.connected = is_connected();
	if (!reply.connected)
		disconnect();
}

void client_process(struct peer *test, const void *argument)
{
	struct yd_context *context;
	struct request request;

	assert_ok(yd_context_create(NULL, &context));
	assert_ok(yd_queue_create(context, &queue));
	for (;;) { /* until the test kills this process */
		peer_recv(test, &request, sizeof(request));
		memset(&reply, 0, sizeof(reply));
		perform(&request);
		peer_send(test, &reply, sizeof(reply));
		peer_send(test, read_bytes, read_length);
		free(read_bytes);
		read_bytes = NULL;
		read_length = 0;
	}
}
