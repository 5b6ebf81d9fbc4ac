/* A client's listings, which come a page at a time. */
#include "store/client/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "channel/service.h"
#include "store/client/rpc.h"
#include "store/name.h"

/* An older server cannot be told where to stop, so it is asked for little at a time. */
#define FALLBACK_ENTRIES 256
#define PAST_THE_END 1

struct cursor {
	struct yd_rpc rpc; /* for the current page */
	uint8_t payload[YD_LISTING_QUERY_MAX];
	struct yd_client *client;
	uint8_t type;
	struct yd_listing_query query; /* query.after is the last name that was visited */
	uint64_t wanted;	       /* entries still to visit */
	yd_client_list_visit *visit;
	void *context;
	struct yd_listing_page page;
};

/* The visitor of yd_client_list(). context points at the next free entry of the caller's array. */
static int store_entry(void *context, const struct yd_listing_entry *listed)
{
	struct yd_entry **next = context, *entry = (*next)++;

	memcpy(entry->name, listed->name, listed->name_length + 1);
	entry->length = listed->length;
	return 0;
}

/* Checks an entry and moves past it. Callers build paths from its name, so that must be valid. */
static bool accept_entry(struct cursor *cursor, struct yd_listing_entry *entry)
{
	bool all = cursor->query.all;
	bool directory = all && entry->name_length && entry->name[entry->name_length - 1] == '/';
	char name[YD_NAME_MAX + 1];

	if (!cursor->wanted || (entry->symlink && (!all || directory)) ||
	    yd_name_decode(entry->name, entry->name_length - directory, name) ||
	    yd_name_why_invalid(name))
		return false;
	if (directory)
		memcpy(name + entry->name_length - 1, "/", sizeof("/"));
	if (strcmp(name, cursor->query.after) <= 0 ||
	    (cursor->type == YD_REQUEST_LIST_BELOW &&
	     !yd_listing_query_covers(&cursor->query, name)))
		return false;
	entry->name = memcpy(cursor->query.after, name, entry->name_length + 1);
	cursor->wanted--;
	return true;
}

static int fail_malformed_list(struct cursor *cursor)
{
	yd_service_fail(cursor->client->channel,
			yd_fail(-EPROTO, "the server sent a malformed list"));
	return -EPROTO;
}

static int visit_page(struct cursor *cursor)
{
	struct yd_listing_page *page = &cursor->page;
	struct yd_listing_entry entry;
	size_t position = 0;
	int rc = 0;

	page->length = cursor->rpc.reply_length;
	page->more = cursor->rpc.reply_value != 0;
	if (page->length > sizeof(page->bytes) || (page->more && !page->length))
		return fail_malformed_list(cursor);
	while (!rc && position < page->length) {
		if (!yd_listing_page_next(page, &position, &entry) || !accept_entry(cursor, &entry))
			return fail_malformed_list(cursor);
		rc = cursor->visit(cursor->context, &entry);
	}
	return rc;
}

static void prepare_page(struct cursor *cursor)
{
	cursor->rpc = (struct yd_rpc){
		.client = cursor->client,
		.request = { .type = cursor->type, .length = cursor->wanted },
		.reply = cursor->page.bytes,
		.reply_capacity = sizeof(cursor->page.bytes),
	};
	yd_listing_query_encode(&cursor->query, cursor->payload, &cursor->rpc.request);
}

/* Visits up to limit entries. page.more then says whether others follow. */
static int visit_entries(struct cursor *cursor, uint64_t limit)
{
	int rc = 0;

	cursor->wanted = limit;
	cursor->page.more = true;
	while (!rc && cursor->page.more && cursor->wanted) {
		prepare_page(cursor);
		rc = yd_rpc_call(&cursor->rpc);
		if (!rc)
			rc = visit_page(cursor);
	}
	return rc;
}

static int new_cursor(struct yd_client *client, const char *path, const char *after, bool all,
		      struct cursor **out)
{
	struct cursor *cursor;

	if (strnlen(path, YD_NAME_MAX) == YD_NAME_MAX || strnlen(after, YD_NAME_MAX) == YD_NAME_MAX)
		return yd_fail(-EINVAL, "a name is longer than %d bytes", YD_NAME_MAX - 1);
	cursor = calloc(1, sizeof(*cursor));
	if (!cursor)
		return yd_fail_memory();
	cursor->client = client;
	cursor->type = *path || all ? YD_REQUEST_LIST_BELOW : YD_REQUEST_LIST;
	cursor->query.all = all;
	memcpy(cursor->query.path, path, strlen(path));
	memcpy(cursor->query.after, after, strlen(after));
	*out = cursor;
	return 0;
}

