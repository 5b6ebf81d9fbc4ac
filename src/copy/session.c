#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "channel/service.h"
#include "copy/copy.h"
#include "copy/session.h"
#include "copy/source/source.h"
#include "copy/transport.h"
#include "store/rights.h"

/* The fixed part, which the target, the sources and the excludes follow, each with its NUL. */
enum {
	AT_LENGTH = 0,
	AT_PULL = 4,
	AT_FLAGS = 8,
	AT_SOURCES = 12,
	AT_EXCLUDES = 16,
	AT_BWLIMIT = 20,
	AT_STRINGS = 28,
};

/* With no limit, a client that sends no request would hold one of the server's slots for ever. */
#define REQUEST_WAIT_MS 60000
/* A listener cannot wait for a descriptor of the caller's too, so that is checked this often. */
#define CANCEL_CHECK_MS 20

static size_t strings_size(const char *const *strings, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += strlen(strings[i]) + 1;
	return length;
}

static char *put_strings(char *to, const char *const *strings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		to = stpcpy(to, strings[i]) + 1;
	return to;
}

int yd_copy_request_send(struct yd_copy_transport *transport, const struct yd_copy_options *options)
{
	size_t length = AT_STRINGS + strings_size(&options->target, 1) +
			strings_size(options->sources, options->source_count) +
			strings_size(options->excludes, options->exclude_count);
	uint8_t *bytes;
	int rc = 0;
	char *to;

	if (length > YD_COPY_REQUEST_MAX)
		return yd_fail(-E2BIG, "the paths and patterns exceed %zu bytes; give fewer",
			       YD_COPY_REQUEST_MAX);
	bytes = malloc(length);
	if (!bytes)
		return yd_fail(-ENOMEM, "out of memory for a copy's request");
	to = put_strings((char *)bytes + AT_STRINGS, &options->target, 1);
	to = put_strings(to, options->sources, options->source_count);
	put_strings(to, options->excludes, options->exclude_count);
	yd_put_le32(bytes + AT_LENGTH, (uint32_t)length);
	yd_put_le32(bytes + AT_PULL, options->pull);
	yd_put_le32(bytes + AT_FLAGS, options->flags);
	yd_put_le32(bytes + AT_SOURCES, (uint32_t)options->source_count);
	yd_put_le32(bytes + AT_EXCLUDES, (uint32_t)options->exclude_count);
	yd_put_le64(bytes + AT_BWLIMIT, options->bwlimit);
	for (size_t done = 0; !rc && done < length; done += YD_COPY_ANSWER_MAX)
		rc = yd_copy_transport_answer(transport, bytes + done,
					      YD_MIN(length - done, YD_COPY_ANSWER_MAX));
	free(bytes);
	return rc;
}

static int malformed(void)
{
	return yd_fail(-EPROTO, "the request for a copy is malformed");
}

/* Receives the next piece of the request. Every piece but the last has the greatest length. */
static int receive_piece(struct yd_copy_transport *transport, struct yd_copy_request *request,
			 size_t *done)
{
	uint8_t *bytes = realloc(request->bytes, *done + YD_COPY_ANSWER_MAX);
	size_t length, total;
	int rc;

	if (!bytes)
		return yd_fail(-ENOMEM, "out of memory for a copy's request");
	request->bytes = bytes;
	rc = yd_copy_transport_receive_answer(transport, REQUEST_WAIT_MS, bytes + *done, &length);
	if (rc)
		return rc == -EAGAIN ? yd_fail(-ETIMEDOUT, "the client asked for no copy") : rc;
	if (*done + length <= AT_STRINGS)
		return malformed();
	total = yd_get_le32(bytes + AT_LENGTH);
	if (total > YD_COPY_REQUEST_MAX || length != YD_MIN(total - *done, YD_COPY_ANSWER_MAX))
		return malformed();
	*done += length;
	return 0;
}

