/*
 * A server's end of a copy: any request, and then any batches for its sink or any answers for its
 * source. By the linker's --wrap, this file takes the place of the wire, which is slow to open.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "copy/record.h"
#include "copy/session.h"
#include "copy/sink/sink.h"
#include "copy/source/source.h"
#include "fuzz.h"
#include "store/disk/quota.h"

/* Its pieces are taken by one thread at a time. */
struct yd_copy_transport {
	struct input input;
	atomic_int status;
	atomic_bool asked; /* a batch has gone since the last answer came */
};

/* NULL while another target uses a real one. */
static struct yd_copy_transport *stand_in;

__typeof__(yd_copy_transport_check) __real_yd_copy_transport_check;
__typeof__(yd_copy_transport_fail) __real_yd_copy_transport_fail;
__typeof__(yd_copy_transport_release) __real_yd_copy_transport_release;
__typeof__(yd_copy_transport_receive) __real_yd_copy_transport_receive;
__typeof__(yd_copy_transport_receive_answer) __real_yd_copy_transport_receive_answer;

int __wrap_yd_copy_transport_check(struct yd_copy_transport *transport)
{
	if (!stand_in)
		return __real_yd_copy_transport_check(transport);
	return transport->status ? yd_fail(transport->status, "the wire has failed") : 0;
}

int __wrap_yd_copy_transport_fail(struct yd_copy_transport *transport, int status)
{
	if (!stand_in)
		return __real_yd_copy_transport_fail(transport, status);
	transport->status = status;
	return status;
}

static struct yd_copy_batch *new_batch(uint8_t *bytes, size_t length)
{
	struct yd_copy_batch *batch = calloc(1, sizeof(*batch));

	require(batch && bytes);
	batch->bytes = bytes;
	batch->length = length;
	return batch;
}

int __wrap_yd_copy_transport_take(struct yd_copy_transport *transport, struct yd_copy_batch **batch)
{
	*batch = new_batch(malloc(YD_COPY_BATCH_MAX), 0);
	return 0;
}

void __wrap_yd_copy_transport_release(struct yd_copy_transport *transport,
				      struct yd_copy_batch *batch)
{
	if (!stand_in) {
		__real_yd_copy_transport_release(transport, batch);
		return;
	}
	if (batch)
		free(batch->bytes);
	free(batch);
}

/* Whatever it has been told, an end sends only sound records. */
int __wrap_yd_copy_transport_answer(struct yd_copy_transport *transport, const void *answer,
				    size_t length)
{
	struct yd_copy_record record;

	for (size_t position = 0; position < length;)
		require(yd_copy_record_next(answer, length, &position, &record) == 1);
	return yd_copy_transport_check(transport);
}

int __wrap_yd_copy_transport_send(struct yd_copy_transport *transport, struct yd_copy_batch *batch)
{
	int rc = yd_copy_transport_answer(transport, batch->bytes, batch->length);

	yd_copy_transport_release(transport, batch);
	transport->asked = true;
	return rc;
}

static int next_piece(struct yd_copy_transport *transport, struct input *piece)
{
	if (!transport->input.length)
		return yd_fail(-EPIPE, "the input has ended");
	*piece = take_piece(&transport->input);
	return 0;
}

int __wrap_yd_copy_transport_receive(struct yd_copy_transport *transport, int timeout_ms,
				     struct yd_copy_batch **batch)
{
	struct input piece;
	int rc;

	if (!stand_in)
		return __real_yd_copy_transport_receive(transport, timeout_ms, batch);
	rc = next_piece(transport, &piece);
	if (!rc)
		*batch = new_batch(copy_bytes(piece), piece.length);
	return rc;
}

int __wrap_yd_copy_transport_receive_answer(struct yd_copy_transport *transport, int timeout_ms,
					    uint8_t answer[YD_COPY_ANSWER_MAX], size_t *length)
{
	struct input piece;
	int rc;

	if (!stand_in)
		return __real_yd_copy_transport_receive_answer(transport, timeout_ms, answer,
							       length);
	rc = atomic_exchange(&transport->asked, false) || timeout_ms ? next_piece(transport, &piece)
								     : -EAGAIN;
	if (!rc)
		take_into(&piece, answer, *length = piece.length);
	return rc;
}

static int plant_tree(void)
{
	int root = open(fresh_directory(), O_DIRECTORY | O_CLOEXEC);

	require(!mkdirat(root, "d", 0700) && !symlinkat("..", root, "up"));
	put_file(root, "a", "first", 5);
	put_file(root, "d/b", "second", 6);
	require(!linkat(root, "d/b", root, "d/c", 0));
	return root;
}

void fuzz_copy(struct input input)
{
	struct yd_copy_request request = { 0 };
	struct yd_copy_transport transport = { input };

	stand_in = &transport;
	if (!yd_copy_request_receive(&transport, &request)) {
		int root = plant_tree();
		struct yd_copy_env site = { .root = root, .confined = true };

		require(!yd_disk_quota_create(4 << 20, &site.quota) &&
			!yd_disk_quota_start(site.quota, root));
		request.options.bwlimit = 0;
		if (request.options.pull)
			yd_source_run(&transport, &request.options, root, true, NULL, NULL);
		else
			yd_sink_run(&transport, &request.options, &site, NULL);
		yd_disk_quota_destroy(site.quota);
		close(root);
		require_confined();
	}
	yd_copy_request_free(&request);
	stand_in = NULL;
}
