/* The store's requests and replies, as the manual's page on its protocol specifies them. */
#ifndef YD_STORE_PROTOCOL_H
#define YD_STORE_PROTOCOL_H

#include <errno.h>
#include <stdbool.h>
#include <yonder/lock.h>
#include <yonder/store.h>

#define YD_STORE_VERSION 1
#define YD_REQUEST_SIZE 48
#define YD_REPLY_SIZE 16
#define YD_OPEN_REPLY_SIZE 48
#define YD_STAGING_REPLY_SIZE 16
#define YD_LISTING_ENTRY_HEADER_SIZE 10

#define YD_PAYLOAD_MAX (256U << 10)
#define YD_PART_OVERHEAD 24U /* what each part adds to its commit's size */
#define YD_LISTING_PAGE_MAX (64U << 10)
/* What a client may have unanswered: requests, and the bytes that they read or write. */
#define YD_WINDOW_REQUESTS 256U
#define YD_WINDOW_BYTES (2U << 20)
/* How often a client on an adapter increments its heartbeat, once it has asked for a lock. */
#define YD_HEARTBEAT_MS 100

#define YD_ACCESS_ALL ((unsigned)(YD_READ | YD_WRITE | YD_ATOMIC))
#define YD_OPEN_FLAGS_ALL ((unsigned)(YD_CREATE | YD_EXCL | YD_NEED_DURABLE))
/* An open flag that exists only on the wire: the handle can lock, but cannot access data. */
#define YD_OPEN_LOCK_ONLY 0x100U
/* A flag of reads, writes and parts of commits: the data passes through the staging buffer. */
#define YD_REQUEST_IN_STAGING 1U
/* The lengths of a staging buffer, which is a power of two. */
#define YD_STAGING_MIN (64U << 10)
#define YD_STAGING_MAX (1U << 20)

/* What a YD_REQUEST_FIND asks for, in its operand. */
enum { YD_FIND_DATA, YD_FIND_CHANGES };
#define YD_CHANGE_SIZE 16U    /* an offset and a length */
#define YD_CHANGES_PAGE 4096U /* in one reply */
#define YD_CHANGES_KEPT 65536U
#define YD_CHANGES_MORE (UINT64_C(1) << 63) /* in the reply's value */

enum yd_request_type {
	YD_REQUEST_HELLO = 1,
	YD_REQUEST_OPEN,
	YD_REQUEST_CLOSE,
	YD_REQUEST_LIST,
	YD_REQUEST_REMOVE,
	YD_REQUEST_READ,
	YD_REQUEST_WRITE,
	YD_REQUEST_WRITE64,
	YD_REQUEST_FETCH_ADD,
	YD_REQUEST_COMPARE_SWAP,
	YD_REQUEST_FLUSH,
	YD_REQUEST_COMMIT_PART,
	YD_REQUEST_COMMIT,
	YD_REQUEST_LOCK = 16,
	YD_REQUEST_UNLOCK,
	YD_REQUEST_STATS = 20,
	YD_REQUEST_PEER_LIST,
	YD_REQUEST_LIST_BELOW,
	YD_REQUEST_STAGING_OPEN,
	YD_REQUEST_STAGING_CLOSE,
	YD_REQUEST_SNAPSHOT,
	YD_REQUEST_RESIZE,
	YD_REQUEST_RENAME,
	YD_REQUEST_FIND,
};

static inline bool yd_request_waits_for_disk(uint8_t type)
{
	return type == YD_REQUEST_OPEN || type == YD_REQUEST_LIST_BELOW ||
	       (type >= YD_REQUEST_SNAPSHOT && type <= YD_REQUEST_FIND) ||
	       (type >= YD_REQUEST_LIST && type <= YD_REQUEST_COMMIT);
}