/* Points the options at the request's strings. Only an exclude pattern may be empty. */
static int parse_strings(struct yd_copy_request *request, size_t length)
{
	struct yd_copy_options *options = &request->options;
	const char *from = (const char *)request->bytes + AT_STRINGS;
	const char *end = (const char *)request->bytes + length;
	uint64_t count = UINT64_C(1) + options->source_count + options->exclude_count;

	if (!options->source_count || count > length || end[-1])
		return malformed();
	request->strings = calloc(count, sizeof(*request->strings));
	if (!request->strings)
		return yd_fail(-ENOMEM, "out of memory for a copy's request");
	for (size_t i = 0; i < count; i++) {
		if (from == end || (!*from && i <= options->source_count))
			return malformed();
		request->strings[i] = from;
		from += strlen(from) + 1;
	}
	options->target = request->strings[0];
	options->sources = request->strings + 1;
	options->excludes = options->sources + options->source_count;
	return from == end ? 0 : malformed();
}

int yd_copy_request_receive(struct yd_copy_transport *transport, struct yd_copy_request *request)
{
	struct yd_copy_options *options = &request->options;
	size_t done = 0;
	int rc;

	do
		rc = receive_piece(transport, request, &done);
	while (!rc && done < yd_get_le32(request->bytes + AT_LENGTH));
	if (rc)
		return rc;
	if (yd_get_le32(request->bytes + AT_PULL) > 1)
		return malformed();
	options->pull = yd_get_le32(request->bytes + AT_PULL);
	options->flags = yd_get_le32(request->bytes + AT_FLAGS);
	options->source_count = yd_get_le32(request->bytes + AT_SOURCES);
	options->exclude_count = yd_get_le32(request->bytes + AT_EXCLUDES);
	options->bwlimit = yd_get_le64(request->bytes + AT_BWLIMIT);
	if (options->flags & ~(unsigned)YD_COPY_ALL_FLAGS)
		return yd_fail(
			-EOPNOTSUPP,
			"the copy flags %#x are not known here; use one release at both ends",
			options->flags);
	return parse_strings(request, done);
}

void yd_copy_request_free(struct yd_copy_request *request)
{
	free((void *)request->strings);
	free(request->bytes);
}

/* ---- Running a copy ---- */

/* The process's own rights and working directory. */
static const struct yd_copy_env local_env = { .root = AT_FDCWD };

static int await_acceptance(struct yd_copy_transport *transport)
{
	uint8_t *answer = malloc(YD_COPY_ANSWER_MAX); /* too much for a small stack */
	size_t length;
	int rc;

	if (!answer)
		return yd_fail_memory();
	rc = yd_copy_transport_receive_answer(transport, -1, answer, &length);
	free(answer);
	if (!rc && length)
		return yd_fail(-EPROTO, "the peer at %s answered the request with nonsense",
			       yd_copy_transport_peer(transport));
	return rc;
}

int yd_copy_run(struct yd_copy_transport *transport, const struct yd_copy_options *options,
		struct yd_copy_observer *observer)
{
	int rc;

	if (options->pull)
		yd_copy_transport_expect_batches(transport);
	rc = yd_copy_request_send(transport, options);
	if (!rc)
		rc = await_acceptance(transport);
	/* The flags from YD_COPY_UPDATE on came with 0.2. */
	if (rc == -EOPNOTSUPP && options->flags >= YD_COPY_UPDATE)
		yd_error_set("%s; these options need yonder 0.2 or later there", yd_error_text());
	if (!rc)
		rc = options->pull
			     ? yd_sink_run(transport, options, &local_env, observer)
			     : yd_source_run(transport, options, AT_FDCWD, false, observer, NULL);
	return rc ? yd_copy_transport_fail(transport, rc) : 0;
}

/*
 * A pull reads only below its sources. A push may name a directory above the key's prefix as its
 * target, so the sink also checks where each path lands.
 */
