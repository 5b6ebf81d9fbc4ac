#include "cli/store/pipeline.h"

#include "cli/network.h"

#define SLOT_MAX ((size_t)1 << 20)
#define SLOT_MIN ((size_t)1 << 10)

static size_t slot_offset(const struct cli_pipeline *pipeline, uint64_t operation)
{
	return (size_t)(operation % CLI_PIPELINE_SLOTS) * pipeline->slot_size;
}

int cli_pipeline_init(struct cli_client *client, struct cli_pipeline *pipeline)
{
	size_t slot_size = SLOT_MAX;
	void *memory;
	int rc;

	/* An adapter pins this memory, and the limit on that may be as low as 64 KiB. */
	while ((rc = yd_region_alloc(client->context, slot_size * CLI_PIPELINE_SLOTS, NULL,
				     &client->buffer, &memory)) != 0) {
		if (slot_size == SLOT_MIN)
			return rc;
		slot_size /= 2;
	}
	*pipeline =
		(struct cli_pipeline){ .client = client, .memory = memory, .slot_size = slot_size };
	return 0;
}

bool cli_pipeline_full(const struct cli_pipeline *pipeline)
{
	return pipeline->posted - pipeline->completed == CLI_PIPELINE_SLOTS;
}

char *cli_pipeline_next(const struct cli_pipeline *pipeline)
{
	return pipeline->memory + slot_offset(pipeline, pipeline->posted);
}

int cli_pipeline_post(struct cli_pipeline *pipeline, cli_post *post, struct yd_remote *remote,
		      uint64_t offset, size_t length)
{
	int rc = post(remote, offset, pipeline->client->buffer,
		      slot_offset(pipeline, pipeline->posted), length, 0, 0);

	if (rc == 0)
		pipeline->posted++;
	return rc;
}

int cli_pipeline_wait(struct cli_pipeline *pipeline, const char **buffer)
{
	struct yd_event event;
	size_t count;

	do {
		int rc = yd_queue_poll(pipeline->client->queue, 1, -1, &event, &count);

		if (rc)
			return rc;
		if (count && (event.status || event.type == YD_EVENT_CLOSED))
			return cli_event_failure(pipeline->client->conn, &event);
	} while (count == 0 || event.type != YD_EVENT_DONE);
	if (buffer)
		*buffer = pipeline->memory + slot_offset(pipeline, pipeline->completed);
	pipeline->completed++;
	return 0;
}
