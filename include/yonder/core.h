/*
 * Yonder's core: contexts, queues, regions, connections and operations, with any verbs peer.
 * These rules hold for the whole library.
 *
 * Calls
 *   Every function but yd_last_error() and yd_version() returns 0 or a negative errno. Outputs come
 *   last and change only on success. Options and info structs begin with their size; a zero field
 *   or a NULL options pointer means the default. A timeout_ms argument of 0 does not wait, and -1
 *   waits until the connection fails. Other blocking calls use the connection's timeout.
 *   Misuse, such as a NULL handle or an unknown flag, gives -EINVAL.
 *
 * Threads
 *   Contexts, regions and servers may be used from any number of threads at once.
 *   A queue and all that is attached to it (listeners, connections, channels, clients and their
 *   remotes) belong to one thread at a time; only yd_queue_wake() is exempt.
 *   To use N threads, give each a queue and a connection, and share the context and regions.
 *   The library calls back only to log. After fork(), the child leaves inherited handles alone, and
 *   nothing it does, exit included, disturbs the parent's connections. With an adapter, on Linux
 *   before 5.12, that needs ibv_fork_init(): the library calls it, and a child then lacks the
 *   pages of regions. The call comes too late if the program has registered memory by itself.
 *
 * The process
 *   The library installs no signal handler, and causes no SIGPIPE or SIGXFSZ. It keeps nothing on
 *   descriptors 0 to 2, even if they are closed. Regions and heaps that are longer than the limit
 *   on the size of files (ulimit -f) work, but more slowly; so do channels on shm below 2,368 KiB.
 *
 * Posting
 *   A post never waits. Nor does it allocate or register, except that the posts of opens and locks
 *   and yd_channel_post_send() above 32 KiB may do both, and the software device may allocate when
 *   a test has it check requests or inject faults.
 *   A post is accepted whole, and then yields exactly one YD_EVENT_DONE, or refused whole, and
 *   yields none. YD_EVENT_WRITABLE follows -EAGAIN.
 *   Buffers and piece arrays are borrowed until the completion. Each post and poll copies a
 *   bounded number of bytes. Beyond about 2 MiB in flight, posted operations advance only during
 *   later calls, so poll while you compute. Blocking calls leave other events on the queue.
 *
 * Order, within one connection, on every link
 *   Operations complete in the order posted, and act on the peer's memory in that order:
 *   - A read, atomic, flush or message sees all earlier writes and atomics.
 *   - A write or atomic lands after all earlier ones, where they touch the same bytes. Different
 *     bytes, of one write or of several, may reach the peer's CPU in any order.
 *   - A read sees no later write or atomic, and has its data before a later message arrives.
 *   Reads may be carried out in any order among themselves. A flush holds up nothing. YD_FENCE
 *   makes an operation wait for all earlier ones: use it to send what a read has fetched, to
 *   publish what a flush has covered, or to tell the peer that it may close a region.
 *   Nothing is ordered between connections.
 *
 * Failure
 *   An operation that fails or times out after posting fails its connection; its effect on the
 *   peer is unknown. Later ones complete with -ECANCELED, and YD_EVENT_CLOSED comes last.
 *   Nothing reconnects by itself. Operations on a failed connection return -ESTALE.
 *   Closing accepts NULL, frees the object's children and discards its undelivered events;
 *   all borrowed buffers are then the caller's again. Closing a failed connection never waits.
 */
#ifndef YONDER_CORE_H
#define YONDER_CORE_H

#include <stddef.h>
#include <stdint.h>
#include <yonder/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * YD_OPTIONS(yd_conn_options, .timeout_ms = 500) points to a struct with its size and those fields
 * set. In C++ it needs C++20, takes fields in their order, and lasts until the end of the call.
 * YD_INIT(yd_conn_options) is such a struct with only its size set, in C and from C++11.
 */
#ifdef __cplusplus
extern "C++" template <typename T> inline T yd_sized_(T fields)
{
	fields.size = sizeof(T);
	return fields;
}

/* clang-format off */
#define YD_OPTIONS(type, ...) \
	(&static_cast<const type &>(yd_sized_([&] { \
		_Pragma("GCC diagnostic push") \
		_Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"") \
		return type{ __VA_ARGS__ }; \
		_Pragma("GCC diagnostic pop") \
	}())))