int yd_client_list_prefix(struct yd_client *client, const char *prefix, const char *after,
			  size_t capacity, struct yd_entry *entries, size_t *count)
{
	struct cursor *cursor;
	int rc;

	if (!client || !prefix || !count || (capacity && !entries))
		return yd_fail_null(__func__);
	rc = new_cursor(client, prefix, after ? after : "", false, &cursor);
	if (rc)
		return rc;
	cursor->visit = store_entry;
	cursor->context = &entries;
	rc = visit_entries(cursor, capacity);
	if (!rc)
		*count = capacity - (size_t)cursor->wanted;
	free(cursor);
	return rc;
}

int yd_client_list(struct yd_client *client, const char *after, size_t capacity,
		   struct yd_entry *entries, size_t *count)
{
	if (!client || !count || (capacity && !entries))
		return yd_fail_null(__func__);
	return yd_client_list_prefix(client, "", after, capacity, entries, count);
}

static bool take_posted_page(struct yd_rpc *rpc)
{
	struct cursor *cursor = container_of(rpc, struct cursor, rpc);
	int rc = rpc->op->status ? 0 : visit_page(cursor);

	if (rc)
		yd_rpc_fail(rpc, rc);
	rpc->op->value = cursor->page.more;
	return true;
}

int yd_client_post_list(struct yd_client *client, const char *path, const char *after, bool all,
			yd_client_list_visit *visit, void *context, uint64_t tag)
{
	static const struct yd_rpc_ops ops = { .replied = take_posted_page,
					       .release = yd_rpc_free };
	struct cursor *cursor;
	int rc = client ? new_cursor(client, path, after, all, &cursor) : yd_fail_null(__func__);

	if (rc)
		return rc;
	cursor->visit = visit;
	cursor->context = context;
	cursor->wanted = UINT64_MAX;
	prepare_page(cursor);
	cursor->rpc.ops = &ops;
	return yd_rpc_post(&cursor->rpc, 0, tag);
}

/* ---- A path on a server that lacks YD_REQUEST_LIST_BELOW ---- */

struct filter {
	const char *start; /* of every name that is wanted */
	bool whole;	   /* only the name that equals start is wanted */
	yd_client_list_visit *visit;
	void *context;
};

static int filter_entry(void *context, const struct yd_listing_entry *entry)
{
	const struct filter *filter = context;

	if (strncmp(entry->name, filter->start, strlen(filter->start) + filter->whole) != 0)
		return PAST_THE_END;
	return filter->visit(filter->context, entry);
}

/* Sets after to the greatest string below name that a request can hold. */
static void set_just_before(const char *name, char after[YD_NAME_MAX])
{
	size_t last = strlen(name) - 1;

	memset(after, 0xff, YD_NAME_MAX - 1);
	after[YD_NAME_MAX - 1] = '\0';
	memcpy(after, name, last);
	after[last] = (char)((unsigned char)name[last] - 1);
}

static int list_by_ranges(struct cursor *cursor)
{
	char start[YD_NAME_MAX + 1];
	size_t length = strlen(cursor->query.path);
	struct filter filter = { start, true, cursor->visit, cursor->context };
	int rc = 0;

	memcpy(start, cursor->query.path, length + 1);
	cursor->type = YD_REQUEST_LIST;
	cursor->visit = filter_entry;
	cursor->context = &filter;
	if (start[length - 1] != '/') {
		set_just_before(start, cursor->query.after);
		rc = visit_entries(cursor, 1);
		memcpy(start + length++, "/", sizeof("/"));
	}
	if (rc >= 0 && length < YD_NAME_MAX) {
		filter.whole = false;
		memcpy(cursor->query.after, start, length + 1);
		do
			rc = visit_entries(cursor, FALLBACK_ENTRIES);
		while (!rc && cursor->page.more);
	}
	cursor->context = NULL; /* the cursor outlives the filter */
	return YD_MIN(rc, 0);
}

int yd_client_list_below(struct yd_client *client, const char *path, bool all,
			 yd_client_list_visit *visit, void *context)
{
	struct cursor *cursor;
	int rc = new_cursor(client, path, "", all, &cursor);

	if (rc)
		return rc;
	cursor->visit = visit;
	cursor->context = context;
	rc = visit_entries(cursor, UINT64_MAX);
	if (rc == -ENOSYS && all)
		rc = yd_fail(rc, "the server is too old to list links and directories; %s",
			     yd_error_text());
	else if (rc == -ENOSYS && *path && !*cursor->query.after)
		rc = list_by_ranges(cursor);
	free(cursor);
	return rc;
}
