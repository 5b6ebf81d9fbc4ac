#include "copy/acl.h"

#include <errno.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/bytes.h"
#include "base/error.h"

#define ATTRIBUTE "system.posix_acl_access"
/* A version, and then entries: a tag and permissions, each as le16, and an id. */
#define HEADER_SIZE 4
#define ENTRY_SIZE 8
#define AT_PERMISSIONS 2

static ssize_t get_attribute(int fd, void *to, size_t room)
{
	ssize_t length = fgetxattr(fd, ATTRIBUTE, to, room);
	char path[32];

	if (length >= 0 || errno != EBADF)
		return length;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return getxattr(path, ATTRIBUTE, to, room);
}

static int errno_unless_absent(void)
{
	return errno == ENODATA || errno == EOPNOTSUPP || errno == ENOSYS ? 0 : yd_errno();
}

int yd_acl_read(int fd, struct yd_acl *acl)
{
	ssize_t length = get_attribute(fd, NULL, 0);

	*acl = (struct yd_acl){ 0 };
	if (length <= 0)
		return length ? errno_unless_absent() : 0;
	acl->bytes = malloc(XATTR_SIZE_MAX); /* it may have grown since */
	if (!acl->bytes)
		return -ENOMEM;
	length = get_attribute(fd, acl->bytes, XATTR_SIZE_MAX);
	if (length < 0)
		return errno_unless_absent();
	acl->length = (size_t)length;
	return 0;
}

int yd_acl_write(int fd, const struct yd_acl *acl)
{
	if (acl->length)
		return fsetxattr(fd, ATTRIBUTE, acl->bytes, acl->length, 0) ? yd_errno() : 0;
	return fgetxattr(fd, ATTRIBUTE, NULL, 0) < 0 || fremovexattr(fd, ATTRIBUTE)
		       ? errno_unless_absent()
		       : 0;
}

void yd_acl_free(struct yd_acl *acl)
{
	free(acl->bytes);
	*acl = (struct yd_acl){ 0 };
}

/* The permissions, under mask, that all the entries with that tag have. */
static unsigned common_permissions(const struct yd_acl *acl, unsigned tag, unsigned mask)
{
	unsigned common = S_IRWXO;

	for (size_t at = HEADER_SIZE; at + ENTRY_SIZE <= acl->length; at += ENTRY_SIZE)
		if (yd_get_le16(acl->bytes + at) == tag)
			common &= yd_get_le16(acl->bytes + at + AT_PERMISSIONS) & mask;
	return common;
}

bool yd_acl_owner_has_all(const struct yd_acl *acl)
{
	return common_permissions(acl, ACL_USER_OBJ, S_IRWXO) == S_IRWXO;
}

mode_t yd_acl_plain_mode(const struct yd_acl *acl, mode_t mode)
{
	unsigned mask = mode >> 3 & S_IRWXO;
	/*
	 * A named user may be in the owning group. A member of a named group gets the wider entry.
	 */
	unsigned users = common_permissions(acl, ACL_USER, mask);
	unsigned group = common_permissions(acl, ACL_GROUP_OBJ, mask) & users;
	unsigned others = common_permissions(acl, ACL_GROUP, mask) & users;

	return mode & (~(mode_t)(S_IRWXG | S_IRWXO) | group << 3 | others);
}

void yd_acl_set_mode(struct yd_acl *acl, mode_t mode, unsigned mask)
{
	unsigned old_mask = common_permissions(acl, ACL_MASK, S_IRWXO);

	for (size_t at = HEADER_SIZE; at + ENTRY_SIZE <= acl->length; at += ENTRY_SIZE) {
		uint8_t *field = acl->bytes + at + AT_PERMISSIONS;
		unsigned tag = yd_get_le16(acl->bytes + at), permissions = yd_get_le16(field);

		if (tag == ACL_USER_OBJ)
			permissions = mode >> 6;
		else if (tag == ACL_GROUP_OBJ)
			permissions = mode >> 3;
		else if (tag == ACL_OTHER)
			permissions = mode;
		else if (tag == ACL_MASK)
			permissions = mask;
		else
			permissions &= old_mask | ~mask;
		yd_put_le16(field, (uint16_t)(permissions & S_IRWXO));
	}
}
