/*
 * What the server does to a region's bytes for a client whose device cannot: staged reads and
 * writes, and operations on words. Only the leader runs these, which makes a file's words atomic.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "store/server/session.h"

static int disk_failed(int rc, const char *action)
{
	if (rc == -ENODATA)
		return yd_fail(-EREMOTEIO, "the region's file was truncated on the server");
	return yd_fail(rc, "the server cannot %s the region's file: %s", action, strerror(-rc));
}

static int read_file(const struct yd_handle *handle, uint64_t offset, size_t length, void *buffer)
{
	int rc = yd_file_read(yd_served_fd(handle->served), offset, length, buffer);

	return rc ? disk_failed(rc, "read") : 0;
}

/* A write past the end of a truncated file would extend it, and hide what was lost. */
static int write_file(const struct yd_handle *handle, uint64_t offset, const void *buffer,
		      size_t length)
{
	int fd = yd_served_fd(handle->served);
	uint64_t file_length = 0;
	int rc = yd_file_length(fd, &file_length);

	if (rc)
		return disk_failed(rc, "measure");
	rc = yd_served_failure(handle->served);
	if (!rc)
		rc = yd_check_not_truncated(file_length, handle->length);
	if (rc)
		return rc;
	rc = yd_file_write(fd, offset, buffer, length);
	return rc ? disk_failed(rc, "write") : 0;
}

static int check_staged(struct yd_session *session, const struct yd_request *request,
			unsigned access, uint64_t length, struct yd_handle **handle)
{
	int rc = yd_handle_check(session, request, access, length, handle);

	if (rc)
		return rc;
	if (!(*handle)->served->is_file)
		return yd_fail(-EINVAL, "shared memory is read and written directly");
	if (length > YD_PAYLOAD_MAX)
		return yd_fail(-EINVAL, "a request moves at most %u bytes", YD_PAYLOAD_MAX);
	return 0;
}

int yd_serve_read(struct yd_session *session, const struct yd_request *request)
{
	struct yd_server *server = session->server;
	size_t length = (size_t)request->length;
	struct yd_handle *handle;
	int rc = check_staged(session, request, YD_READ, request->length, &handle);

	if (rc)
		return rc;
	if (!server->staging)
		server->staging = malloc(YD_PAYLOAD_MAX);
	if (!server->staging)
		return yd_fail(-ENOMEM, "the server is out of memory");
	rc = read_file(handle, request->offset, length, server->staging);
	if (!rc)
		yd_session_answer(session, request, 0, server->staging, length);
	return rc;
}

int yd_serve_write(struct yd_session *session, const struct yd_request *request)
{
	struct yd_handle *handle;
	int rc = check_staged(session, request, YD_WRITE, request->payload_length, &handle);

	if (!rc)
		rc = write_file(handle, request->offset, request->payload, request->payload_length);
	if (!rc)
		yd_session_answer(session, request, 0, NULL, 0);
	return rc;
}

static int change_file_word(const struct yd_handle *handle, const struct yd_request *request,
			    uint64_t *old)
{
	uint64_t word = request->operand;
	int rc = 0;

	if (request->type != YD_REQUEST_WRITE64)
		rc = read_file(handle, request->offset, sizeof(*old), old);
	if (rc || (request->type == YD_REQUEST_COMPARE_SWAP && *old != request->expected))
		return rc;
	if (request->type == YD_REQUEST_FETCH_ADD)
		word += *old;
	return write_file(handle, request->offset, &word, sizeof(word));
}

static int change_memory_word(const struct yd_handle *handle, const struct yd_request *request,
			      uint64_t *old)
{
	void *address = (char *)handle->served->address + request->offset;
	_Atomic uint64_t *word = address;

	if ((uintptr_t)address % sizeof(*word))
		return yd_fail(-EINVAL, "the server's memory is not aligned to 8 bytes");
	if (request->type == YD_REQUEST_WRITE64) {
		atomic_store(word, request->operand);
	} else if (request->type == YD_REQUEST_FETCH_ADD) {
		*old = atomic_fetch_add(word, request->operand);
	} else {
		*old = request->expected;
		atomic_compare_exchange_strong(word, old, request->operand);
	}
	return 0;
}

int yd_serve_word(struct yd_session *session, const struct yd_request *request)
{
	unsigned access = request->type == YD_REQUEST_WRITE64 ? YD_WRITE : YD_ATOMIC;
	struct yd_handle *handle;
	uint64_t old = 0;
	int rc = yd_handle_check(session, request, access, sizeof(old), &handle);

	if (rc)
		return rc;
	if (request->offset % sizeof(old))
		return yd_fail(-EINVAL, "a word's offset must be a multiple of 8");
	rc = handle->served->is_file ? change_file_word(handle, request, &old)
				     : change_memory_word(handle, request, &old);
	if (!rc)
		yd_session_answer(session, request, old, NULL, 0);
	return rc;
}
