/*
 * The store: regions that clients open by name. A server offers the files of a directory and any
 * memory that its program shares. It runs on threads of its own, so the program makes no further
 * call. An open region is a struct yd_remote, used with the operations of <yonder/core.h>.
 *
 * A name is a relative path, such as "log" or "jobs/7/out". No part of it may be empty, ".", ".."
 * or ".yonder", or be a symbolic link on the server. It has at most 64 parts of 255 bytes, and
 * fits YD_NAME_MAX with its terminator. The partial file of a copy, ".yonder-HASH.part", can be
 * listed, read and removed, but not created or written.
 */
#ifndef YONDER_STORE_H
#define YONDER_STORE_H

#include <yonder/channel.h>

#ifdef __cplusplus
extern "C" {
#endif

#define YD_NAME_MAX 4096 /* bytes of a name, with its terminator */
#define YD_OPEN_MAX 4096 /* regions that one client holds open */
#define YD_UNKNOWN UINT64_MAX

struct yd_server;
struct yd_client;

/* ---- The server; any number of threads may call these at once, but see yd_server_stop() ---- */

/* What a server does if a file of an interrupted commit has changed since the crash. */
enum yd_recovery {
	YD_RECOVER_STOP,    /* it does not start, and changes nothing */
	YD_RECOVER_FINISH,  /* it writes the commit to the files that have its names now */
	YD_RECOVER_DISCARD, /* it leaves all of the commit's files as they are */
};

struct yd_server_options {
	size_t size;
	const char *directory; /* must exist; default: serve only shared memory */
	const char *key_file;  /* default: $XDG_CONFIG_HOME/yonder/key */
	int read_only;	       /* clients change nothing, and nor does the server */
	enum yd_link link;
	int timeout_ms;		/* for a silent client; default 10 s */
	unsigned max_clients;	/* default 4,096 */
	size_t max_message;	/* the largest that a client may send; default 16 MiB */
	struct yd_queue *queue; /* gets the server's events; default: there are none */
	void *user;
	unsigned max_open;   /* regions that one client holds open; default and most: YD_OPEN_MAX */
	int no_messages;     /* the program receives none, so a client that sends one is refused */
	uint64_t max_commit; /* the bytes of one commit; default 64 GiB */
	uint64_t quota; /* for the sum of the lengths of the directory's files; default: none */
	enum yd_recovery recovery;
	unsigned traffic_class, ack_timeout; /* as in yd_conn_options */
	enum yd_encrypt encrypt;
	/* Two lists that end with NULL; default: empty. */
	const char *const *devices;	   /* block devices to serve, each as "NAME=PATH" */
	const char *const *more_addresses; /* to listen at as well */
};

/**
 * yd_server_start() - serve regions at @address until yd_server_stop()
 *
 * The server locks its directory and each file that a client has open, until it stops or its
 * process ends. Only read-only servers can share them. It keeps its own state in .yonder there.
 * Port 0 picks a free port; a NULL @address means port 7477 on loopback.
 *
 * Each of options->devices is opened exclusively, and is the region NAME. Its journal is in the
 * directory, where nothing may have that name. It cannot be removed, and is outside the quota.
 *
 * With options->queue, this call and yd_server_stop() belong to that queue's thread. Each event
 * has the client's number in peer. A client's events come in this order:
 * YD_EVENT_CONNECTED first
 * YD_EVENT_MESSAGE   for each message, with its length
 * YD_EVENT_FLUSHED   for each durable flush that succeeds, with its name, offset and length
 * YD_EVENT_CLOSED    last, once it can touch no memory; status is 0 if it left in order
 * Keep polling: while 65,536 events wait, clients that connect or flush are dropped.
 * Return: 0 once clients can connect, or
 * -EADDRINUSE      the port is taken
 * -EBUSY           another server has the directory, or one above or below it; or a device is
 *                  mounted or in use
 * -ENOTBLK         a PATH is not a block device
 * -EEXIST          a NAME is taken in the directory
 * -EBADMSG         the state in .yonder is damaged; it is left untouched
 * -ESTALE          a file of an interrupted commit has changed since; see options->recovery
 * -EPROTONOSUPPORT a newer version of Yonder wrote that state
 */
YD_API int yd_server_start(const char *address, const struct yd_server_options *options,
			   struct yd_server **server);

/** yd_server_address() - the first address at which the server listens, as HOST:PORT */
YD_API int yd_server_address(struct yd_server *server, char address[YD_ADDRESS_MAX]);

/**
 * yd_server_share() - let clients open the program's memory as @name
 *
 * @access is a set of enum yd_access. The memory must stay mapped until it is unshared or the
 * server stops, and be aligned to 8 bytes for YD_ATOMIC. It hides a file of the same name.
 * Return: 0, or
 * -EEXIST @name is shared already, or is a block device
 * -EINVAL @name is not a valid name, or @access is empty
 */
YD_API int yd_server_share(struct yd_server *server, const char *name, void *address, size_t length,
			   unsigned access);

/**
 * yd_server_share_region() - as yd_server_share(), with the memory and the rights of @region
 *
 * Clients on this host reach memory from yd_region_alloc() fastest. @region cannot be closed while
 * it is shared.
 */
YD_API int yd_server_share_region(struct yd_server *server, const char *name,
				  struct yd_region *region);

/**
 * yd_server_unshare() - withdraw shared memory, from clients that have it open too
 *
 * A client's next operation on it fails that client's connection.
 * Return: 0 once no client can touch the memory, or
 * -ENOENT @name is not shared
 */
YD_API int yd_server_unshare(struct yd_server *server, const char *name);

/**
 * yd_server_recv() - receive the oldest message from any client, and that client's number
 *
 * The writes that the client posted before the message are visible. Messages outlast their client.
 * Once 1 MiB of a client's messages wait here, its sends wait too. While clients that have left
 * have 256 MiB waiting, any client that sends is dropped. @peer may be NULL.
 *
 * While the program answers messages promptly, its thread serves all clients from inside this call,
 * yd_server_send() and a poll of options->queue, which is fastest. It never waits for the disk, and
 * the server's threads take over when it stops calling.
 * Return: 0, or
 * -EAGAIN    none came in time
 * -EMSGSIZE  it is longer than @capacity, and stays queued; max_message bytes are always enough
 * -ESHUTDOWN another thread called yd_server_stop() while this call waited
 */
YD_API int yd_server_recv(struct yd_server *server, size_t capacity, int timeout_ms, void *message,
			  size_t *length, uint64_t *peer);

/**
 * yd_server_send() - queue a copy of a message for the client @peer; never waits for that client
 *
 * Evicting the client or stopping the server may drop messages that it has yet to receive.
 * Return: 0, or
 * -EAGAIN   1 MiB is queued for it already; YD_EVENT_WRITABLE with @peer follows, unless it leaves
 * -EMSGSIZE the client's max_message is smaller
 * -ENOTCONN there is no such client, or it has left
 */
YD_API int yd_server_send(struct yd_server *server, uint64_t peer, const void *message,
			  size_t length);

/**
 * yd_server_evict() - drop the client @peer; its YD_EVENT_CLOSED has the status -ECONNABORTED
 *
 * Waits for its writes and commits that are at the disk.
 * Return: 0 once it can touch no region, or
 * -ENOTCONN there is no such client, or it has left
 */
YD_API int yd_server_evict(struct yd_server *server, uint64_t peer);

/**
 * yd_server_stop() - drop every client, unshare everything and free the server
 *
 * Waits for disk work that has begun, and ends each yd_server_recv() that is already waiting. Any
 * other call on @server must have returned, and none may begin. So this cannot end a thread that
 * calls in a loop: give that one a time-out, and join it first. Accepts NULL.
 */
YD_API int yd_server_stop(struct yd_server *server);

/* ---- The client, which belongs to the thread of its queue ---- */

enum yd_open_flags {
	YD_CREATE = 1,	     /* if missing: zeroed, with its space allocated and its name durable */
	YD_EXCL = 2,	     /* with YD_CREATE: -EEXIST if present */
	YD_NEED_DURABLE = 4, /* -EOPNOTSUPP now, not at the first durable flush */
};

struct yd_open_options {
	size_t size;
	unsigned flags;
	unsigned access; /* default: all that the server allows */
	int wait_ms;	 /* for the name to appear; -1: no limit; default: -ENOENT at once */
	uint64_t length; /* of a region that YD_CREATE makes; one that exists keeps its own */
};

enum yd_resize_flags { YD_SHRINK = 1 };
enum yd_rename_flags { YD_REPLACE = 2 };

struct yd_entry {
	char name[YD_NAME_MAX];
	uint64_t length;
};

/**
 * yd_client_connect() - connect to a server and authenticate
 *
 * @address is HOST[:PORT], or yonder://HOST[:PORT] without a region's name.
 * Return: 0, an error of yd_channel_connect(), or
 * -EUSERS the server has all the clients that it takes
 */
YD_API int yd_client_connect(const char *address, const struct yd_conn_options *options,
			     struct yd_client **client);

/** yd_client_conn() - borrow the client's connection, for yd_conn_query() */
YD_API int yd_client_conn(struct yd_client *client, struct yd_conn **conn);

/**
 * yd_client_channel() - borrow the channel for messages to and from the server's program
 *
 * A message arrives after the effects of the client's earlier writes, staged ones too. The channel
 * lasts until yd_client_close(), and is not the caller's to close.
 */
YD_API int yd_client_channel(struct yd_client *client, struct yd_channel **channel);

/**
 * yd_client_open() - open the region @name, or create it with any directories above it
 *
 * Close @remote with yd_remote_close(), or with the client. A refusal leaves the connection usable
 * and, unless it is -EIO, changes nothing on the server. After -EIO, a failure of the connection
 * or -ENOMEM, the region may or may not have been created.
 * Return: 0, or
 * -ENOENT     there is no such region
 * -EEXIST     YD_EXCL, and there is one
 * -EINVAL     @name is not a valid name, or names something other than an ordinary file
 * -ELOOP      @name passes through a symbolic link
 * -EACCES     the region does not allow the access asked for
 * -EROFS      the server is read-only, or has no directory to create in
 * -ENOSPC     the server's disk cannot hold the region
 * -EDQUOT     the region would exceed the server's quota
 * -EOPNOTSUPP YD_NEED_DURABLE, and the region is shared memory, or a file that is not on a disk
 * -EBUSY      another server has the file or a directory above it, or crashed in a commit there;
 *             or others keep making and removing the name
 * -EIO        the server's disk failed; after a failed sync, a region opens for YD_READ alone
 * -EMFILE     the client holds max_open regions, or the server has no descriptor left
 */
YD_API int yd_client_open(struct yd_client *client, const char *name,
			  const struct yd_open_options *options, struct yd_remote **remote);

/**
 * yd_client_post_open() - start a yd_client_open(); its YD_EVENT_DONE has the remote
 *
 * Unlike other posts, it allocates, to copy its arguments. A refusal by the server is the event's
 * status, with no error message; it leaves the connection usable, and stops no post with YD_FENCE.
 * While it waits for its name, it holds up the events of later posts, and any blocking call.
 * Return: 0, -EAGAIN if the connection's depth is used up, -ENOTCONN before a nonblocking client's
 * YD_EVENT_CONNECTED, or -EINVAL as yd_client_open().
 */
YD_API int yd_client_post_open(struct yd_client *client, const char *name,
			       const struct yd_open_options *options, uint64_t tag);

/**
 * yd_client_list() - list regions in strcmp() order
 *
 * The list begins after the name @after, or at the start if that is NULL. A call whose @after is
 * the last name of this client's previous call continues that listing. A region that exists
 * throughout a listing appears once; one that is made or removed meanwhile may or may not appear.
 * Return: 0; *@count is below @capacity only at the end of the list.
 */
YD_API int yd_client_list(struct yd_client *client, const char *after, size_t capacity,
			  struct yd_entry *entries, size_t *count);

/**
 * yd_client_list_prefix() - as yd_client_list(), for the region @prefix or those below it
 *
 * @prefix is whole parts of a name: "job" covers "job/out", but not "jobs". "" covers every name.
 * Return: 0, even if there is no such region, or
 * -EACCES the client's key does not reach @prefix
 * -ENOSYS @prefix is not empty, and the server is older than 0.2
 */
YD_API int yd_client_list_prefix(struct yd_client *client, const char *prefix, const char *after,
				 size_t capacity, struct yd_entry *entries, size_t *count);

/**
 * yd_client_resize() - durably change the length of a region's file
 *
 * New bytes are zeros, and their space is allocated. After a crash the length is the old one or the
 * new. Remotes that are open keep their length and go on working; a later open gets the new length.
 * A refusal changes nothing, unless it is -EIO. @flags is 0 or YD_SHRINK. The server does not know
 * a region's contents, so shrinking destroys a heap; only the yonder command checks for one.
 * Return: 0, an error of yd_client_open(), or
 * -EINVAL @length is less than the region's, and @flags lacks YD_SHRINK
 * -EBUSY  the region would shrink, and a client has it open, even this one
 * -EISDIR @name is a directory
 * -EFBIG  the server cannot have so long a file
 * -EPERM  @name is memory that the server's program shares
 * -ENOSYS the server is older than 0.2
 */
YD_API int yd_client_resize(struct yd_client *client, const char *name, uint64_t length,
			    unsigned flags);

/**
 * yd_client_rename() - durably rename a region's file, a symbolic link or a directory
 *
 * Creates the directories above @new_name. Remotes that are open follow the rename, and go on
 * working. With YD_REPLACE in @flags, a file atomically replaces a file, as if that were removed,
 * and a directory replaces an empty one. A refusal changes nothing, unless it is -EIO.
 * Return: 0, an error of yd_client_open(), or
 * -EEXIST       @new_name exists, and is not to be replaced or cannot be
 * -EINVAL       @new_name is the same file, or is below @name
 * -EBUSY        another client holds a lock on a region that would be renamed or replaced, or has
 *               one open with a key that does not reach its new name
 * -ENAMETOOLONG a name below the directory would become too long or too deep
 * -EXDEV        the names are on different file systems
 * -EPERM        the server's program shares memory at or below either name
 * -ENOSYS       the server is older than 0.2
 */
YD_API int yd_client_rename(struct yd_client *client, const char *name, const char *new_name,
			    unsigned flags);

/**
 * yd_client_remove() - durably remove a region's file, a symbolic link or an empty directory
 *
 * As with unlink(2), clients that have the region open keep it, nameless, until they close it;
 * their durable flushes fail.
 * Return: 0, an error of yd_client_open(), or
 * -EISDIR @name is a directory that is not empty
 * -EPERM  @name is memory that the server's program shares, or a block device
 * -EBUSY  @name is the partial file of a copy that is running
 * -EIO    the server's disk failed; @name may or may not be gone, and a crash may bring it back
 */
YD_API int yd_client_remove(struct yd_client *client, const char *name);

/**
 * yd_client_remove_tree() - as yd_client_remove(), for @name and everything below it
 *
 * Removes one name at a time, follows no symbolic link, and goes on after a refusal.
 * Return: 0, or the first refusal: an error of yd_client_remove(), or
 * -EBUSY  another client holds a region's lock, so that region stays
 * -EACCES @name is above the prefix of the client's key; nothing was removed
 * -ENOSYS the server is older than 0.2; nothing was removed
 */
YD_API int yd_client_remove_tree(struct yd_client *client, const char *name);

/**
 * yd_client_snapshot() - durably copy a region or a directory, as it is between two commits
 *
 * Copies @source, or with "" all of the server's files, to the new name @name on the same server.
 * The copy has every commit and write that was complete before the call, and each later commit
 * whole or not at all. Of a plain write or an atomic made meanwhile it may have any part. It takes
 * no lock, and after a crash it is whole or absent. It may take longer than flush_timeout_ms, as
 * long as the server makes progress.
 * Return: 0, an error of yd_client_open() with YD_CREATE and YD_EXCL, or
 * -EOPNOTSUPP @source is, or holds, memory that the server's program shares; "" leaves that out
 * -EPERM      @source is, or holds, a block device; "" leaves those out
 * -EBUSY      the server is taking too many snapshots, or another server has a part of @source
 * -ENOSYS     the server is older than 0.2
 * -EIO        the server's disk failed; @name is whole or absent, as after a lost connection
 */
YD_API int yd_client_snapshot(struct yd_client *client, const char *source, const char *name);

struct yd_server_info {
	size_t size;
	uint64_t epoch, uptime_s, read_only;
	uint64_t max_clients, max_open, max_commit, quota; /* as in yd_server_options */
	uint64_t connections, lost; /* clients admitted, and those that did not leave in order */
	uint64_t requests, refusals;
	uint64_t flushes, syncs, commits, grants; /* grants are of locks */
	uint64_t clients;			  /* connected now, including copies */
	uint64_t used_bytes;			  /* the sum of the lengths of the files */
	uint64_t available_bytes;		  /* on the directory's file system */
	uint64_t read_bytes, written_bytes;	  /* of files and block devices */
};

/**
 * yd_client_query_server() - get the server's limits, its space, and its counts since it started
 *
 * Set @info->size first. Bytes count one-sided operations on files too, but none on shared memory,
 * which the server does not see. The space is from the last scan of the directory; this call starts
 * another if one is due, and waits up to 200 ms for it. It is YD_UNKNOWN until one has succeeded.
 * A server of release 0.1 gives YD_UNKNOWN for clients and for the fields after it.
 */
YD_API int yd_client_query_server(struct yd_client *client, struct yd_server_info *info);

/** yd_client_close() - disconnect, and free the client and its remotes; accepts NULL */
YD_API int yd_client_close(struct yd_client *client);

#ifdef __cplusplus
}
#endif

#endif
