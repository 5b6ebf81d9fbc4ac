/* The C side of bench/python_against_c.py, which loads it to use the same arrays for both. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <yonder.h>

int repeat_write(struct yd_remote *remote, const void *data, size_t length, size_t count);
int move_blocks(struct yd_remote *remote, bool reads, char *buffer, const uint64_t *remote_offsets,
		const uint64_t *local_offsets, size_t length, size_t count);

int repeat_write(struct yd_remote *remote, const void *data, size_t length, size_t count)
{
	int rc = 0;

	for (size_t i = 0; i < count && !rc; i++)
		rc = yd_write(remote, 0, data, length);
	return rc;
}

int move_blocks(struct yd_remote *remote, bool reads, char *buffer, const uint64_t *remote_offsets,
		const uint64_t *local_offsets, size_t length, size_t count)
{
	struct yd_block *blocks = calloc(count, sizeof(*blocks));
	int rc;

	if (!blocks)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		blocks[i] = (struct yd_block){ remote, remote_offsets[i], NULL, length };
		blocks[i].buffer = buffer + local_offsets[i];
	}
	rc = reads ? yd_read_blocks(blocks, count) : yd_write_blocks(blocks, count);
	free(blocks);
	return rc;
}
