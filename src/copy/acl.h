/* A file's POSIX access ACL. With one, the group bits of its mode are only the ACL's mask. */
#ifndef YD_COPY_ACL_H
#define YD_COPY_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* In the kernel's format. All zero if the file has none. */
struct yd_acl {
	uint8_t *bytes;
	size_t length;
};

/* Reading and writing return 0 or a negative errno, and set no error message. */

/* fd may have O_PATH. Whatever the result, acl is then to be freed. */
int yd_acl_read(int fd, struct yd_acl *acl);
/* Gives the file that ACL, or removes the one that it has. */
int yd_acl_write(int fd, const struct yd_acl *acl);
void yd_acl_free(struct yd_acl *acl);

/* Whether the owner's entry is rwx. True for no ACL. */
bool yd_acl_owner_has_all(const struct yd_acl *acl);
/* The widest form of the file's mode that, without the ACL, gives nobody more than before. */
mode_t yd_acl_plain_mode(const struct yd_acl *acl, mode_t mode);
/*
 * Gives the owner, the owning group and others their bits of mode, and sets the mask. Named users
 * and groups get no more than the old mask let them have.
 */
void yd_acl_set_mode(struct yd_acl *acl, mode_t mode, unsigned mask);

#endif
