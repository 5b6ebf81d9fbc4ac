#include "fault/mixed/choose.h"

#include "fault/mixed/server.h"

static bool is_usable(const struct handle *handle)
{
	return handle->file && !handle->file->stalled;
}

static bool may_be_stalled(unsigned name)
{
	for_each_file(file)
		if (file->stalled && name_may_be(name, file))
			return true;
	return false;
}

struct piece choose_piece(const struct client *client, unsigned slot)
{
	unsigned count = block_count(client->handles[slot].file->length), first = pick(count);

	return (struct piece){ slot, first, first + 1 + pick(count - first) };
}

struct request choose_write(struct piece piece)
{
	return (struct request){ OP_WRITE, piece, .value = value_new(), .flush = one_in(2) };
}

struct request commit_of(const struct piece *pieces, unsigned count)
{
	struct request request = { OP_COMMIT, .commit_count = 1,
				   .commits = { { value_new(), count } } };

	memcpy(request.commits[0].pieces, pieces, count * sizeof(*pieces));
	return request;
}

struct request open_or_create(unsigned slot, unsigned name)
{
	const struct file *file = file_new(slot == HEAP_SLOT ? HEAP_FILE : DATA_FILE, 0);

	return (struct request){
		OP_OPEN, { slot }, name, .flags = YD_CREATE, .length = file->length
	};
}

static struct request choose_open(unsigned slot)
{
	unsigned name = name_pick(slot == HEAP_SLOT);
	struct request request = { OP_OPEN, { slot }, name };

	if (may_be_stalled(name))
		return (struct request){ OP_LIST, .length = NAMES };
	if (one_in(name_certain(name) ? 6 : 1)) {
		request = open_or_create(slot, name);
		request.flags |= one_in(3) ? YD_EXCL : 0;
	} else if (slot != HEAP_SLOT && one_in(12)) {
		request.access = YD_READ;
	}
	return request;
}

/* Returns false if the client has no region for it. The region in @spared is left out. */
static bool choose_commit(const struct client *client, unsigned spared,
			  struct commit_request *commit)
{
	*commit = (struct commit_request){ value_new() };
	for (unsigned tries = 1 + pick(PIECES_MAX); tries; tries--) {
		unsigned slot = pick(HEAP_SLOT);

		if (slot != spared && is_usable(&client->handles[slot]))
			commit->pieces[commit->count++] = choose_piece(client, slot);
	}
	if (commit->count && one_in(16)) {
		struct piece *first = &commit->pieces[0];

		*first = (struct piece){ first->slot, 0, 5 };
		commit->repeats =
			(one_in(6) ? MAX_COMMIT : LARGE_COMMIT) / piece_length(first, SIZE_MAX);
	} else {
		commit->past_end = one_in(40);
	}
	return commit->count;
}

static struct request with_commits(const struct client *client, struct request request,
				   unsigned count)
{
	unsigned spared = request.operation == OP_CLOSE ? request.piece.slot : SLOTS;

	for (; count; count--)
		request.commit_count +=
			choose_commit(client, spared, &request.commits[request.commit_count]);
	if (request.operation == OP_COMMIT && !request.commit_count)
		return (struct request){ OP_LIST, .length = 1 };
	return request;
}

static struct request choose_locking(const struct client *client, unsigned slot)
{
	const struct handle *handle = &client->handles[slot];

	if (handle->has_stale_lock && one_in(3))
		return (struct request){ OP_UNLOCK_STALE, { slot } };
	if (handle->has_heap)
		return (struct request){ OP_HEAP_CLOSE, { slot } };
	if (handle->lock)
		return with_commits(client,
				    (struct request){ one_in(3) ? OP_CLOSE : OP_UNLOCK, { slot } },
				    pick(COMMITS_MAX + 1));
	return (struct request){ OP_LOCK,
				 { slot },
				 .mode = one_in(3) ? YD_SHARED : YD_EXCLUSIVE,
				 .wait_ms = one_in(2) ? 0 : 10 };
}

static struct request choose_for_heap(const struct client *client)
{
	const struct handle *handle = &client->handles[HEAP_SLOT];

	if (handle->file->damaged && !may_be_stalled(handle->name))
		return (struct request){ one_in(2) ? OP_REMOVE : OP_CLOSE,
					 { HEAP_SLOT },
					 handle->name };
	if (one_in(4) || handle->file->damaged || (handle->lock && !handle->has_heap))
		return choose_locking(client, HEAP_SLOT);
	if (handle->has_heap)
		return (struct request){ OP_HEAP_COMMIT, { HEAP_SLOT }, .value = value_new() };
	return (struct request){ OP_HEAP_OPEN, { HEAP_SLOT }, .mode = YD_EXCLUSIVE, .wait_ms = 10 };
}

static struct request choose_for_data(const struct client *client, unsigned slot)
{
	unsigned choice = pick(20);

	if (choice < 5)
		return (struct request){ OP_READ, choose_piece(client, slot) };
	if (choice < 9)
		return choose_write(choose_piece(client, slot));
	if (choice < 12)
		return with_commits(client, (struct request){ OP_COMMIT }, 1);
	if (choice < 14)
		return with_commits(client, (struct request){ OP_POST }, COMMITS_MAX);
	return choose_locking(client, slot);
}

struct request choose_io(const struct client *client)
{
	unsigned slot = pick(HEAP_SLOT);

	if (!is_usable(&client->handles[slot]))
		slot = 0;
	if (one_in(4))
		return choose_write(choose_piece(client, slot));
	return with_commits(client, (struct request){ OP_POST }, COMMITS_MAX);
}

struct request choose_request(const struct client *client)
{
	unsigned slot = pick(SLOTS), name = name_pick(one_in(8)), choice = pick(100);
	const struct handle *handle = &client->handles[slot];

	if (!client->connected)
		return (struct request){ OP_CONNECT };
	if (choice < 1)
		return (struct request){ OP_DISCONNECT };
	if (choice < 5 && !may_be_stalled(name))
		return (struct request){ OP_REMOVE, .name = name };
	if (choice < 9 || (handle->file && !is_usable(handle)))
		return (struct request){ OP_LIST, .length = 1 + pick(NAMES + 1) };
	if (!handle->file)
		return choose_open(slot);
	/* A handle that has lost its name is used a little longer, and then makes room. */
	if (!handle->has_heap && one_in(name_may_be(handle->name, handle->file) ? 30 : 3))
		return (struct request){ OP_CLOSE, { slot } };
	return slot == HEAP_SLOT ? choose_for_heap(client) : choose_for_data(client, slot);
}