/* Whether a commit's status promises that nothing has changed; see <yonder/commit.h>. */
static inline bool yd_commit_was_refused(int status)
{
	return status == -EINVAL || status == -ERANGE || status == -EACCES ||
	       status == -EOPNOTSUPP || status == -EFBIG || status == -EDQUOT ||
	       status == -EREMOTEIO;
}

/* A decoded payload points into its message. */
struct yd_request {
	uint8_t type;
	uint16_t flags;
	uint32_t id;
	uint32_t handle;
	uint32_t access;
	uint64_t offset, length;
	uint64_t operand, expected;
	const void *payload;
	size_t payload_length;
	void *staged_data; /* at the server: the data's place in the staging buffer, or NULL */
};

struct yd_reply {
	uint8_t type; /* the request's; 0 is for messages that answer none */
	int status;   /* unless 0, the payload is an error message */
	uint32_t id;
	uint64_t value;
	const void *payload;
	size_t payload_length;
};

enum yd_open_reply_flags {
	YD_OPEN_REPLY_STAGED = 1,	  /* reads and writes are requests */
	YD_OPEN_REPLY_STAGED_ATOMICS = 2, /* atomics and 64-bit writes are requests */
	YD_OPEN_REPLY_SYNC = 4,		  /* a flush request makes it durable */
	YD_OPEN_REPLY_PERSISTENT = 8,	  /* the adapter writes to persistent memory */
	YD_OPEN_REPLY_STAGING = 16,	  /* the client may ask for a staging buffer */
};

/* The payload of the reply to an open. */
struct yd_open_reply {
	uint32_t handle;
	uint32_t access;
	uint32_t flags; /* enum yd_open_reply_flags */
	uint32_t rkey;
	uint64_t address, length;
	uint64_t id, epoch;
};

/* The payload of the reply to YD_REQUEST_STAGING_OPEN. */
struct yd_staging_reply {
	uint64_t address;
	uint32_t rkey;
	uint32_t length; /* 0 if the server has no memory to spare */
};

/* One entry of a listing. The name has no terminator; a directory's ends in '/'. */
struct yd_listing_entry {
	const char *name;
	size_t name_length;
	uint64_t length;
	bool symlink;
};

/* What either kind of list request asks for. */
struct yd_listing_query {
	char path[YD_NAME_MAX];	     /* lists this name and those below it; "" for all */
	char after[YD_NAME_MAX + 1]; /* may be a directory's name, with its '/' */
	bool all;		     /* symbolic links and directories too */
};

#define YD_LISTING_QUERY_MAX (2 * YD_NAME_MAX)

/*
 * Decoding fails with -EPROTO and an error message; or with -EPROTONOSUPPORT for another version,
 * and then a request's type and id are still set.
 */
void yd_request_encode(const struct yd_request *request, uint8_t header[YD_REQUEST_SIZE]);
int yd_request_decode(const void *message, size_t length, struct yd_request *request);
void yd_reply_encode(const struct yd_reply *reply, uint8_t header[YD_REPLY_SIZE]);
int yd_reply_decode(const void *message, size_t length, struct yd_reply *reply);
void yd_open_reply_encode(const struct yd_open_reply *reply, uint8_t payload[YD_OPEN_REPLY_SIZE]);
int yd_open_reply_decode(const void *payload, size_t length, struct yd_open_reply *reply);
void yd_staging_reply_encode(const struct yd_staging_reply *reply,
			     uint8_t payload[YD_STAGING_REPLY_SIZE]);
int yd_staging_reply_decode(const void *payload, size_t length, struct yd_staging_reply *reply);

/* A reply to a list request, being written or read. */
struct yd_listing_page {
	size_t length;
	size_t count; /* of entries written */
	bool more;    /* further entries follow this page's */
	uint8_t bytes[YD_LISTING_PAGE_MAX];
};

/* If the page is full or has limit entries already, this sets more and returns false. */
bool yd_listing_page_append(struct yd_listing_page *page, uint64_t limit,
			    const struct yd_listing_entry *entry);
