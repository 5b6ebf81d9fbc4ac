/*
 * How a service outside the library shares a server's port, key, directory and limits. `yonder
 * serve` takes copies this way. Such a service does its own I/O, on threads of its own.
 */
#ifndef YD_STORE_SERVER_ATTACH_H
#define YD_STORE_SERVER_ATTACH_H

#include <stdbool.h>
#include <stdint.h>
#include <yonder/store.h>

struct yd_copy_acceptor;
struct yd_disk_quota;
struct yd_keyring;

/* One connection of the service. It counts as a client of the server. */
struct yd_attachment {
	int root; /* the served directory */
	bool read_only;
	struct yd_disk_quota *quota;		      /* NULL: none */
	_Atomic uint64_t *bytes_read, *bytes_written; /* the server's counters */
};

/*
 * As yd_server_start(), but the server's network thread calls acceptor for each connection that
 * asks for a copy. *out is set before the first such call; it is not to be used if this fails.
 * keys, unless it is NULL, replaces the key file, and limits each client to its key's rights.
 */
int yd_server_start_with(const char *address, const struct yd_server_options *given,
			 struct yd_keyring *keys, struct yd_copy_acceptor *acceptor,
			 struct yd_server **out);

/* The addresses that the server listens at, in the order given; NULL after the last. */
const char *yd_server_address_at(const struct yd_server *server, size_t index);

/* After a change to the keyring: drops the clients whose key has gone or has other rights. */
int yd_server_apply_keys(struct yd_server *server);

/* Only from the acceptor, on a server that has a directory. -EUSERS at the limit of clients. */
int yd_server_attach(struct yd_server *server, struct yd_attachment **out);

/* ---- For the service's threads, before yd_server_stop(). Each may wait. ---- */

void yd_server_detach(struct yd_attachment *attachment);

/*
 * These go around a rename over name, for one name at a time, so that no replay of a commit looks
 * for the replaced file. name must last until the end. If the first fails, do not rename and do not
 * call the second. The second keeps this thread's error message.
 */
int yd_attachment_begin_replace(struct yd_attachment *attachment, const char *name);
void yd_attachment_end_replace(struct yd_attachment *attachment);

/* -EPERM, with an error message, if a block device rules out a file or directory of this name. */
int yd_attachment_check_name(struct yd_attachment *attachment, const char *name, bool directory);

/* These go around any change to name, outside the two above, so that snapshots learn of it. */
void yd_attachment_begin_update(struct yd_attachment *attachment, const char *name);
void yd_attachment_end_update(struct yd_attachment *attachment);

/* Whether the server has failed to sync this file, whose cache may then differ from the disk. */
bool yd_attachment_sync_failed(struct yd_attachment *attachment, uint64_t device, uint64_t inode);

#endif
