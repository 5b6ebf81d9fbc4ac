#include "cli/cp/operand.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "cli/network.h"

#define FORMS "yonder://HOST[:PORT]/PATH or [USER@]HOST:PATH"

/* As for scp: the first colon outside the host's brackets, unless a slash comes before it. */
static const char *find_colon(const char *text)
{
	const char *end = text + strcspn(text, ":/");
	const char *open = memchr(text, '[', (size_t)(end - text));

	if (open && (open == text || open[-1] == '@')) {
		const char *close = open + strcspn(open, "]/");

		if (close[0] == ']' && close[1] == ':')
			return close + 1;
	}
	return *end == ':' && end != text ? end : NULL;
}

/* Drops a leading "~/": no shell expands the path, but the far end starts in the home directory. */
static const char *without_home(const char *path)
{
	if (path[0] == '~' && (!path[1] || path[1] == '/'))
		path += 1 + strspn(path + 1, "/");
	return *path ? path : ".";
}

static int parse_ssh(const char **operand, const char *colon, struct cp_location *location)
{
	const char *text = *operand, *at = memrchr(text, '@', (size_t)(colon - text));
	const char *host = at ? at + 1 : text;
	int brackets = host[0] == '[' && colon[-1] == ']';
	int length = (int)(colon - host) - 2 * brackets;

	if (at == text || length <= 0)
		return yd_fail(-EINVAL, "'%.200s' lacks a %s; write " FORMS, text,
			       at == text ? "user" : "host");
	if (text[0] == '-' || host[brackets] == '-')
		return yd_fail(-EINVAL, "'%.200s': ssh would take that host for an option", text);
	if (snprintf(location->host, sizeof(location->host), "%.*s%.*s", (int)(host - text), text,
		     length, host + brackets) >= (int)sizeof(location->host))
		return yd_fail(-EINVAL, "a host is longer than %zu bytes",
			       sizeof(location->host) - 1);
	location->kind = CP_SSH;
	*operand = without_home(colon + 1);
	return 0;
}

static int parse_one(const char **operand, struct cp_location *location)
{
	const char *colon = find_colon(*operand);
	struct cli_url url;
	int rc;

	*location = (struct cp_location){ .kind = CP_LOCAL };
	if (!**operand)
		return yd_fail(-EINVAL, "a path is empty");
	if (!colon)
		return 0;
	if (strncmp(colon, "://", 3) != 0)
		return parse_ssh(operand, colon, location);
	rc = cli_url_parse(*operand, &url);
	if (rc)
		return rc;
	location->kind = CP_SERVER;
	memcpy(location->host, url.address, strlen(url.address) + 1);
	*operand = *url.name ? url.name : ".";
	return 0;
}

static int parse_sources(const char **sources, size_t count, struct cp_location *first)
{
	struct cp_location other;
	int rc = parse_one(&sources[0], first);

	for (size_t i = 1; !rc && i < count; i++) {
		rc = parse_one(&sources[i], &other);
		if (!rc && (other.kind != first->kind || strcasecmp(other.host, first->host) != 0))
			return yd_fail(-EINVAL, "the sources are not all in one place; "
						"write ./NAME for a local name with a colon");
	}
	return rc;
}

int cp_operands_parse(const char **operands, struct cp_location *far, struct yd_copy_options *copy)
{
	struct cp_location from, to;
	size_t count = 1;
	int rc;

	while (operands[count + 1])
		count++;
	rc = parse_sources(operands, count, &from);
	if (!rc)
		rc = parse_one(&operands[count], &to);
	if (rc)
		return rc;
	if (from.kind != CP_LOCAL && to.kind != CP_LOCAL)
		return yd_fail(-EINVAL, "both sides are remote; "
					"write ./NAME for a local name with a colon");
	copy->pull = to.kind == CP_LOCAL;
	copy->sources = operands;
	copy->source_count = count;
	copy->target = operands[count];
	*far = copy->pull ? from : to;
	return 0;
}