static int check_operands(const struct yd_copy_options *options, const struct yd_credential *key)
{
	int rc = 0;

	if (!options->pull && yd_rights_reach(key, options->target) == YD_REACH_OUTSIDE)
		return yd_rights_check_path(key, options->target);
	for (size_t i = 0; !rc && options->pull && i < options->source_count; i++)
		rc = yd_rights_check_path(key, options->sources[i]);
	return rc;
}

static int accept_and_run(struct yd_copy_transport *transport,
			  const struct yd_copy_options *options, const struct yd_copy_env *env)
{
	bool writes = !options->pull && !(options->flags & (YD_COPY_CHECK | YD_COPY_DRY_RUN));
	int rc;

	if (writes && env->read_only)
		return yd_fail(-EROFS, "the server is read-only");
	rc = writes ? yd_rights_check_change(env->key) : 0;
	if (!rc)
		rc = check_operands(options, env->key);
	for (size_t i = 0; !rc && options->pull && env->check_name && i < options->source_count;
	     i++)
		rc = env->check_name(env->context, options->sources[i], true);
	if (rc)
		return rc;
	if (!options->pull)
		yd_copy_transport_expect_batches(transport);
	rc = yd_copy_transport_answer(transport, NULL, 0);
	if (rc)
		return rc;
	if (options->pull)
		return yd_source_run(transport, options, env->root, env->confined, NULL,
				     env->bytes_read);
	return yd_sink_run(transport, options, env, NULL);
}

int yd_copy_serve(struct yd_copy_transport *transport, const struct yd_copy_env *env)
{
	struct yd_copy_request request = { 0 };
	int rc = yd_copy_request_receive(transport, &request);

	if (!rc)
		rc = accept_and_run(transport, &request.options, env);
	yd_copy_request_free(&request);
	return rc ? yd_copy_transport_fail(transport, rc) : 0;
}

int yd_copy_connect(const char *address, const struct yd_conn_options *options,
		    struct yd_copy_transport **out)
{
	struct yd_copy_transport *transport = NULL;
	int rc = yd_copy_transport_create(&transport);

	if (!rc)
		rc = yd_copy_transport_connect(transport, address, options);
	if (rc)
		yd_copy_transport_close(transport);
	else
		*out = transport;
	return rc;
}

int yd_copy_listen(const char *address, const struct yd_conn_options *options,
		   struct yd_listener **listener)
{
	int rc = yd_channel_listen(address, options, listener);

	if (!rc)
		yd_listener_accept_copies(*listener, NULL);
	return rc;
}

static int accept_client(struct yd_copy_transport *transport, struct yd_listener *listener,
			 int wait_ms, int cancel_fd)
{
	struct pollfd cancel = { cancel_fd, POLLIN, 0 };
	uint64_t deadline = yd_deadline(wait_ms);
	int rc;

	while ((rc = yd_copy_transport_accept(transport, listener, CANCEL_CHECK_MS)) == -EAGAIN) {
		if (poll(&cancel, 1, 0) > 0)
			return yd_fail(-ECANCELED, "the wait for a client was cancelled");
		if (!yd_ms_until(deadline))
			return yd_fail(-ETIMEDOUT, "no client came for the copy");
	}
	return rc;
}

int yd_copy_serve_stream(const struct yd_copy_stream_options *options)
{
	struct yd_copy_transport *transport = NULL;
	int rc = yd_copy_connect_stream(options, &transport);

	if (!rc)
		rc = yd_copy_serve(transport, &local_env);
	yd_copy_transport_close(transport);
	return rc;
}

int yd_copy_serve_once(struct yd_listener *listener, int wait_ms, int cancel_fd)
{
	struct yd_copy_transport *transport = NULL;
	int rc = yd_copy_transport_create(&transport);

	if (!rc)
		rc = accept_client(transport, listener, wait_ms, cancel_fd);
	yd_listener_close(listener);
	if (!rc)
		rc = yd_copy_serve(transport, &local_env);
	yd_copy_transport_close(transport);
	return rc;
}
