#include "copy/exclude.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "copy/record.h"

static bool pattern_matches(const char *pattern, const char *path)
{
	const char *start = path + strlen(path), *slash = pattern;

	if (pattern[0] == '/')
		return !fnmatch(pattern + 1, path, FNM_PATHNAME);
	/*
	 * Only a slash matches a slash, so the pattern can span at most one more component than it
	 * has slashes.
	 */
	for (;;) {
		while (start > path && start[-1] != '/')
			start--;
		if (!fnmatch(pattern, start, FNM_PATHNAME))
			return true;
		slash = strchr(slash + (*slash != '\0'), '/');
		if (!slash || start == path)
			return false;
		start--;
	}
}

bool yd_is_excluded(const struct yd_copy_options *options, const char *path, bool directory)
{
	char bare[YD_COPY_PATH_MAX + 1];

	if (!strcmp(path, "."))
		return false;
	if (!strncmp(path, "./", 2))
		path += 2;
	for (size_t i = 0; i < options->exclude_count; i++) {
		const char *pattern = options->excludes[i];
		size_t length = strlen(pattern);

		if (length && pattern[length - 1] == '/') {
			if (!directory || length > sizeof(bare))
				continue;
			memcpy(bare, pattern, length - 1);
			bare[length - 1] = '\0';
			pattern = bare;
		}
		if (pattern_matches(pattern, path))
			return true;
	}
	return false;
}

/* Whether an anchored pattern can match anything, given the name that a path begins with. */
static bool can_match_a_source(const struct yd_copy_options *options, const char *pattern)
{
	char first[YD_NAME_MAX], top[YD_NAME_MAX];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(pattern + 1, "/"), pattern + 1);
	for (size_t i = 0; i < options->source_count; i++) {
		size_t length;
		const char *name = yd_copy_top_name(options->sources[i], &length);

		snprintf(top, sizeof(top), "%.*s", (int)length, name);
		if (!strcmp(top, ".") || !fnmatch(first, top, 0))
			return true;
	}
	return false;
}

int yd_copy_check_excludes(const struct yd_copy_options *options)
{
	for (size_t i = 0; i < options->exclude_count; i++) {
		const char *pattern = options->excludes[i];

		if (strstr(pattern, "**"))
			return yd_fail(
				-EINVAL,
				"in '%s', ** would match no slash; exclude the directory, or "
				"the last part alone",
				pattern);
		if (pattern[0] == '/' && !can_match_a_source(options, pattern))
			return yd_fail(-EINVAL,
				       "'%s' matches nothing; begin it with the source's own name, "
				       "or write the source as SOURCE/.",
				       pattern);
	}
	return 0;
}
