#include "copy/sink/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "copy/acl.h"
#include "copy/sink/partial.h"

bool yd_attributes_match(const struct yd_attributes *attributes, const struct stat *status)
{
	const struct timespec *time = &attributes->mtime;

	return (attributes->mode == (mode_t)-1 || attributes->mode == (status->st_mode & 07777)) &&
	       (attributes->uid == (uid_t)-1 || attributes->uid == status->st_uid) &&
	       (attributes->gid == (gid_t)-1 || attributes->gid == status->st_gid) &&
	       (time->tv_nsec == UTIME_OMIT || (time->tv_sec == status->st_mtim.tv_sec &&
						time->tv_nsec == status->st_mtim.tv_nsec));
}

static int set_owner(const struct yd_attributes *attributes, int fd, const char *name, int flags)
{
	if (attributes->uid == (uid_t)-1 && attributes->gid == (gid_t)-1)
		return 0;
	if (!fchownat(fd, name, attributes->uid, attributes->gid, flags))
		return 0;
	if (attributes->owner_matters || (errno != EPERM && errno != EINVAL))
		return yd_fail_errno("set its owner");
	if (fchownat(fd, name, (uid_t)-1, attributes->gid, flags) && errno != EPERM &&
	    errno != EINVAL)
		return yd_fail_errno("set its group");
	return 0;
}

static mode_t safe_mode(const struct yd_attributes *attributes, int fd)
{
	mode_t mode = attributes->mode;
	struct stat status;

	if (!(mode & (S_ISUID | S_ISGID)))
		return mode;
	if (fstat(fd, &status))
		return mode & ~(mode_t)(S_ISUID | S_ISGID);
	if (S_ISDIR(status.st_mode))
		return mode;
	if (status.st_uid != attributes->uid)
		mode &= ~(mode_t)S_ISUID;
	if (status.st_gid != attributes->gid)
		mode &= ~(mode_t)S_ISGID;
	return mode;
}

static int set_mode_and_time(const struct yd_attributes *attributes, int fd)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, attributes->mtime };

	if (attributes->mode != (mode_t)-1 && fchmod(fd, safe_mode(attributes, fd)))
		return yd_fail_errno("set its mode");
	if (attributes->mtime.tv_nsec != UTIME_OMIT && futimens(fd, times))
		return yd_fail_errno("set its time");
	return 0;
}

/* Extended attributes come after the owner, since chown() removes a file's capabilities. */
static int set_all_but_owner(const struct yd_attributes *attributes, int fd)
{
	struct yd_attributes final = *attributes;
	int rc, xattrs_rc = attributes->xattrs ? yd_xattrs_write(attributes->xattrs, fd) : 0;

	/* The group bits are the ACL's mask, and must not become the group's own rights. */
	if (xattrs_rc) {
		struct yd_acl wanted = yd_xattrs_acl(attributes->xattrs, false), present;

		if (yd_acl_read(fd, &present) || present.length != wanted.length ||
		    (wanted.length && memcmp(present.bytes, wanted.bytes, wanted.length) != 0))
			final.mode = yd_acl_plain_mode(&wanted, final.mode);
		yd_acl_free(&present);
	}
	rc = set_mode_and_time(&final, fd);
	return rc ? rc : xattrs_rc;
}

int yd_attributes_set(const struct yd_attributes *attributes, int fd)
{
	int owner_rc = set_owner(attributes, fd, "", AT_EMPTY_PATH);
	int rc = set_all_but_owner(attributes, fd);

	return rc ? rc : owner_rc;
}

int yd_attributes_set_link(const struct yd_attributes *attributes,
			   const struct yd_dirent_ref *dirent)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, attributes->mtime };

	if (utimensat(dirent->dir->fd, dirent->name, times, AT_SYMLINK_NOFOLLOW))
		return yd_fail_errno("set its time");
	return set_owner(attributes, dirent->dir->fd, dirent->name, AT_SYMLINK_NOFOLLOW);
}

/* ---- Replacing a file ---- */

static bool copies_acl(const struct yd_attributes *attributes)
{
	return attributes->xattrs && attributes->xattrs->scope & 1U << YD_XATTR_ACL;
}