/* clang-format on */
#define YD_INIT(type) yd_sized_(type())
#else
#define YD_OPTIONS(type, ...) (&(struct type){ .size = sizeof(struct type), __VA_ARGS__ })
#define YD_INIT(type) ((struct type){ .size = sizeof(struct type) })
#endif

#define YD_ADDRESS_MAX 64    /* bytes of HOST:PORT, with its terminator */
#define YD_DESCRIPTOR_MAX 32 /* bytes of a descriptor, in any format */
#define YD_DEPTH_MAX 8192    /* for a connection's depth, and a listener's shared_receives */

struct yd_context; /* devices and registrations */
struct yd_queue;   /* events for one thread */
struct yd_region;  /* local memory: the role of struct ibv_mr */
struct yd_remote;  /* a peer's memory, as reached over one connection */
struct yd_listener;
struct yd_conn;

/*
 * A link is what carries a connection: shared memory, TCP, or an RDMA adapter. YD_LINK_AUTO obeys
 * YONDER_LINK=auto|shm|tcp|hardware. A forced link never falls back.
 */
enum yd_link { YD_LINK_AUTO, YD_LINK_SHM, YD_LINK_TCP, YD_LINK_HARDWARE };

/*
 * Whether TCP is encrypted, by TLS 1.3 with the key; see docs/security.md. Shared memory and
 * adapters never are. YD_ENCRYPT_AUTO obeys YONDER_ENCRYPT=auto|require|off.
 */
enum yd_encrypt {
	YD_ENCRYPT_AUTO, /* channels and stores between hosts, if both ends can */
	/* All TCP, or no connection; and no adapter. A bare connection needs it at both ends. */
	YD_ENCRYPT_REQUIRE,
	YD_ENCRYPT_OFF,
};

/* What guards a connection's bytes, beyond what its link does by itself. */
enum yd_protection {
	YD_PROTECTION_NONE,
	YD_PROTECTION_CRC, /* MPA's checksum, against accidents */
	YD_PROTECTION_TLS,
};

/* What peers may do. Local use needs no access right. */
enum yd_access { YD_READ = 1, YD_WRITE = 2, YD_ATOMIC = 4 };

enum yd_flush_level { YD_VISIBLE = 1, YD_DURABLE };

/* No flag makes a write durable, and YD_DURABLE is not a flag: post a flush after the write. */
enum yd_post_flags {
	YD_MORE = 1,  /* may be held until the next post without it, or the next poll */
	YD_FENCE = 2, /* start only once all earlier operations, flushes too, have succeeded */
};

/* ---- Contexts and queues ---- */

struct yd_context_options {
	size_t size;
	const char *devices; /* the adapters to use, as in "mlx5_0,mlx5_1"; default: all */
	/*
	 * For tests: faults of the software device, as in "ibv_reg_mr:ENOMEM@2,stall:50%10,seed=7";
	 * see docs/test-bench.md. They affect the whole process until the context is destroyed.
	 */
	const char *faults;
};

enum yd_event_type {
	YD_EVENT_DONE,	    /* a posted operation */
	YD_EVENT_WRITABLE,  /* there is room to post again */
	YD_EVENT_REQUEST,   /* a listener has a peer to accept */
	YD_EVENT_CONNECTED, /* a nonblocking start has succeeded */
	YD_EVENT_MESSAGE,   /* a channel or server has a message to receive */
	YD_EVENT_FLUSHED,   /* server: a client's flush or commit made a range durable */
	YD_EVENT_CLOSED,    /* status is the first failure, or 0 */
};

/* What a receive from yd_post_recv() got. */
enum yd_event_flags {
	YD_IMMEDIATE = 1, /* value holds an immediate */
	YD_WRITTEN = 2,	  /* no message: length bytes were written by yd_post_write_imm() */
};

