/*
 * What a key of a server's keys file allows. Every call accepts a NULL key, which has all rights.
 * Paths are compared as text, which is sound because a server follows no ".." and no symbolic link.
 */
#ifndef YD_STORE_RIGHTS_H
#define YD_STORE_RIGHTS_H

#include "crypto/keyring.h"

enum yd_reach {
	YD_REACH_WITHIN, /* the key's prefix, or below it */
	YD_REACH_ABOVE,	 /* a directory on the way to the prefix */
	YD_REACH_OUTSIDE,
};

/* Components of path that are empty or "." do not count. */
enum yd_reach yd_rights_reach(const struct yd_credential *key, const char *path);

/* Each gives 0, or -EACCES with an error message that names the key's limit. */
int yd_rights_check_path(const struct yd_credential *key, const char *path);
int yd_rights_check_change(const struct yd_credential *key);
/* Fails if keys, which may be NULL, no longer has the key with these rights. */
int yd_rights_check_current(const struct yd_credential *key, struct yd_keyring *keys);

/* Whether a client with key may learn of one with other, and of the names that it has locked. */
bool yd_rights_may_see(const struct yd_credential *key, const struct yd_credential *other);

#endif
