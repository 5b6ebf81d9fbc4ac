/*
 * The file copier, as the command sees it. A copy has a source, which reads, and a sink, which
 * writes. One of them is at the user's end; the other is at the far end: in a server, in a
 * process that ssh started or, for a local copy, in another thread.
 */
#ifndef YD_COPY_COPY_H
#define YD_COPY_COPY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <yonder/core.h>
#include <yonder/store.h>

/* The values travel in the opening request. */
enum yd_copy_flags {
	YD_COPY_RECURSIVE = 1 << 0,
	YD_COPY_ARCHIVE = 1 << 1,	      /* always with YD_COPY_RECURSIVE */
	YD_COPY_NO_TARGET_DIRECTORY = 1 << 2, /* -T: the target is the copy, not its parent */
	YD_COPY_RESUME = 1 << 3,
	YD_COPY_CHECK = 1 << 4,	  /* compare, and change nothing */
	YD_COPY_DRY_RUN = 1 << 5, /* list, and change nothing */
	YD_COPY_UPDATE = 1 << 6,  /* a file of the same size and time is finished */
	YD_COPY_DELETE = 1 << 7,  /* remove what only the target has */
	YD_COPY_ACLS = 1 << 8,
	YD_COPY_XATTRS = 1 << 9,
	YD_COPY_PRESERVE = 1 << 10,    /* -p: modes, times and owners, without the rest of -a */
	YD_COPY_DEREFERENCE = 1 << 11, /* -L: copy what symbolic links lead to */
	YD_COPY_SKIP_NEWER = 1 << 12,  /* -u: a newer target stays; always with YD_COPY_UPDATE */
	YD_COPY_ALL_FLAGS = (1 << 13) - 1,
};

/* Either of these keeps modes, times and owners. */
#define YD_COPY_KEEPS_MODES (YD_COPY_ARCHIVE | YD_COPY_PRESERVE)

/*
 * Paths are as the user typed them, trailing slashes included, and never empty. Those at the far
 * end are relative to a server's directory, or to the working directory of the process that ssh
 * started.
 */
struct yd_copy_options {
	bool pull; /* the sources are at the far end, and the target is here */
	unsigned flags;
	const char *const *sources;
	size_t source_count;
	const char *target;
	const char *const *excludes;
	size_t exclude_count;
	uint64_t bwlimit; /* bytes per second; 0 for no limit */
};

/*
 * Counters at the user's end, whether that is the source or the sink. Any thread may read them
 * during the copy. Once a copy has run to its end, bytes leaves out the files that were not copied.
 */
struct yd_copy_progress {
	_Atomic uint64_t files;	      /* all but directories: done, compared or listed */
	_Atomic uint64_t directories; /* done, compared or listed */
	_Atomic uint64_t skipped;     /* of the files, those that were left as they were */
	_Atomic uint64_t bytes;	      /* of content dealt with, holes and skipped parts included */
	_Atomic uint64_t sent;	      /* of content that crossed the link */
	_Atomic uint64_t total_bytes; /* what bytes will come to; 0 until that is known */
	_Atomic uint64_t deleted;     /* names that --delete removed, or would; set at the end */
};

enum yd_copy_note {
	YD_COPY_PROBLEM, /* path was not copied, or not wholly; the copy goes on */
	YD_COPY_DIFFERS, /* a check found path missing or different */
	YD_COPY_LISTED,	 /* path is being sent, or a dry run would copy it */
	YD_COPY_DELETED, /* path, at the target, was removed, or a dry run would remove it */
};

struct yd_copy_observer {
	struct yd_copy_progress progress;
	bool verbose; /* it wants YD_COPY_LISTED for each file or link that is sent */
	/*
	 * Called from any thread, for what either end finds. path is raw bytes; reason, which does
	 * not repeat it, is NULL for YD_COPY_LISTED and YD_COPY_DELETED. Notes do not make the
	 * copy's own result fail.
	 */
	void (*note)(struct yd_copy_observer *observer, enum yd_copy_note kind, const char *path,
		     const char *reason);
};