/* Its size is fixed, since events come in arrays. Ignore a type or a flag that you do not know. */
struct yd_event {
	enum yd_event_type type;
	int status;
	void *user;    /* from the options of the connection, listener or server */
	uint64_t tag;  /* from the post */
	uint64_t peer; /* server events; never reused */
	uint64_t offset;
	uint64_t length; /* YD_EVENT_DONE: the bytes moved */
	union {
		uint64_t value;		  /* an atomic's old value, or an immediate; host order */
		struct yd_remote *remote; /* yd_client_post_open() */
		const char *name;	  /* YD_EVENT_FLUSHED; valid until the next poll */
	};
	uint64_t flags; /* enum yd_event_flags */
};

/**
 * yd_context_create() - create a context, which holds devices and registrations
 *
 * Devices are opened when a connection first needs them.
 */
YD_API int yd_context_create(const struct yd_context_options *options, struct yd_context **context);

/**
 * yd_context_faults_fired() - how often the faults in a context's options have fired
 *
 * Any thread may call it. The count of a context with no faults is 0.
 */
YD_API int yd_context_faults_fired(struct yd_context *context, uint64_t *count);

/**
 * yd_context_destroy() - free a context, with its queues and regions
 *
 * No other thread may be using any of them.
 * Return: 0, or
 * -EBUSY a server uses one of its queues or regions; nothing was freed
 */
YD_API int yd_context_destroy(struct yd_context *context);

/** yd_queue_create() - create a queue of events, for any number of listeners and connections */
YD_API int yd_queue_create(struct yd_context *context, struct yd_queue **queue);

/**
 * yd_queue_fd() - a descriptor that is readable when the queue should be polled
 *
 * Level-triggered, and needs no arming. With EPOLLET, poll until *count is 0. It may be readable
 * when a poll then finds nothing. The queue owns it: do not read or close it.
 */
YD_API int yd_queue_fd(struct yd_queue *queue, int *fd);

/**
 * yd_queue_poll() - make progress, and take up to @capacity events
 *
 * Spins briefly, then sleeps. Running out of time, being woken and being interrupted by a signal
 * handler are all success, with *count 0.
 */
YD_API int yd_queue_poll(struct yd_queue *queue, size_t capacity, int timeout_ms,
			 struct yd_event *events, size_t *count);

/**
 * yd_queue_wake() - make the current or the next yd_queue_poll() return
 *
 * From any thread, or from a signal handler.
 */
YD_API int yd_queue_wake(struct yd_queue *queue);

/**
 * yd_queue_destroy() - free a queue, closing its listeners and connections
 *
 * Return: 0, or
 * -EBUSY a server reports to it; nothing was freed
 */
YD_API int yd_queue_destroy(struct yd_queue *queue);

/* ---- Local memory ---- */

struct yd_region_options {
	size_t size;
	unsigned access; /* enum yd_access; default: none */
	int persistent;	 /* adapter writes reach persistent memory directly; adapters only */
};

/**
 * yd_region_alloc() - create a region of zeroed memory that a peer on this host can map
 *
 * This is the fastest kind. yd_region_close() frees the memory; its pages last until peers on this
 * host have closed their remotes of it.
 * Return: as yd_region_register().
 */
YD_API int yd_region_alloc(struct yd_context *context, size_t length,
			   const struct yd_region_options *options, struct yd_region **region,
			   void **address);

/**
 * yd_region_register() - create a region of the caller's memory, which must outlive it
 *
 * It is registered with each device that the context uses, now or later. If a device opened later
 * refuses it, exports and posts on that device report why. Atomics need aligned addresses. If a
 * mapped file is truncated, a peer's access may raise SIGBUS, as the program's own would.
 * Return: 0, or
 * -ENOMEM an adapter could not pin it; the error message names the limit
 * -EFAULT the range is not mapped as the rights require
 * -EMFILE the context has 1,048,576 regions
 */
YD_API int yd_region_register(struct yd_context *context, void *address, size_t length,
			      const struct yd_region_options *options, struct yd_region **region);

enum yd_descriptor_format {
	YD_DESCRIPTOR_YONDER,	   /* versioned, little-endian, with rights */
	YD_DESCRIPTOR_RPMA,	   /* librpma's 21 bytes; no durable flush */
	YD_DESCRIPTOR_BUFFER_ATTR, /* the 16 bytes of struct rdma_buffer_attr */
	/* librpma's 21 bytes, then the byte of its peer configuration: direct_write_to_pmem */
	YD_DESCRIPTOR_RPMA_PCFG,
};

