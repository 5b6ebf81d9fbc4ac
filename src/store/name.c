#include "store/name.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/util.h"

#define HASH_DIGITS 16

/* Some file systems ignore case. */
static bool part_is(const char *part, size_t length, const char *word)
{
	return length == strlen(word) && strncasecmp(part, word, length) == 0;
}

static const char *why_part_is_invalid(const char *part, size_t length)
{
	if (!length)
		return "it has an empty part";
	if (length > YD_NAME_PART_MAX)
		return "a part of it is longer than 255 bytes";
	if (part_is(part, length, ".") || part_is(part, length, ".."))
		return "'.' and '..' are not allowed in it";
	/* At any depth, since another server may have a subdirectory. */
	if (part_is(part, length, YD_STATE_DIRECTORY))
		return YD_STATE_DIRECTORY " is reserved for the server";
	return NULL;
}

const char *yd_name_why_invalid(const char *name)
{
	if (!*name)
		return "it is empty";
	if (*name == '/')
		return "it is absolute; give it relative to the served directory";
	if (strnlen(name, YD_NAME_MAX) == YD_NAME_MAX)
		return "it is longer than 4095 bytes";
	for (unsigned parts = 0; parts < YD_NAME_PARTS_MAX; parts++) {
		size_t length = strcspn(name, "/");
		const char *why = why_part_is_invalid(name, length);

		if (why || !name[length])
			return why;
		name += length + 1;
	}
	return "it has more than 64 parts";
}

int yd_name_check(const char *name)
{
	const char *why;

	if (!name)
		return yd_fail(-EINVAL, "the region's name is NULL");
	why = yd_name_why_invalid(name);
	return why ? yd_fail(-EINVAL, YD_QUOTED " is not a valid name: %s", name, why) : 0;
}

bool yd_name_is_temporary(const char *part)
{
	if (strncasecmp(part, YD_TEMPORARY_PREFIX, strlen(YD_TEMPORARY_PREFIX)) != 0)
		return false;
	part += strlen(YD_TEMPORARY_PREFIX);
	if (strspn(part, "0123456789abcdefABCDEF") != HASH_DIGITS)
		return false;
	return !strcasecmp(part + HASH_DIGITS, ".part") || !strcasecmp(part + HASH_DIGITS, ".link");
}

void yd_name_first_part(const char *name, char part[YD_NAME_PART_MAX + 1])
{
	snprintf(part, YD_NAME_PART_MAX + 1, "%.*s", (int)strcspn(name, "/"), name);
}

bool yd_name_has_temporary_part(const char *name)
{
	for (; name; name = strchr(name, '/')) {
		char part[YD_NAME_PART_MAX + 1];

		name += *name == '/';
		yd_name_first_part(name, part);
		if (yd_name_is_temporary(part))
			return true;
	}
	return false;
}

unsigned yd_name_count_parts(const char *name)
{
	unsigned parts = *name != '\0';

	for (; *name; name++)
		parts += *name == '/';
	return parts;
}

bool yd_name_is_within(const char *name, const char *path)
{
	size_t length = strlen(path);

	return strncmp(name, path, length) == 0 && (!name[length] || name[length] == '/');
}

bool yd_name_join(const char *start, const char *rest, char name[YD_NAME_MAX])
{
	return snprintf(name, YD_NAME_MAX, "%s%s", start, rest) < YD_NAME_MAX &&
	       !yd_name_why_invalid(name);
}
