#include "fault/mixed/check.h"

#include <stdlib.h>
#include <unistd.h>

#include "fault/mixed/protocol.h"

struct result {
	void (*check)(struct result *result);
	unsigned step;
	struct interval when;
	enum name_claim claim;
	unsigned count, names[PIECES_MAX], values[PIECES_MAX];
	struct file *file;
	unsigned first, end;
	uint8_t *bytes;
	struct result *next;
};

static struct result *results, **last = &results;

static struct result *collect(struct result template)
{
	struct result *result = allocate(sizeof(*result));

	*result = template;
	*last = result;
	last = &result->next;
	return result;
}

/* ---- Names ---- */

static bool fits(enum name_claim claim, unsigned claimed, unsigned value)
{
	if (claim == NAME_IS_LINK || claim == NAME_IS_NO_REGION)
		return value ? file_by_number(value)->kind == SYMBOLIC_LINK
			     : claim == NAME_IS_NO_REGION;
	return (value == claimed) == (claim == NAME_IS || claim == NAME_CREATED);
}

/* Counts the allowed versions that fit, and gives one of them. */
static unsigned explanations(const struct result *result, const struct history *history,
			     unsigned claimed, struct version **found)
{
	unsigned count = 0;

	for_each_allowed(version, history, result->when)
		if (fits(result->claim, claimed, version->value)) {
			*found = version;
			count++;
		}
	return count;
}

static void consume(const struct result *result, struct version *version)
{
	if (version->consumed_by && version->consumed_by != result->step)
		violation(result->step, "this and step %u both succeeded on '%s', and only one can",
			  version->consumed_by, name_texts[result->names[0]]);
	version->consumed_by = result->step;
}

static void check_name(struct result *result)
{
	static const char *const verbs[] = {
		[NAME_IS] = "was",
		[NAME_IS_NOT] = "was not",
		[NAME_IS_LINK] = "was a symbolic link, not",
		[NAME_IS_NO_REGION] = "was a symbolic link or",
		[NAME_CREATED] = "was",
		[NAME_REMOVED] = "was not",
	};
	struct history *history = NULL;
	struct version *version = NULL;
	unsigned count = 0, i;

	for (i = 0; i < result->count && !count; i++) {
		history = &names[result->names[i]].history;
		count = explanations(result, history, result->values[i], &version);
	}
	if (!count)
		violation(result->step, "the result says that '%s' %s file %u; possible files: %s",
			  name_texts[result->names[i - 1]], verbs[result->claim],
			  result->values[i - 1], history_describe(history, result->when));
	if (count > 1 || result->count > 1)
		return;
	history_saw(history, version, result->when);
	if (result->claim == NAME_CREATED || result->claim == NAME_REMOVED)
		consume(result, version);
}

void saw_name(unsigned step, struct interval when, unsigned name, enum name_claim claim,
	      const struct file *file)
{
	collect((struct result){
		check_name, step, when, claim, 1, { name }, { file ? file->number : 0 } });
}

void saw_any_name_differ(unsigned step, struct interval when, const unsigned *name_list,
			 struct file *const *files, unsigned count)
{
	struct result *result =
		collect((struct result){ check_name, step, when, NAME_IS_NOT, count });

	for (unsigned i = 0; i < count; i++) {
		result->names[i] = name_list[i];
		result->values[i] = files[i]->number;
	}
}

/* ---- Contents ---- */

/* For a message: the value whose pattern a word has, or -1. */
static int value_of(const uint8_t *word, size_t offset)
{
	for (unsigned value = 0, end = value_new(); value < end; value++)
		if (pattern_equals(word, offset, 8, value))
			return (int)value;
	return -1;
}