/**
 * yd_region_export() - describe a region, for the peer of @conn to import
 *
 * Keys differ between devices, so a descriptor is valid only for that peer. It allows durable
 * flushes only if the region is persistent and @conn uses an adapter. Only then is the last byte of
 * YD_DESCRIPTOR_RPMA_PCFG, librpma's peer descriptor, 1.
 * Return: 0, or
 * -EACCES    the region gives peers no access
 * -EOVERFLOW the region is too long for @format
 */
YD_API int yd_region_export(struct yd_region *region, struct yd_conn *conn,
			    enum yd_descriptor_format format, uint8_t descriptor[YD_DESCRIPTOR_MAX],
			    size_t *length);

/**
 * yd_region_close() - revoke and free a region
 *
 * Return: 0 once no peer can touch the memory, or
 * -EBUSY a server shares it, or a local operation uses it
 */
YD_API int yd_region_close(struct yd_region *region);

/* ---- Connections to any verbs peer ---- */

struct yd_conn_options {
	size_t size;
	struct yd_queue *queue; /* default: a private queue and context; blocking calls only */
	void *user;
	enum yd_link link;
	const char *source;   /* local address, which also picks the adapter */
	int nonblocking;      /* return at once; YD_EVENT_CONNECTED or _CLOSED follows */
	int retry_ms;	      /* keep trying a refused connection; default: try once */
	int timeout_ms;	      /* longest time without progress; default 10 s; -1: no limit */
	int flush_timeout_ms; /* for a live peer's disk; default 60 s; -1: no limit */
	unsigned depth; /* posts whose event is not yet taken, and as many receives; default 256 */
	unsigned shared_receives; /* listener: how many yd_listener_post_recv() may hold */
	size_t max_message;	  /* channel and store: the largest message accepted */
	const char *key_file;	  /* channel and store, and YD_ENCRYPT_REQUIRE */
	/* Adapters: 4 * DSCP + ECN, to 255. Default: YONDER_TRAFFIC_CLASS, else the kernel's. */
	unsigned traffic_class;
	/*
	 * InfiniBand and RoCE: a packet is sent again after 4.096 us * 2^ack_timeout, to 31.
	 * Default: YONDER_ACK_TIMEOUT, else the kernel's.
	 */
	unsigned ack_timeout;
	enum yd_encrypt encrypt;
};

struct yd_conn_info {
	size_t size;
	enum yd_link link; /* YD_LINK_AUTO while that is undecided */
	char peer[YD_ADDRESS_MAX];
	const void *private_data; /* the peer's; valid until close */
	size_t private_length;	  /* InfiniBand and RoCE adapters pad it with zeros */
	int status;		  /* the first failure, or 0, as after an orderly end */
	const char *reason;	  /* its error message, or "" if none; valid until close */
	uint64_t operations, bytes_out, bytes_in;
	enum yd_protection protection; /* once connected */
};

/**
 * yd_listener_open() - listen on HOST[:PORT]
 *
 * Port 0 picks one; the default is 7477. Each peer yields a YD_EVENT_REQUEST. While 1,024 wait to
 * be accepted, further ones are rejected. If its adapter is removed, it listens again once the
 * address is back; one with shared_receives yields YD_EVENT_CLOSED with -ENODEV instead.
 * Return: 0, or
 * -EADDRINUSE    the port is taken
 * -EADDRNOTAVAIL the address is not this host's
 * -ENODEV        YD_LINK_HARDWARE, and no adapter has the address
 */
YD_API int yd_listener_open(const char *address, const struct yd_conn_options *options,
			    struct yd_listener **listener);

/** yd_listener_address() - the address and port listened on, as yd_conn_create() takes them */
YD_API int yd_listener_address(struct yd_listener *listener, char address[YD_ADDRESS_MAX]);

/**
 * yd_listener_accept() - take the next request, as a connection that is not yet started
 *
 * Closing the connection rejects the request. NULL @options means the listener's options, and a
 * NULL queue within them the listener's queue.
 * If the listener's queue is private, each connection gets a private queue of its own.
 * Return: 0, or
 * -EAGAIN no request came in time
 */
