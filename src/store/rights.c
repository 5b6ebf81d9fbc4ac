#include "store/rights.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "store/name.h"

enum yd_reach yd_rights_reach(const struct yd_credential *key, const char *path)
{
	const char *prefix = key && key->prefix ? key->prefix : "";

	while (*prefix) {
		size_t length;

		path += strspn(path, "/");
		length = strcspn(path, "/");
		if (!length)
			return YD_REACH_ABOVE;
		if (length != 1 || *path != '.') {
			if (length != strcspn(prefix, "/") || memcmp(path, prefix, length) != 0)
				return YD_REACH_OUTSIDE;
			prefix += length + (prefix[length] == '/');
		}
		path += length;
	}
	return YD_REACH_WITHIN;
}

int yd_rights_check_path(const struct yd_credential *key, const char *path)
{
	if (!key || yd_rights_reach(key, path) == YD_REACH_WITHIN)
		return 0;
	return yd_fail(-EACCES,
		       "the key '%s' reaches only " YD_QUOTED
		       " and the names below it, not " YD_QUOTED,
		       key->name, key->prefix, *path ? path : ".");
}

int yd_rights_check_change(const struct yd_credential *key)
{
	return key && key->read_only ? yd_fail(-EACCES, "the key '%s' is read-only", key->name) : 0;
}

/* A key's name is only a label, so it does not count. */
static bool are_equivalent(const struct yd_credential *a, const struct yd_credential *b)
{
	return b && yd_key_has_id(&a->key, b->key.id) && a->read_only == b->read_only &&
	       !strcmp(a->prefix ? a->prefix : "", b->prefix ? b->prefix : "");
}

int yd_rights_check_current(const struct yd_credential *key, struct yd_keyring *keys)
{
	struct yd_credential *current;
	int rc = 0;

	if (!key || !keys)
		return 0;
	current = yd_keyring_find_id(keys, key->key.id);
	if (!are_equivalent(key, current))
		rc = yd_fail(-EACCES, "the server has %s the key '%s'",
			     current ? "changed the rights of" : "removed", key->name);
	yd_credential_release(current);
	return rc;
}

bool yd_rights_may_see(const struct yd_credential *key, const struct yd_credential *other)
{
	return !key || (!key->prefix && !key->read_only) || are_equivalent(key, other);
}