/* The bytes of overlapping or interrupted writes land in any order. */
static void check_mixture(const struct result *result, const struct history *history,
			  const uint8_t *bytes, size_t start, size_t length)
{
	uint8_t *explained = allocate(length);
	const uint8_t *wrong;
	size_t at;

	for_each_allowed(version, history, result->when)
		for (at = 0; at < length; at += 8) {
			uint64_t word = pattern_word(start + at, version->value);

			if (at + 8 <= length && !memcmp(bytes + at, &word, 8)) {
				change_saw(version->change, result->when);
				memset(explained + at, true, 8);
				continue;
			}
			for (size_t i = 0; i < 8 && at + i < length; i++)
				explained[at + i] |= bytes[at + i] == ((uint8_t *)&word)[i];
		}
	wrong = memchr(explained, false, length);
	at = wrong ? (size_t)(wrong - explained) / 8 * 8 : length;
	free(explained);
	if (at < length)
		violation(result->step, "file %u has value %d at byte %zu; possible values: %s",
			  result->file->number,
			  at + 8 <= length ? value_of(bytes + at, start + at) : -1, start + at,
			  history_describe(history, result->when));
}

static void check_block(const struct result *result, unsigned block)
{
	struct history *history = &result->file->blocks[block];
	size_t start = block_start(block, result->file->length);
	size_t length = block_start(block + 1, result->file->length) - start;
	const uint8_t *bytes =
		result->bytes + start - block_start(result->first, result->file->length);

	for_each_allowed(version, history, result->when)
		if (pattern_equals(bytes, start, length, version->value)) {
			history_saw(history, version, result->when);
			return;
		}
	check_mixture(result, history, bytes, start, length);
}

static void check_blocks(struct result *result)
{
	for (unsigned block = result->first; block < result->end; block++)
		check_block(result, block);
}

void saw_blocks(unsigned step, struct interval when, struct file *file, unsigned first,
		unsigned end, void *bytes)
{
	collect((struct result){ check_blocks, step, when, .file = file, .first = first, .end = end,
				 .bytes = bytes });
}

static void check_heap(struct result *result)
{
	struct history *history = &result->file->blocks[0];
	struct version *version = NULL;

	if (!explanations(result, history, result->values[0], &version))
		violation(result->step, "the heap in file %u has value %u; possible values: %s",
			  result->file->number, result->values[0],
			  history_describe(history, result->when));
	history_saw(history, version, result->when);
}

void saw_heap(unsigned step, struct interval when, struct file *file, unsigned value)
{
	collect((struct result){ check_heap, step, when, NAME_IS, .values = { value },
				 .file = file });
}

/* ---- The disk ---- */

struct file *inspect_name(unsigned step, unsigned name)
{
	uint64_t start = tick();
	struct file *file = file_at(step, path_in(served_path(), name_texts[name]));

	saw_name(step, (struct interval){ start, tick() }, name, NAME_IS, file);
	return file;
}

static void inspect_contents(unsigned step, struct file *file)
{
	uint64_t start = tick();
	void *bytes = allocate(file->length + 1);

	if (pread(file->fd, bytes, file->length + 1, 0) != (ssize_t)file->length)
		violation(step, "file %u has changed its length", file->number);
	saw_blocks(step, (struct interval){ start, tick() }, file, 0, block_count(file->length),
		   bytes);
}

static void prune(struct file *file)
{
	bool named = false;

	for (unsigned block = 0; block < BLOCKS; block++)
		history_prune(&file->blocks[block]);
	for (unsigned name = 0; name < NAMES; name++)
		named |= name_may_be(name, file);
	file->retired = !named && !file->in_use;
	if (file->retired && file->fd >= 0) {
		close(file->fd);
		file->fd = -1;
	}
}

void check_all(void)
{
	unsigned step = trace_step("the test reads the directory");

	for (unsigned name = 0; name < NAMES; name++)
		inspect_name(step, name);
	for_each_file(file)
		if (file->kind == DATA_FILE && file->fd >= 0)
			inspect_contents(step, file);
	/* The first pass finds the commits that were seen; the second needs them whole. */
	for (int pass = 0; pass < 2; pass++)
		for (struct result *result = results; result; result = result->next)
			result->check(result);
	check_end();
	for (unsigned name = 0; name < NAMES; name++)
		history_prune(&names[name].history);
	for_each_file(file)
		prune(file);
}

void check_end(void)
{
	while (results) {
		struct result *result = results;

		results = result->next;
		free(result->bytes);
		free(result);
	}
	last = &results;
}