YD_API int yd_listener_accept(struct yd_listener *listener, const struct yd_conn_options *options,
			      int timeout_ms, struct yd_conn **conn);

/**
 * yd_listener_close() - stop listening and reject waiting peers
 *
 * Accepted connections carry on, unless they share its receives: those fail with -ECANCELED.
 */
YD_API int yd_listener_close(struct yd_listener *listener);

/**
 * yd_conn_create() - prepare a connection to HOST[:PORT]
 *
 * Resolves the name and picks the device, but sends nothing: receives can be posted and regions
 * exported before yd_conn_start(). In every call, an address may also be yonder://HOST[:PORT], or
 * a port from 1 to 65535 alone, for 127.0.0.1.
 * Return: 0, or
 * -EHOSTUNREACH the name does not resolve
 * -ENODEV       YD_LINK_HARDWARE, and no adapter is on the route
 */
YD_API int yd_conn_create(const char *address, const struct yd_conn_options *options,
			  struct yd_conn **conn);

/**
 * yd_conn_start() - connect, or accept a request
 *
 * The peer finds @private_data with yd_conn_query(). If the start is nonblocking, operations may
 * be posted at once, and wait for it.
 * Return: 0, or
 * -EMSGSIZE     more than 56 bytes to connect with, or 196 to accept with; nothing was sent
 * -ECONNREFUSED nobody listens, or the peer rejected it
 * -EACCES       YD_ENCRYPT_REQUIRE, and the two ends hold different keys
 * -ETIMEDOUT    no answer in time; the kernel's siw gives up only after its own 10 s
 */
YD_API int yd_conn_start(struct yd_conn *conn, const void *private_data, size_t length);

/**
 * yd_conn_query() - fill in @info, whose size the caller has set
 *
 * A bare connection, one with no channel, cannot tell a peer's death from its close. Either is an
 * orderly end if no operation was under way. A channel tells them apart.
 */
YD_API int yd_conn_query(struct yd_conn *conn, struct yd_conn_info *info);

/**
 * yd_conn_close() - disconnect, and free the connection and its remotes
 *
 * Operations that have not completed are abandoned.
 */
YD_API int yd_conn_close(struct yd_conn *conn);

/* ---- Remote memory ---- */

/* What stores a remote's bytes. These are not for yd_flush(): see enum yd_flush_level. */
enum yd_durability {
	YD_BACKING_VOLATILE, /* memory: a durable flush is refused */
	YD_BACKING_DISK,     /* a file, which a durable flush syncs */
	YD_BACKING_PMEM,     /* persistent memory behind an adapter */
	/* Former names, which are easily mistaken for YD_DURABLE. */
	YD_DURABLE_NEVER __attribute__((deprecated("use YD_BACKING_VOLATILE"))) = 0,
	YD_DURABLE_SYNC __attribute__((deprecated("use YD_BACKING_DISK; to flush: YD_DURABLE"))),
	YD_DURABLE_PMEM __attribute__((deprecated("use YD_BACKING_PMEM; to flush: YD_DURABLE"))),
};

struct yd_remote_info {
	size_t size;
	uint64_t length;
	unsigned access;
	enum yd_durability durability;
	int staged;	/* store: the server's CPU carries the data */
	uint64_t id;	/* store: changes if the name is removed and made again */
	uint64_t epoch; /* store: grows each time the server starts */
};

/**
 * yd_remote_import() - create a remote for the memory that the peer's descriptor names
 *
 * A librpma region takes durable flushes only as YD_DESCRIPTOR_RPMA_PCFG, and only if its usage has
 * persistent flushes, its peer descriptor has direct writes, and @conn uses an adapter.
 * Return: 0, or
 * -EBADMSG         the descriptor has the wrong length, or invalid contents
 * -EPROTONOSUPPORT it is from a newer version
 */
YD_API int yd_remote_import(struct yd_conn *conn, enum yd_descriptor_format format,
			    const void *descriptor, size_t length, struct yd_remote **remote);

