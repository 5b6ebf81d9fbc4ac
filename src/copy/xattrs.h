/* The extended attributes that --acls and --xattrs copy. Linux keeps POSIX ACLs as two of them. */
#ifndef YD_COPY_XATTRS_H
#define YD_COPY_XATTRS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "copy/acl.h"

/* The most bytes of one file's list. */
#define YD_XATTRS_MAX ((size_t)256 << 10)

/* A scope is a set of these, with the bit 1 << class for each. */
enum yd_xattr_class {
	YD_XATTR_ACL,
	YD_XATTR_USER,
	YD_XATTR_PRIVILEGED, /* security.* and trusted.* */
	YD_XATTR_CLASSES,
};

/* A hash for each class, as le64. */
#define YD_XATTRS_DIGEST_LENGTH (YD_XATTR_CLASSES * sizeof(uint64_t))

/* All of a file's attributes within a scope. One allocation, for free(). */
struct yd_xattrs {
	unsigned scope;
	size_t length;
	uint8_t bytes[]; /* as in an XATTRS record */
};

/* The scope of a copy with these flags. privileged: both ends are root, and neither is a server. */
unsigned yd_xattrs_scope(unsigned flags, bool privileged);

/* Functions that return int give 0, or a negative errno with a message. */

/* A file system without extended attributes gives an empty list. */
int yd_xattrs_read(int fd, unsigned scope, struct yd_xattrs **out);
/* Checks a peer's list, and copies the part that is within the scope. */
int yd_xattrs_parse(const void *bytes, size_t length, unsigned scope, struct yd_xattrs **out);
/* Whether the file has exactly these attributes within their scope. */
bool yd_xattrs_match(const struct yd_xattrs *xattrs, int fd);
/*
 * Sets the attributes, and removes the file's others within their scope. It goes on after a
 * failure. The file's mode may change, and is to be set afterwards.
 */
int yd_xattrs_write(const struct yd_xattrs *xattrs, int fd);

/* The access ACL or the default ACL in the list. It points into the list, and is not freed. */
struct yd_acl yd_xattrs_acl(const struct yd_xattrs *xattrs, bool is_default);

int yd_xattrs_digest(int fd, unsigned scope, uint8_t digest[YD_XATTRS_DIGEST_LENGTH]);
/* How two digests differ within the scope, as a clause; NULL if they do not. */
const char *yd_xattrs_difference(const uint8_t *a, const uint8_t *b, unsigned scope);

#endif