static int read_old_acl(const struct yd_dirent_ref *dirent, mode_t mode, struct yd_acl *acl)
{
	const int flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int rc, fd = openat(dirent->dir->fd, dirent->name, O_RDONLY | flags);

	if (fd < 0)
		fd = openat(dirent->dir->fd, dirent->name, O_PATH | flags);
	if (fd < 0)
		return errno == ENOENT ? 0 : yd_fail_errno("open the old file");
	rc = yd_acl_read(fd, acl);
	close(fd);
	/*
	 * An unreadable file's ACL is reached through /proc. With an empty mask it has no effect.
	 */
	if (rc == -ENOENT && !(mode & S_IRWXG))
		return 0;
	if (rc == -ENOENT)
		return yd_fail(rc, "cannot read the old file's ACL without /proc or read access");
	return rc ? yd_fail(rc, "cannot read the old file's ACL: %s", strerror(-rc)) : 0;
}

/* Tries the old file's owner and group where none was asked for or allowed. */
static int inherit_owner(const struct yd_attributes *wanted, int fd, const struct stat *old,
			 bool *group_kept)
{
	struct yd_attributes fallback = YD_NO_ATTRIBUTES;
	struct stat status;
	int rc;

	if (fstat(fd, &status))
		return yd_fail_errno("examine it");
	if (status.st_uid != wanted->uid && status.st_uid != old->st_uid)
		fallback.uid = old->st_uid;
	*group_kept = status.st_gid == wanted->gid || status.st_gid == old->st_gid;
	if (!*group_kept)
		fallback.gid = old->st_gid;
	rc = set_owner(&fallback, fd, "", AT_EMPTY_PATH);
	if (!*group_kept)
		*group_kept = !fstat(fd, &status) && status.st_gid == old->st_gid;
	return rc;
}

/* With another owning group, users move between group and others, so both get the lesser rights. */
static mode_t narrow_for_other_group(mode_t mode, const struct yd_acl *acl)
{
	mode_t plain = yd_acl_plain_mode(acl, mode), common = plain >> 3 & plain & S_IRWXO;

	return (mode & ~(mode_t)(S_IRWXG | S_IRWXO)) | common << 3 | common;
}

/* Sets the ACL, which also replaces one from the directory's default. Gives the mode to match. */
static int inherit_acl(const struct yd_attributes *wanted, int fd, struct yd_acl *acl,
		       bool group_kept, mode_t *mode)
{
	mode_t bits = *mode, mask = *mode & S_IRWXG;
	int rc;

	if (wanted->archive)
		yd_acl_set_mode(acl, bits, mask >> 3);
	if (!group_kept) {
		bits = narrow_for_other_group(bits, acl);
		yd_acl_set_mode(acl, bits, mask >> 3);
	}
	rc = yd_acl_write(fd, acl);
	if (rc)
		return yd_fail(rc, "cannot set its ACL: %s", strerror(-rc));
	*mode = acl->length ? (bits & ~(mode_t)S_IRWXG) | mask : bits;
	return 0;
}

/* The mode comes last, so that a failure leaves the file private. */
static int inherit(const struct yd_attributes *wanted, int fd, const struct stat *old,
		   struct yd_acl *acl)
{
	struct yd_attributes final = *wanted;
	bool group_kept = false;
	int owner_rc = set_owner(wanted, fd, "", AT_EMPTY_PATH);
	int rc = inherit_owner(wanted, fd, old, &group_kept);

	if (!wanted->archive)
		final.mode = old->st_mode & 0777;
	if (!rc && !copies_acl(wanted))
		rc = inherit_acl(wanted, fd, acl, group_kept, &final.mode);
	if (!rc)
		rc = set_all_but_owner(&final, fd);
	return rc ? rc : owner_rc;
}

int yd_attributes_inherit(const struct yd_attributes *attributes, int fd,
			  const struct yd_dirent_ref *dirent, const struct stat *old)
{
	struct yd_acl acl = { 0 };
	int rc = copies_acl(attributes) ? 0 : read_old_acl(dirent, old->st_mode, &acl);

	if (!rc)
		rc = inherit(attributes, fd, old, &acl);
	yd_acl_free(&acl);
	return rc;
}