/** yd_remote_query() - fill in @info, whose size the caller has set */
YD_API int yd_remote_query(struct yd_remote *remote, struct yd_remote_info *info);

/**
 * yd_remote_close() - free a remote; the peer's memory is unchanged
 *
 * If the remote holds a store's lock, this first does what yd_lock_release() does.
 * Return: 0, or
 * -EBUSY an operation on it has not completed
 */
YD_API int yd_remote_close(struct yd_remote *remote);

/*
 * ---- Blocking operations, on any buffer ----
 *
 * The buffer need not be in a region. On an adapter its bytes are copied through registered memory
 * of the library's, which a posted operation avoids; see docs/adapters.md.
 *
 * Any operation, blocking or posted, may be refused. Then nothing was sent, and the connection is
 * as it was:
 * -ERANGE     the range is outside the remote or the region
 * -EACCES     the remote lacks the access right
 * -EOPNOTSUPP the device or the remote cannot do it
 * -ESTALE     the connection has ended
 * -ENOTCONN   it has not been started
 *
 * Once sent it may fail, and the connection with it:
 * -EACCES     the peer refused the key, the range or the right
 * -EREMOTEIO  the peer could not carry it out
 * -ECONNRESET the peer closed the connection or died; iWARP reports refusals this way too
 * -ETIMEDOUT  no progress within the connection's timeout
 * -ENODEV     the adapter was removed
 * -EBADMSG    encrypted bytes were changed on the way
 */

/** yd_write() - copy to the peer, and wait until it is visible there; durability needs a flush */
YD_API int yd_write(struct yd_remote *remote, uint64_t offset, const void *buffer, size_t length);

/** yd_read() - copy from the peer; after a failure @buffer may hold a part of the data */
YD_API int yd_read(struct yd_remote *remote, uint64_t offset, size_t length, void *buffer);

struct yd_block {
	struct yd_remote *remote;
	uint64_t offset;
	void *buffer; /* a write only reads it */
	size_t length;
};

/**
 * yd_write_blocks() - do several yd_write()s as one operation, which is much faster
 *
 * There may be any number of blocks. They may mix remotes of one connection, and take effect in
 * their order. If one is refused, none is written, and the error message gives its index.
 */
YD_API int yd_write_blocks(const struct yd_block *blocks, size_t count);

/**
 * yd_read_blocks() - do several yd_read()s as one operation, as yd_write_blocks() does writes
 *
 * Where buffers overlap, each byte comes from any of the blocks that cover it.
 */
YD_API int yd_read_blocks(const struct yd_block *blocks, size_t count);

/**
 * yd_flush() - wait until earlier writes to a remote range are visible or durable
 *
 * Covers writes posted on @remote's connection before this call. Once a durable flush has failed,
 * later ones on that region fail too.
 * Return: 0 once the range has reached @level, or
 * -EOPNOTSUPP YD_DURABLE, and @remote is not backed by durable storage
 * -ETIMEDOUT  no answer in time; the connection has failed, and the data may or may not be durable
 */
YD_API int yd_flush(struct yd_remote *remote, uint64_t offset, uint64_t length,
		    enum yd_flush_level level);

/** yd_write64() - write an aligned 64-bit word, never torn; needs YD_WRITE */
YD_API int yd_write64(struct yd_remote *remote, uint64_t offset, uint64_t value);

/** yd_fetch_add() - add to an aligned 64-bit word atomically; @old may be NULL */
YD_API int yd_fetch_add(struct yd_remote *remote, uint64_t offset, uint64_t addend, uint64_t *old);

/** yd_compare_swap() - replace an aligned 64-bit word if it is @expected; @old may be NULL */
YD_API int yd_compare_swap(struct yd_remote *remote, uint64_t offset, uint64_t expected,
			   uint64_t desired, uint64_t *old);

/*
 * ---- Posted operations, on regions ----
 *
 * Each yields a YD_EVENT_DONE with its tag. A region may be NULL where the length is 0. Besides the
 * refusals above:
 * -EAGAIN the connection's depth is reached; poll, and post again
 */

struct yd_piece {
	struct yd_remote *remote;
	uint64_t remote_offset;
	struct yd_region *local;
	uint64_t local_offset;
	uint64_t length;
};