/* Advances *position. False at the end, or where the entry is cut short. */
bool yd_listing_page_next(const struct yd_listing_page *page, size_t *position,
			  struct yd_listing_entry *entry);

/* Fills in the rest of a request whose type is set. */
void yd_listing_query_encode(const struct yd_listing_query *query,
			     uint8_t payload[YD_LISTING_QUERY_MAX], struct yd_request *request);
/* -EINVAL with an error message. */
int yd_listing_query_decode(const struct yd_request *request, struct yd_listing_query *query);
/* Whether name is within the path, and greater than after. */
bool yd_listing_query_covers(const struct yd_listing_query *query, const char *name);

/* Makes a string of a name from the wire. Refuses one that is too long or holds a zero byte. */
int yd_name_decode(const void *bytes, size_t length, char name[YD_NAME_MAX]);
/* -EINVAL, with an error message, for flags or rights that are unknown or in conflict. */
int yd_open_options_check(const struct yd_open_options *options);

/* In the operand of YD_REQUEST_HELLO. */
#define YD_HELLO_DESCRIBE_KEY 1U
#define YD_KEY_NAME_MAX 64
#define YD_KEY_INFO_HEADER_SIZE 4
#define YD_KEY_INFO_MAX (YD_KEY_INFO_HEADER_SIZE + YD_KEY_NAME_MAX + YD_NAME_MAX)

/* A client's key, as the server's keys file lists it. All zero if the server has no keys file. */
struct yd_key_info {
	char name[YD_KEY_NAME_MAX + 1];
	char prefix[YD_NAME_MAX]; /* "" if the key reaches every name */
	bool read_only;
};

/* Returns the payload's length. prefix may be NULL. */
size_t yd_key_info_encode(const char *name, bool read_only, const char *prefix,
			  uint8_t payload[YD_KEY_INFO_MAX]);
int yd_key_info_decode(const uint8_t *payload, size_t length, struct yd_key_info *info);

/* The reply to YD_REQUEST_STATS, in wire order. Only append. */
enum yd_stat {
	YD_STAT_EPOCH,
	YD_STAT_UPTIME, /* in seconds */
	YD_STAT_READ_ONLY,
	YD_STAT_MAX_CLIENTS,
	YD_STAT_MAX_OPEN,
	YD_STAT_MAX_COMMIT,
	YD_STAT_QUOTA,
	YD_STAT_CONNECTIONS,
	YD_STAT_LOST,
	YD_STAT_REQUESTS,
	YD_STAT_REFUSALS,
	YD_STAT_FLUSHES,
	YD_STAT_SYNCS,
	YD_STAT_COMMITS,
	YD_STAT_LOCKS,
	YD_STAT_CLIENTS,
	YD_STAT_USED, /* this and the next three are in bytes */
	YD_STAT_AVAILABLE,
	YD_STAT_READ,
	YD_STAT_WRITTEN,
	YD_STAT_COUNT
};

#define YD_STAT_FIRST_RELEASE_COUNT YD_STAT_CLIENTS
/* In the operand of YD_REQUEST_STATS. */
#define YD_STATS_MEASURE_SPACE 1U

/* The peer list has an entry for each client, then one for each lock that it holds or awaits. */
enum yd_peer_list_kind {
	YD_PEER_LIST_CLIENT = 1,
	YD_PEER_LIST_HOLDER,
	YD_PEER_LIST_WAITER,
	YD_PEER_LIST_PROTECTION,
};

#define YD_PEER_LIST_HEADER_SIZE 20

struct yd_peer_list_entry {
	uint64_t client;
	uint32_t place; /* orders one client's entries, from 0 */
	uint32_t open;	/* the number of regions that a client has open */
	uint8_t kind;
	uint8_t detail;		/* by kind, an enum yd_link, yd_lock_mode or yd_protection */
	char text[YD_NAME_MAX]; /* a client's address, or a lock's region */
};

#endif
