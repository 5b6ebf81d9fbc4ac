#include "cli/cp/patterns.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "cli/io.h"

static void warn(const char *subject, const char *text)
{
	fputs("yonder cp: warning: '", stderr);
	cli_write_name(stderr, subject);
	fputs("' ", stderr);
	cli_write_name(stderr, text);
	fputc('\n', stderr);
}

static bool ends_in_slash(const char *text)
{
	return *text && text[strlen(text) - 1] == '/';
}

/* The name that the source's paths begin with. Returns name. */
static const char *top_name(const char *source, char name[NAME_MAX + 1])
{
	size_t length;
	const char *start = yd_copy_top_name(source, &length);

	snprintf(name, NAME_MAX + 1, "%.*s", (int)length, start);
	return name;
}

/* Whether rsync would match the source's paths without its own name, which they have here. */
static bool rsync_drops_name(const struct yd_copy_options *copy, const char *source)
{
	char name[NAME_MAX + 1];

	return (copy->flags & YD_COPY_NO_TARGET_DIRECTORY || ends_in_slash(source)) &&
	       strcmp(top_name(source, name), ".") != 0;
}

/* No path has a component that is empty, "." or "..". */
static bool has_impossible_component(const char *pattern)
{
	const char *part = pattern + (*pattern == '/');

	do {
		size_t length = strcspn(part, "/");

		if (length <= 2 && !strncmp(part, "..", length))
			return true;
		part += length + (part[length] == '/');
	} while (*part);
	return false;
}

static bool anchor_matches_a_source(const struct yd_copy_options *copy, const char *pattern)
{
	char first[PATH_MAX], name[NAME_MAX + 1];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(pattern + 1, "/"), pattern + 1);
	for (size_t i = 0; i < copy->source_count; i++)
		if (!strcmp(top_name(copy->sources[i], name), ".") || !fnmatch(first, name, 0))
			return true;
	return false;
}

/* These two return a clause that follows the pattern, or NULL. */
static const char *why_mistaken(const struct yd_copy_options *copy, const char *pattern)
{
	if (strstr(pattern, "**"))
		return "has **, which would match no slash; exclude the directory, or the last "
		       "part alone";
	if (!strncmp(pattern, "- ", 2) || !strncmp(pattern, "+ ", 2))
		return "is taken as a name, not as a rule of rsync; give the pattern alone";
	if (has_impossible_component(pattern))
		return "matches nothing, as no path has a part that is empty, '.' or '..'";
	if (*pattern == '/' && !anchor_matches_a_source(copy, pattern))
		return "matches nothing; write the source as SOURCE/. to match from inside it";
	return NULL;
}

static const char *why_unlike_rsync(const struct yd_copy_options *copy, const char *pattern)
{
	if (strchr(pattern, '\\') && !strpbrk(pattern, "*?["))
		return "has a backslash, which is an escape here but not in rsync; write ? for it";
	for (size_t i = 0; *pattern == '/' && i < copy->source_count; i++)
		if (rsync_drops_name(copy, copy->sources[i]))
			return "starts at the source's own name, but in rsync below it; with "
			       "--delete, write the source as SOURCE/. and start below it";
	return NULL;
}

static void warn_of_excluded_source(const struct yd_copy_options *copy, const char *pattern)
{
	const struct yd_copy_options alone = { .excludes = &pattern, .exclude_count = 1 };
	char name[NAME_MAX + 1], text[NAME_MAX + 128];

	for (size_t i = 0; i < copy->source_count; i++) {
		if (!yd_is_excluded(&alone, top_name(copy->sources[i], name), true))
			continue;
		snprintf(text, sizeof(text), "excludes the whole source '%s'%s", name,
			 ends_in_slash(pattern) ? ", if that is a directory" : "");
		warn(pattern, text);
		return;
	}
}

static void warn_of_final_slash(const struct yd_copy_options *copy)
{
	for (size_t i = 0; i < copy->source_count; i++) {
		if (!rsync_drops_name(copy, copy->sources[i]))
			continue;
		warn(copy->sources[i], "is copied with its own name, unlike in rsync; for its "
				       "contents alone, write SOURCE/. or use -T");
		return;
	}
}

int cp_patterns_check(const struct yd_copy_options *copy)
{
	bool deletes = copy->flags & YD_COPY_DELETE;

	for (size_t i = 0; i < copy->exclude_count; i++) {
		const char *pattern = copy->excludes[i], *why = why_mistaken(copy, pattern);

		if (!why && deletes)
			why = why_unlike_rsync(copy, pattern);
		if (why && deletes)
			return yd_fail(-EINVAL, "'%.200s' %s", pattern, why);
		if (why)
			warn(pattern, why);
		warn_of_excluded_source(copy, pattern);
	}
	if (deletes && !(copy->flags & YD_COPY_NO_TARGET_DIRECTORY))
		warn_of_final_slash(copy);
	return 0;
}
