/* The patterns of --exclude. */
#include <fnmatch.h>
#include <string.h>

#include "copy/copy.h"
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
	path = yd_copy_path_without_dot(path);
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