/*
 * Whether --exclude leaves the path out. Patterns are a shell's: wildcards match no slash. Each is
 * tried on the last components of the path; with a leading slash it must match the whole path, and
 * with a trailing one, a directory.
 */
bool yd_is_excluded(const struct yd_copy_options *options, const char *path, bool directory);

/*
 * The first component of the paths that an operand gives: "b" for "a/b/"; "." for "a/.", ".." and
 * "/".
 */
const char *yd_copy_top_name(const char *operand, size_t *length);

/* ---- The user's end ---- */

struct yd_copy_transport;

/*
 * Connects to a server, or to a far end that ssh started. options->queue must be NULL. Fails as
 * yd_channel_connect().
 */
int yd_copy_connect(const char *address, const struct yd_conn_options *options,
		    struct yd_copy_transport **out);

enum yd_link yd_copy_transport_link(const struct yd_copy_transport *transport);
enum yd_protection yd_copy_transport_protection(const struct yd_copy_transport *transport);

/*
 * Runs the one copy that a transport carries. 0 means that it ran to its end, and that whatever was
 * not copied has been noted to the observer.
 */
int yd_copy_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		struct yd_copy_observer *observer);

/* Waits until the peer has what was sent, or has failed. Accepts NULL. */
void yd_copy_transport_close(struct yd_copy_transport *transport);

/* Runs both ends of a copy in this process. The result is as yd_copy_run()'s. */
int yd_copy_run_local(const struct yd_copy_options *options, struct yd_copy_observer *observer);

/* ---- A copy over byte streams, in place of a connection ---- */

/* The descriptors and the name stay the caller's, and must outlive the copy. */
struct yd_copy_stream_options {
	int input, output;
	int timeout_ms;	  /* the longest that the peer may be silent; -1: no limit */
	const char *peer; /* its name in error messages */
};

/* As yd_copy_connect(), but does not wait for the peer. The transport's link is YD_LINK_AUTO. */
int yd_copy_connect_stream(const struct yd_copy_stream_options *options,
			   struct yd_copy_transport **out);
/* Serves one copy, as yd_copy_serve_once() does. */
int yd_copy_serve_stream(const struct yd_copy_stream_options *options);

/* ---- A far end that ssh started for one copy ---- */

/* As yd_channel_listen(). The listener works with yd_listener_address() and yd_listener_close(). */
int yd_copy_listen(const char *address, const struct yd_conn_options *options,
		   struct yd_listener **listener);

/*
 * Serves one copy, with this process's own rights and working directory. It closes the listener,
 * whatever the result, as soon as its client has connected; -ETIMEDOUT if none does within wait_ms
 * (-1: no limit), and -ECANCELED if cancel_fd (-1: none) becomes readable first. Other failures
 * have been sent to the client, if it could still be reached.
 */
int yd_copy_serve_once(struct yd_listener *listener, int wait_ms, int cancel_fd);

/* ---- A server that also takes copies, on the same port and with the same key and limits ---- */

struct yd_copy_server;
struct yd_keyring;

/* As yd_server_start(); options must name a directory. */
int yd_copy_server_start(const char *address, const struct yd_server_options *options,
			 struct yd_copy_server **out);

/* The same, but unless keys is NULL it replaces the key file, and each key's rights apply. */
int yd_copy_server_start_with(const char *address, const struct yd_server_options *options,
			      struct yd_keyring *keys, struct yd_copy_server **out);

/* After a change to the keyring: ends the clients and copies whose key has gone or has changed. */
int yd_copy_server_apply_keys(struct yd_copy_server *server);

struct yd_server *yd_copy_server_store(const struct yd_copy_server *server);
/* The addresses that it listens at, in the order given; NULL after the last. */
const char *yd_copy_server_address(const struct yd_copy_server *server, size_t index);

/* Fails the copies that are under way, waits for them, and then is as yd_server_stop(). */
int yd_copy_server_stop(struct yd_copy_server *server);

#endif