/**
 * yd_post_write() - start a write, whose completion means that it is visible at the peer
 *
 * A real adapter may acknowledge it while it still crosses the peer's bus. Everything later on this
 * connection comes behind it; before telling the peer by another route, flush with YD_VISIBLE.
 */
YD_API int yd_post_write(struct yd_remote *remote, uint64_t offset, struct yd_region *local,
			 uint64_t local_offset, uint64_t length, unsigned flags, uint64_t tag);

/** yd_post_read() - start a read */
YD_API int yd_post_read(struct yd_remote *remote, uint64_t offset, struct yd_region *local,
			uint64_t local_offset, uint64_t length, unsigned flags, uint64_t tag);

/**
 * yd_post_writev() - start several writes as one operation
 *
 * There may be any number of pieces but 0. They may mix regions, and remotes of one connection.
 */
YD_API int yd_post_writev(const struct yd_piece *pieces, size_t count, unsigned flags,
			  uint64_t tag);

/** yd_post_readv() - start several reads as one operation, as yd_post_writev() does writes */
YD_API int yd_post_readv(const struct yd_piece *pieces, size_t count, unsigned flags, uint64_t tag);

/** yd_post_flush() - start a yd_flush(); flushes that wait together may share one sync */
YD_API int yd_post_flush(struct yd_remote *remote, uint64_t offset, uint64_t length,
			 enum yd_flush_level level, unsigned flags, uint64_t tag);

/** yd_post_write64() - start a yd_write64() */
YD_API int yd_post_write64(struct yd_remote *remote, uint64_t offset, uint64_t value,
			   unsigned flags, uint64_t tag);

/** yd_post_fetch_add() - start a yd_fetch_add(); the event's value is the old word */
YD_API int yd_post_fetch_add(struct yd_remote *remote, uint64_t offset, uint64_t addend,
			     unsigned flags, uint64_t tag);

/** yd_post_compare_swap() - start a yd_compare_swap(); the event's value is the old word */
YD_API int yd_post_compare_swap(struct yd_remote *remote, uint64_t offset, uint64_t expected,
				uint64_t desired, unsigned flags, uint64_t tag);

/*
 * ---- Bare verbs messages, for foreign peers; -EINVAL under a channel ----
 *
 * These have no flow control. Post the receive first: on iWARP, a message that finds none ends the
 * connection. A message has at most 8 spans, and is not split; -EMSGSIZE names the device's limit.
 */

struct yd_span {
	struct yd_region *region;
	uint64_t offset, length;
};

/** yd_post_send() - start sending the spans as one message; @immediate may be NULL */
YD_API int yd_post_send(struct yd_conn *conn, const struct yd_span *spans, size_t count,
			const uint32_t *immediate, unsigned flags, uint64_t tag);

/**
 * yd_post_recv() - post a receive, for the next message or immediate
 *
 * Receives complete in their own order, apart from other operations, and never time out. Those
 * left when the connection ends complete with -ECANCELED.
 */
YD_API int yd_post_recv(struct yd_conn *conn, const struct yd_span *spans, size_t count,
			uint64_t tag);

/**
 * yd_listener_post_recv() - post a receive, for the next message on any accepted connection
 *
 * A listener with shared_receives has one receive queue for all its connections, which stay on its
 * yd_queue and post no receives of their own. It uses one device: for a wildcard address, the
 * software device. The event has the user of the connection that got the message; if that is closed
 * before the event is taken, it has -ECANCELED and the listener's user. A connection's end leaves
 * the other receives posted. One that an adapter was filling may be out of use until the listener
 * has no connection left.
 * Return: 0, or
 * -EAGAIN shared_receives is reached; YD_EVENT_WRITABLE follows, with the listener's user
 */
YD_API int yd_listener_post_recv(struct yd_listener *listener, const struct yd_span *spans,
				 size_t count, uint64_t tag);

/** yd_post_write_imm() - start a write that then completes one of the peer's receives */
YD_API int yd_post_write_imm(const struct yd_piece *piece, uint32_t immediate, unsigned flags,
			     uint64_t tag);

#ifdef __cplusplus
}
#endif

#endif
