#include "copy/xattrs.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <xxhash.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"
#include "copy/copy.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"
/* An ACL's version and first entry, which is the owner's. */
#define ACL_OWNER_END 12
#define LENGTH_SIZE sizeof(uint32_t)

/* One entry of a list: a name with its NUL, the value's length as le32, and the value. */
struct xattr {
	const char *name;
	const uint8_t *value;
	size_t length;
};

static bool has_prefix(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

/* YD_XATTR_CLASSES, which is in no scope, for a name that is never copied. */
static enum yd_xattr_class class_of(const char *name)
{
	if (!strcmp(name, ACCESS_ACL) || !strcmp(name, DEFAULT_ACL))
		return YD_XATTR_ACL;
	if (has_prefix(name, "user."))
		return YD_XATTR_USER;
	if (has_prefix(name, "security.") || has_prefix(name, "trusted."))
		return YD_XATTR_PRIVILEGED;
	return YD_XATTR_CLASSES;
}

static bool in_scope(const char *name, unsigned scope)
{
	return scope & 1U << class_of(name);
}

unsigned yd_xattrs_scope(unsigned flags, bool privileged)
{
	unsigned scope = flags & YD_COPY_ACLS ? 1U << YD_XATTR_ACL : 0;

	if (flags & YD_COPY_XATTRS)
		scope |= 1U << YD_XATTR_USER | (privileged ? 1U << YD_XATTR_PRIVILEGED : 0);
	return flags & YD_COPY_KEEPS_MODES ? scope : 0;
}

/* ---- Lists ---- */

/* Takes the entry at *position. False at the end, and at an entry that is cut short. */
static bool next_xattr(const uint8_t *bytes, size_t length, size_t *position, struct xattr *xattr)
{
	const char *name = (const char *)bytes + *position;
	size_t at = *position + strnlen(name, length - *position) + 1;

	if (!yd_range_fits(length, at, LENGTH_SIZE))
		return false;
	*xattr = (struct xattr){ name, bytes + at + LENGTH_SIZE, yd_get_le32(bytes + at) };
	if (!yd_range_fits(length, at + LENGTH_SIZE, xattr->length))
		return false;
	*position = at + LENGTH_SIZE + xattr->length;
	return true;
}

/* Looks for name from *position on. Names are sorted, so a later one can continue from there. */
static bool find_xattr(const struct yd_xattrs *xattrs, const char *name, size_t *position,
		       struct xattr *xattr)
{
	for (size_t at = *position; next_xattr(xattrs->bytes, xattrs->length, &at, xattr);
	     *position = at) {
		int order = strcmp(xattr->name, name);

		if (order >= 0)
			return !order;
	}
	return false;
}

static struct yd_xattrs *create_list(unsigned scope, size_t room)
{
	struct yd_xattrs *xattrs = malloc(sizeof(*xattrs) + room);

	if (xattrs)
		*xattrs = (struct yd_xattrs){ .scope = scope };
	return xattrs;
}

int yd_xattrs_parse(const void *bytes, size_t length, unsigned scope, struct yd_xattrs **out)
{
	struct yd_xattrs *xattrs;
	const char *previous = "";
	struct xattr xattr;

	if (length > YD_XATTRS_MAX)
		return yd_fail(-EPROTO, "the other end sent too many extended attributes");
	xattrs = create_list(scope, length);
	if (!xattrs)
		return yd_fail_memory();
	for (size_t start = 0, end = 0; start < length; start = end) {
		if (!next_xattr(bytes, length, &end, &xattr) || strcmp(previous, xattr.name) >= 0 ||
		    strlen(xattr.name) > XATTR_NAME_MAX || xattr.length > XATTR_SIZE_MAX) {
			free(xattrs);
			return yd_fail(
				-EPROTO,
				"the other end sent an extended attribute that is not valid");
		}
		previous = xattr.name;
		if (!in_scope(xattr.name, scope))
			continue;
		memcpy(xattrs->bytes + xattrs->length, xattr.name, end - start);
		xattrs->length += end - start;
	}
	*out = xattrs;
	return 0;
}

struct yd_acl yd_xattrs_acl(const struct yd_xattrs *xattrs, bool is_default)
{
	struct xattr xattr;
	size_t position = 0;

	if (!find_xattr(xattrs, is_default ? DEFAULT_ACL : ACCESS_ACL, &position, &xattr))
		return (struct yd_acl){ 0 };
	return (struct yd_acl){ (uint8_t *)xattr.value, xattr.length };
}

/* ---- Reading ---- */

/* Never fatal to the copy: ext4 says ENOSPC when one file's attributes outgrow a block. */
static int fail_xattr(const char *verb, const char *name)
{
	bool acl = class_of(name) == YD_XATTR_ACL;
	int rc = yd_errno();

	if (rc == -EOPNOTSUPP)
		return yd_fail(rc, "cannot %s %s: the file system does not support %s", verb, name,
			       acl ? "ACLs" : "such extended attributes");
	if (rc == -ENOSPC)
		return yd_fail(-E2BIG, "cannot %s %s: the file system has no room for it", verb,
			       name);
	return yd_fail(rc, "cannot %s %s: %s", verb, name, strerror(-rc));
}

struct reading {
	char text[XATTR_LIST_MAX];
	const char *names[XATTR_LIST_MAX / sizeof("user.")];
	uint8_t value[XATTR_SIZE_MAX];
};

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int append_value(int fd, const char *name, uint8_t *value, struct yd_xattrs **list)
{
	ssize_t length = fgetxattr(fd, name, value, XATTR_SIZE_MAX);
	size_t name_size = strlen(name) + 1, total;
	struct yd_xattrs *grown;
	uint8_t *to;

	if (length < 0)
		return errno == ENODATA ? 0 : fail_xattr("read", name);
	total = (*list)->length + name_size + LENGTH_SIZE + (size_t)length;
	if (total > YD_XATTRS_MAX)
		return yd_fail(-E2BIG, "its extended attributes take more than %zu KiB",
			       YD_XATTRS_MAX >> 10);
	grown = realloc(*list, sizeof(*grown) + total);
	if (!grown)
		return yd_fail_memory();
	to = mempcpy(grown->bytes + grown->length, name, name_size);
	yd_put_le32(to, (uint32_t)length);
	memcpy(to + LENGTH_SIZE, value, (size_t)length);
	grown->length = total;
	*list = grown;
	return 0;
}

static int append_all(int fd, struct reading *reading, struct yd_xattrs **list)
{
	ssize_t length = flistxattr(fd, reading->text, sizeof(reading->text));
	size_t count = 0;
	int rc = 0;

	if (length < 0)
		return yd_fail(yd_errno(), "cannot list its extended attributes: %m");
	for (const char *name = reading->text; name < reading->text + length;
	     name += strlen(name) + 1)
		if (in_scope(name, (*list)->scope))
			reading->names[count++] = name;
	qsort((void *)reading->names, count, sizeof(*reading->names), compare_names);
	for (size_t i = 0; !rc && i < count; i++)
		rc = append_value(fd, reading->names[i], reading->value, list);
	return rc;
}

int yd_xattrs_read(int fd, unsigned scope, struct yd_xattrs **out)
{
	struct yd_xattrs *xattrs = create_list(scope, 0);
	ssize_t length;
	int rc = 0;

	if (!xattrs)
		return yd_fail_memory();
	/* Most files have none, and need no buffers. */
	length = flistxattr(fd, NULL, 0);
	if (length > 0 || (length < 0 && errno != EOPNOTSUPP)) {
		struct reading *reading = malloc(sizeof(*reading));

		rc = reading ? append_all(fd, reading, &xattrs) : yd_fail_memory();
		free(reading);
	}
	if (rc)
		free(xattrs);
	else
		*out = xattrs;
	return rc;
}

/* ---- Comparing ---- */

bool yd_xattrs_match(const struct yd_xattrs *xattrs, int fd)
{
	struct yd_xattrs *present = NULL;
	bool same;

	(void)yd_xattrs_read(fd, xattrs->scope, &present);
	same = present && present->length == xattrs->length &&
	       !memcmp(present->bytes, xattrs->bytes, xattrs->length);
	free(present);
	return same;
}

int yd_xattrs_digest(int fd, unsigned scope, uint8_t digest[YD_XATTRS_DIGEST_LENGTH])
{
	struct yd_xattrs *xattrs = NULL;
	struct xattr xattr;
	int rc = yd_xattrs_read(fd, scope, &xattrs);

	if (!xattrs)
		return rc;
	memset(digest, 0, YD_XATTRS_DIGEST_LENGTH);
	for (size_t at = 0; next_xattr(xattrs->bytes, xattrs->length, &at, &xattr);) {
		uint8_t *field = digest + class_of(xattr.name) * sizeof(uint64_t);
		uint64_t hash =
			XXH3_64bits_withSeed(xattr.name, strlen(xattr.name), yd_get_le64(field));
		/* The owner's entry is compared with the mode, to which a server may add rights. */
		size_t skip =
			strcmp(xattr.name, ACCESS_ACL) ? 0 : YD_MIN(xattr.length, ACL_OWNER_END);

		yd_put_le64(field,
			    XXH3_64bits_withSeed(xattr.value + skip, xattr.length - skip, hash));
	}
	free(xattrs);
	return 0;
}

const char *yd_xattrs_difference(const uint8_t *a, const uint8_t *b, unsigned scope)
{
	for (size_t i = 0; i < YD_XATTR_CLASSES; i++)
		if (scope & 1U << i &&
		    yd_get_le64(a + i * sizeof(uint64_t)) != yd_get_le64(b + i * sizeof(uint64_t)))
			return i == YD_XATTR_ACL ? "the ACLs differ"
						 : "the extended attributes differ";
	return NULL;
}

/* ---- Writing ---- */

static void change_mode(int fd, mode_t add, mode_t remove)
{
	struct stat status;

	/* After a failure, the call that needed the change fails too, and is reported. */
	if (!fstat(fd, &status))
		(void)fchmod(fd, (status.st_mode & 07777 & ~remove) | add);
}

static int set_or_remove(int fd, const char *name, const struct xattr *wanted)
{
	return wanted ? fsetxattr(fd, name, wanted->value, wanted->length, 0)
		      : fremovexattr(fd, name);
}

/* Removes the attribute if wanted is NULL. */
static int write_xattr(int fd, const char *name, const struct xattr *wanted)
{
	int failed;

	/* Without the ACL, its mask would become the rights of the owning group. */
	if (!wanted && !strcmp(name, ACCESS_ACL))
		change_mode(fd, 0, S_IRWXG | S_IRWXO);
	failed = set_or_remove(fd, name, wanted);
	/* For user.*, even the owner needs write permission. */
	if (failed && errno == EACCES) {
		change_mode(fd, S_IWUSR, 0);
		failed = set_or_remove(fd, name, wanted);
	}
	return failed ? fail_xattr(wanted ? "set" : "remove", name) : 0;
}

int yd_xattrs_write(const struct yd_xattrs *xattrs, int fd)
{
	struct yd_xattrs *present = NULL;
	struct xattr old, wanted;
	int rc = yd_xattrs_read(fd, xattrs->scope, &present), failure = 0;

	if (!present)
		return rc;
	/* Removals come first, to make room. */
	for (size_t at = 0, other = 0; next_xattr(present->bytes, present->length, &at, &old);)
		if (!find_xattr(xattrs, old.name, &other, &wanted) &&
		    (rc = write_xattr(fd, old.name, NULL)))
			failure = rc;
	for (size_t at = 0, other = 0; next_xattr(xattrs->bytes, xattrs->length, &at, &wanted);) {
		if (find_xattr(present, wanted.name, &other, &old) && old.length == wanted.length &&
		    !memcmp(old.value, wanted.value, old.length))
			continue;
		rc = write_xattr(fd, wanted.name, &wanted);
		if (rc)
			failure = rc;
	}
	free(present);
	return failure;
}
