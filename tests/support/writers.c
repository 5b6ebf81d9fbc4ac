#include "support/writers.h"

#include <stdio.h>
#include <stdlib.h>

#define HEAP_TAGS 32

/* Creates the region, unless length is 0. */
static struct yd_remote *open_below(struct yd_client *client, const char *directory,
				    const char *name, size_t length)
{
	struct yd_remote *remote;

	assert_ok(yd_client_open(
		client, temp_text("%s/%s", directory, name),
		YD_OPTIONS(yd_open_options, .flags = length ? YD_CREATE : 0, .length = length),
		&remote));
	return remote;
}

int commit_pair(struct yd_remote *a, struct yd_remote *b, uint64_t index, uint64_t word)
{
	uint64_t negative = -word;

	return yd_commit(
		(struct yd_change[]){ { a, index * sizeof(word), &word, sizeof(word) },
				      { b, index * sizeof(word), &negative, sizeof(word) } },
		2);
}

void commit_pairs(struct peer *test, const void *argument)
{
	const struct writer_options *options = argument;
	uint64_t random = test_seed(), words = options->length / sizeof(uint64_t);
	struct yd_remote *a, *b;
	struct yd_client *client;

	assert_ok(yd_client_connect(options->address, NULL, &client));
	a = open_below(client, options->directory, "a", options->length);
	b = open_below(client, options->directory, "sub/b", options->length);
	assert_ok(commit_pair(a, b, 0, 1));
	peer_signal(test);
	while (!peer_ready(test)) {
		uint64_t index = 1 + random_below(&random, words - 1);

		assert_ok(commit_pair(a, b, index, random_next(&random)));
	}
	assert_ok(yd_client_close(client));
}

/* A block's pattern is seeded with its length. The blocks fill at most 2/3 of the heap. */
void commit_heap(struct peer *test, const void *argument)
{
	const struct writer_options *options = argument;
	uint64_t random = test_seed();
	struct yd_client *client;
	struct yd_heap *heap;

	assert_ok(yd_client_connect(options->address, NULL, &client));
	assert_ok(yd_heap_open(open_below(client, options->directory, "heap", options->length),
			       NULL, &heap));
	for (uint64_t turn = 0; turn <= HEAP_TAGS || !peer_ready(test); turn++) {
		size_t length = 1 + random_below(&random, options->length * 2 / 3 / HEAP_TAGS);
		uint64_t tag = 1 + turn % HEAP_TAGS;
		void *block;

		if (!yd_heap_lookup(heap, tag, &block, NULL))
			assert_ok(yd_heap_free(heap, block));
		assert_ok(yd_heap_alloc(heap, length, tag, &block));
		fill_pattern(block, length, length);
		if (turn >= HEAP_TAGS)
			assert_ok(yd_heap_commit(heap));
		if (turn == HEAP_TAGS)
			peer_signal(test);
	}
	assert_ok(yd_heap_close(heap));
	assert_ok(yd_client_close(client));
}

struct peer *writer_start(peer_main *writer, const char *address, const char *directory,
			  size_t length)
{
	struct writer_options options = { .length = length };
	struct peer *peer;

	snprintf(options.address, sizeof(options.address), "%s", address);
	snprintf(options.directory, sizeof(options.directory), "%s", directory);
	peer = peer_start_local(writer, &options, sizeof(options));
	peer_await(peer);
	return peer;
}

void writer_stop(struct peer *writer)
{
	peer_signal(writer);
	peer_join(writer);
}

static uint64_t *read_words(struct yd_remote *remote, size_t length)
{
	uint64_t *words = malloc(length);

	assert_non_null(words);
	assert_ok(yd_read(remote, 0, length, words));
	assert_ok(yd_remote_close(remote));
	return words;
}

void assert_whole_commits(struct yd_client *client, const char *directory, size_t length)
{
	uint64_t *a = read_words(open_below(client, directory, "a", 0), length);
	uint64_t *b = read_words(open_below(client, directory, "sub/b", 0), length);
	struct yd_remote *remote = open_below(client, directory, "heap", 0);
	struct yd_heap *heap;

	assert_int_equal(a[0], 1);
	for (size_t i = 0; i < length / sizeof(*a); i++)
		if (a[i] + b[i])
			fail_msg("word %zu of %s has half of a commit", i, directory);
	free(a);
	free(b);
	assert_ok(yd_heap_open(remote, NULL, &heap));
	for (uint64_t tag = 1; tag <= HEAP_TAGS; tag++) {
		size_t block_length;
		void *block;

		assert_ok(yd_heap_lookup(heap, tag, &block, &block_length));
		assert_pattern(block, block_length, block_length);
	}
	assert_ok(yd_heap_close(heap));
	assert_ok(yd_remote_close(remote));
}
