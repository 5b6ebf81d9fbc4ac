/* A client's requests to resize and rename, and to remove a tree. */
#include "store/client/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "store/client/rpc.h"
#include "store/name.h"

struct alter_rpc {
	struct yd_rpc rpc;
	char names[2 * YD_NAME_MAX];
};

/* The request carries name and then new_name, which is empty unless this is a rename. */
static int new_rpc(struct yd_client *client, struct yd_request request, const char *name,
		   const char *new_name, struct yd_rpc **out)
{
	static const struct yd_rpc_ops ops = { .order = YD_RPC_AFTER_ACCESSES };
	struct alter_rpc *alter;
	int rc = client ? yd_name_check(name) : yd_fail(-EINVAL, "the client is NULL");

	if (rc)
		return rc;
	alter = malloc(sizeof(*alter));
	if (!alter)
		return yd_fail_memory();
	request.payload = alter->names;
	request.payload_length =
		(size_t)(stpcpy(stpcpy(alter->names, name), new_name) - alter->names);
	if (request.type == YD_REQUEST_RENAME)
		request.offset = strlen(name);
	alter->rpc = (struct yd_rpc){ .ops = &ops, .client = client, .request = request };
	*out = &alter->rpc;
	return 0;
}

/* Posts the request if tag is not NULL, and otherwise waits for its reply. */
static int send_request(struct yd_client *client, struct yd_request request, const char *name,
			const char *new_name, const uint64_t *tag)
{
	static const struct yd_rpc_ops posted_ops = { .order = YD_RPC_AFTER_ACCESSES,
						      .release = yd_rpc_free };
	struct yd_rpc *rpc;
	int rc = new_rpc(client, request, name, new_name, &rpc);

	if (rc)
		return rc;
	if (tag) {
		rpc->ops = &posted_ops;
		return yd_rpc_post(rpc, 0, *tag);
	}
	rc = yd_rpc_call(rpc);
	free(rpc);
	return rc;
}

static int resize(struct yd_client *client, const char *name, uint64_t length, unsigned flags,
		  const uint64_t *tag)
{
	struct yd_request request = { YD_REQUEST_RESIZE, .length = length, .operand = flags != 0 };

	if (flags & ~(unsigned)YD_SHRINK)
		return yd_fail(-EINVAL, "a resize takes only the flag YD_SHRINK, not %#x", flags);
	return send_request(client, request, name, "", tag);
}

int yd_client_resize(struct yd_client *client, const char *name, uint64_t length, unsigned flags)
{
	return resize(client, name, length, flags, NULL);
}

int yd_client_post_resize(struct yd_client *client, const char *name, uint64_t length,
			  unsigned flags, uint64_t tag)
{
	return resize(client, name, length, flags, &tag);
}

static int move(struct yd_client *client, const char *name, const char *new_name, unsigned flags,
		const uint64_t *tag)
{
	struct yd_request request = { YD_REQUEST_RENAME, .operand = flags != 0 };
	int rc = yd_name_check(new_name);

	if (flags & ~(unsigned)YD_REPLACE)
		return yd_fail(-EINVAL, "a rename takes only the flag YD_REPLACE, not %#x", flags);
	return rc ? rc : send_request(client, request, name, new_name, tag);
}

int yd_client_rename(struct yd_client *client, const char *name, const char *new_name,
		     unsigned flags)
{
	return move(client, name, new_name, flags, NULL);
}

int yd_client_post_rename(struct yd_client *client, const char *name, const char *new_name,
			  unsigned flags, uint64_t tag)
{
	return move(client, name, new_name, flags, &tag);
}

/* A rename to no name is a removal that heeds locks. */
static int remove_unlocked(struct yd_client *client, const char *name, const uint64_t *tag)
{
	return send_request(client, (struct yd_request){ .type = YD_REQUEST_RENAME }, name, "",
			    tag);
}

int yd_client_post_remove_unlocked(struct yd_client *client, const char *name, uint64_t tag)
{
	return remove_unlocked(client, name, &tag);
}

/* ---- Removing a tree ---- */

struct directory {
	struct directory *next;
	char name[];
};

struct removal {
	struct yd_client *client;
	const char *path;
	yd_problem_handler *on_problem;
	struct directory *directories; /* the last listed first, so each precedes its parent */
	bool found;
	struct yd_saved_error first_problem;
};

/* Fails only if no other name could be removed either. */
static int remove_name(struct removal *removal, const char *name)
{
	struct yd_conn *conn;
	int rc = remove_unlocked(removal->client, name, NULL);

	/* A directory that an earlier problem has left occupied is no further problem. */
	if (!rc || rc == -ENOENT || (rc == -EISDIR && removal->first_problem.status))
		return 0;
	if (rc == -ENOSYS || rc == -EROFS || yd_client_conn(removal->client, &conn) ||
	    yd_conn_has_ended(conn))
		return rc;
	yd_error_save(&removal->first_problem, rc);
	if (removal->on_problem)
		removal->on_problem(rc);
	return 0;
}

static int remove_or_defer(void *context, const struct yd_listing_entry *entry)
{
	struct removal *removal = context;
	struct directory *directory;

	/* A listing omits a directory above the key's prefix. The server says why it stays. */
	if (!removal->found && *removal->path && entry->name_length > strlen(removal->path) + 1 &&
	    remove_unlocked(removal->client, removal->path, NULL) == -EACCES)
		return -EACCES;
	removal->found = true;
	if (entry->name[entry->name_length - 1] != '/')
		return remove_name(removal, entry->name);
	directory = calloc(1, sizeof(*directory) + entry->name_length);
	if (!directory)
		return yd_fail_memory();
	memcpy(directory->name, entry->name, entry->name_length - 1);
	directory->next = removal->directories;
	removal->directories = directory;
	return 0;
}

int yd_client_remove_below(struct yd_client *client, const char *path,
			   yd_problem_handler *on_problem)
{
	struct removal removal = { .client = client, .path = path, .on_problem = on_problem };
	struct directory *directory;
	int rc = yd_client_list_below(client, path, true, remove_or_defer, &removal);

	while ((directory = removal.directories)) {
		removal.directories = directory->next;
		if (!rc)
			rc = remove_name(&removal, directory->name);
		free(directory);
	}
	if (!rc && *path && !removal.found)
		return yd_fail(-ENOENT, "there is nothing at or below " YD_QUOTED, path);
	return rc || on_problem ? rc : yd_error_raise(&removal.first_problem);
}

int yd_client_remove_tree(struct yd_client *client, const char *name)
{
	int rc = client ? yd_name_check(name) : yd_fail_null(__func__);

	return rc ? rc : yd_client_remove_below(client, name, NULL);
}
