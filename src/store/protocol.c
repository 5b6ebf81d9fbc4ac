#include "store/protocol.h"

#include <errno.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"

/* Every version begins its messages with its number, a type, two more bytes and an id. */
#define PREFIX_SIZE 8

/* The index is the code on the wire, since errno values differ between machines. Only append. */
static const int errors[] = {
	0,	EREMOTEIO, EINVAL, ENOSYS,    EPROTONOSUPPORT, ENOMEM,	   ENOENT,	 EEXIST,
	EACCES, EPERM,	   EROFS,  ERANGE,    ELOOP,	       ENOTDIR,	   EISDIR,	 ENOSPC,
	EDQUOT, EFBIG,	   EIO,	   EMFILE,    EUSERS,	       EOPNOTSUPP, ENAMETOOLONG, EXDEV,
	EBUSY,	EDEADLK,   ESTALE, ECANCELED,
};

/* Marks a symbolic link in a listing entry's length. No file or shared region is so long. */
#define SYMLINK_BIT (UINT64_C(1) << 63)
#define LIST_ALL 1U

/* An errno that the wire lacks travels as EIO, the one error that promises nothing. */
static uint16_t code_of(int status)
{
	uint16_t other = 0;

	status = status == -ENFILE ? -EMFILE : status;
	for (size_t code = 0; code < ARRAY_LEN(errors); code++) {
		if (errors[code] == -status)
			return (uint16_t)code;
		if (errors[code] == EIO)
			other = (uint16_t)code;
	}
	return other;
}

static int fail_too_short(size_t length)
{
	return yd_fail(-EPROTO, "the peer sent a store message of only %zu bytes", length);
}

static int check_header(const uint8_t *bytes, size_t length, size_t header_size)
{
	if (length < PREFIX_SIZE)
		return fail_too_short(length);
	if (bytes[0] != YD_STORE_VERSION)
		return yd_fail(-EPROTONOSUPPORT,
			       "one end speaks version %u of the store's protocol and the other "
			       "version %u; use one release at both ends",
			       bytes[0], YD_STORE_VERSION);
	if (length < header_size)
		return fail_too_short(length);
	if (length - header_size > YD_PAYLOAD_MAX)
		return yd_fail(-EPROTO, "the peer sent an oversized store message of %zu bytes",
			       length);
	return 0;
}

void yd_request_encode(const struct yd_request *request, uint8_t header[YD_REQUEST_SIZE])
{
	header[0] = YD_STORE_VERSION;
	header[1] = request->type;
	yd_put_le16(header + 2, request->flags);
	yd_put_le32(header + 4, request->id);
	yd_put_le32(header + 8, request->handle);
	yd_put_le32(header + 12, request->access);
	yd_put_le64(header + 16, request->offset);
	yd_put_le64(header + 24, request->length);
	yd_put_le64(header + 32, request->operand);
	yd_put_le64(header + 40, request->expected);
}

int yd_request_decode(const void *message, size_t length, struct yd_request *request)
{
	const uint8_t *bytes = message;
	int rc = check_header(bytes, length, YD_REQUEST_SIZE);

	if (rc == -EPROTO)
		return rc;
	request->type = bytes[1];
	request->id = yd_get_le32(bytes + 4);
	if (rc)
		return rc;
	request->flags = yd_get_le16(bytes + 2);
	request->handle = yd_get_le32(bytes + 8);
	request->access = yd_get_le32(bytes + 12);
	request->offset = yd_get_le64(bytes + 16);
	request->length = yd_get_le64(bytes + 24);
	request->operand = yd_get_le64(bytes + 32);
	request->expected = yd_get_le64(bytes + 40);
	request->payload = bytes + YD_REQUEST_SIZE;
	request->payload_length = length - YD_REQUEST_SIZE;
	request->staged_data = NULL;
	return 0;
}

void yd_reply_encode(const struct yd_reply *reply, uint8_t header[YD_REPLY_SIZE])
{
	header[0] = YD_STORE_VERSION;
	header[1] = reply->type;
	yd_put_le16(header + 2, code_of(reply->status));
	yd_put_le32(header + 4, reply->id);
	yd_put_le64(header + 8, reply->value);
}

int yd_reply_decode(const void *message, size_t length, struct yd_reply *reply)
{
	const uint8_t *bytes = message;
	int rc = check_header(bytes, length, YD_REPLY_SIZE);
	uint16_t code;

	if (rc)
		return rc;
	code = yd_get_le16(bytes + 2);
	*reply = (struct yd_reply){
		.type = bytes[1],
		.status = code < ARRAY_LEN(errors) ? -errors[code] : -EIO,
		.id = yd_get_le32(bytes + 4),
		.value = yd_get_le64(bytes + 8),
		.payload = bytes + YD_REPLY_SIZE,
		.payload_length = length - YD_REPLY_SIZE,
	};
	return 0;
}

void yd_open_reply_encode(const struct yd_open_reply *reply, uint8_t payload[YD_OPEN_REPLY_SIZE])
{
	yd_put_le32(payload, reply->handle);
	yd_put_le32(payload + 4, reply->access);
	yd_put_le32(payload + 8, reply->flags);
	yd_put_le32(payload + 12, reply->rkey);
	yd_put_le64(payload + 16, reply->address);
	yd_put_le64(payload + 24, reply->length);
	yd_put_le64(payload + 32, reply->id);
	yd_put_le64(payload + 40, reply->epoch);
}

int yd_open_reply_decode(const void *payload, size_t length, struct yd_open_reply *reply)
{
	const uint8_t *bytes = payload;

	if (length < YD_OPEN_REPLY_SIZE)
		return fail_too_short(length);
	*reply = (struct yd_open_reply){
		.handle = yd_get_le32(bytes),
		.access = yd_get_le32(bytes + 4) & YD_ACCESS_ALL,
		.flags = yd_get_le32(bytes + 8),
		.rkey = yd_get_le32(bytes + 12),
		.address = yd_get_le64(bytes + 16),
		.length = yd_get_le64(bytes + 24),
		.id = yd_get_le64(bytes + 32),
		.epoch = yd_get_le64(bytes + 40),
	};
	if (!yd_range_fits(UINT64_MAX, reply->address, reply->length))
		return yd_fail(-EPROTO, "the server described a region whose addresses wrap");
	return 0;
}

void yd_staging_reply_encode(const struct yd_staging_reply *reply,
			     uint8_t payload[YD_STAGING_REPLY_SIZE])
{
	yd_put_le64(payload, reply->address);
	yd_put_le32(payload + 8, reply->rkey);
	yd_put_le32(payload + 12, reply->length);
}

int yd_staging_reply_decode(const void *payload, size_t length, struct yd_staging_reply *reply)
{
	const uint8_t *bytes = payload;

	if (length < YD_STAGING_REPLY_SIZE)
		return fail_too_short(length);
	*reply = (struct yd_staging_reply){ yd_get_le64(bytes), yd_get_le32(bytes + 8),
					    yd_get_le32(bytes + 12) };
	if (reply->length && (reply->length < YD_STAGING_MIN || reply->length > YD_STAGING_MAX ||
			      (reply->length & (reply->length - 1)) ||
			      !yd_range_fits(UINT64_MAX, reply->address, reply->length)))
		return yd_fail(-EPROTO, "the server described an impossible staging buffer");
	return 0;
}

bool yd_listing_page_append(struct yd_listing_page *page, uint64_t limit,
			    const struct yd_listing_entry *entry)
{
	size_t size = YD_LISTING_ENTRY_HEADER_SIZE + entry->name_length;
	uint8_t *to = page->bytes + page->length;

	if (page->count == limit || !yd_range_fits(sizeof(page->bytes), page->length, size)) {
		page->more = true;
		return false;
	}
	yd_put_le64(to, entry->length | (entry->symlink ? SYMLINK_BIT : 0));
	yd_put_le16(to + 8, (uint16_t)entry->name_length);
	memcpy(to + YD_LISTING_ENTRY_HEADER_SIZE, entry->name, entry->name_length);
	page->length += size;
	page->count++;
	return true;
}

bool yd_listing_page_next(const struct yd_listing_page *page, size_t *position,
			  struct yd_listing_entry *entry)
{
	const uint8_t *from = page->bytes + *position;

	if (!yd_range_fits(page->length, *position, YD_LISTING_ENTRY_HEADER_SIZE))
		return false;
	entry->length = yd_get_le64(from) & ~SYMLINK_BIT;
	entry->symlink = yd_get_le64(from) & SYMLINK_BIT;
	entry->name_length = yd_get_le16(from + 8);
	entry->name = (const char *)from + YD_LISTING_ENTRY_HEADER_SIZE;
	if (!yd_range_fits(page->length, *position,
			   YD_LISTING_ENTRY_HEADER_SIZE + entry->name_length))
		return false;
	*position += YD_LISTING_ENTRY_HEADER_SIZE + entry->name_length;
	return true;
}

int yd_name_decode(const void *bytes, size_t length, char name[YD_NAME_MAX])
{
	if (length >= YD_NAME_MAX)
		return yd_fail(-EINVAL, "a name is longer than %d bytes", YD_NAME_MAX - 1);
	if (memchr(bytes, 0, length))
		return yd_fail(-EINVAL, "a name holds a zero byte");
	memcpy(name, bytes, length);
	name[length] = '\0';
	return 0;
}

void yd_listing_query_encode(const struct yd_listing_query *query,
			     uint8_t payload[YD_LISTING_QUERY_MAX], struct yd_request *request)
{
	bool below = request->type == YD_REQUEST_LIST_BELOW;
	size_t path = below ? strlen(query->path) : 0, after = strlen(query->after);

	memcpy(mempcpy(payload, query->path, path), query->after, after);
	request->offset = path;
	request->operand = below && query->all ? LIST_ALL : 0;
	request->payload = payload;
	request->payload_length = path + after;
}

int yd_listing_query_decode(const struct yd_request *request, struct yd_listing_query *query)
{
	bool below = request->type == YD_REQUEST_LIST_BELOW, slash;
	size_t path, after;
	int rc;

	if (below && (request->offset > request->payload_length || request->operand > LIST_ALL))
		return yd_fail(-EINVAL, "a list request has a wrong length or an unknown flag");
	path = below ? (size_t)request->offset : 0;
	after = request->payload_length - path;
	slash = below && after && ((const char *)request->payload)[path + after - 1] == '/';
	query->all = below && request->operand;
	rc = yd_name_decode(request->payload, path, query->path);
	if (!rc)
		rc = yd_name_decode((const char *)request->payload + path, after - slash,
				    query->after);
	if (!rc && slash)
		memcpy(query->after + after - 1, "/", sizeof("/"));
	return rc;
}

bool yd_listing_query_covers(const struct yd_listing_query *query, const char *name)
{
	size_t length = strlen(query->path);

	if (strncmp(name, query->path, length) != 0 || strcmp(name, query->after) <= 0)
		return false;
	return !length || query->path[length - 1] == '/' || name[length] == '/' || !name[length];
}

int yd_open_options_check(const struct yd_open_options *options)
{
	if (options->flags & ~YD_OPEN_FLAGS_ALL)
		return yd_fail(-EINVAL, "unknown open flags %#x", options->flags);
	if ((options->flags & YD_EXCL) && !(options->flags & YD_CREATE))
		return yd_fail(-EINVAL, "YD_EXCL needs YD_CREATE");
	if (options->access & ~YD_ACCESS_ALL)
		return yd_fail(-EINVAL, "unknown access rights %#x", options->access);
	return 0;
}

size_t yd_key_info_encode(const char *name, bool read_only, const char *prefix,
			  uint8_t payload[YD_KEY_INFO_MAX])
{
	size_t name_length = strnlen(name, YD_KEY_NAME_MAX);
	size_t prefix_length = prefix ? strnlen(prefix, YD_NAME_MAX - 1) : 0;

	payload[0] = read_only;
	payload[1] = (uint8_t)name_length;
	yd_put_le16(payload + 2, (uint16_t)prefix_length);
	memcpy(payload + YD_KEY_INFO_HEADER_SIZE, name, name_length);
	if (prefix)
		memcpy(payload + YD_KEY_INFO_HEADER_SIZE + name_length, prefix, prefix_length);
	return YD_KEY_INFO_HEADER_SIZE + name_length + prefix_length;
}

int yd_key_info_decode(const uint8_t *payload, size_t length, struct yd_key_info *info)
{
	size_t name_length = length >= YD_KEY_INFO_HEADER_SIZE ? payload[1] : 0;
	size_t prefix_length = name_length ? yd_get_le16(payload + 2) : 0;

	if (!length) {
		*info = (struct yd_key_info){ 0 };
		return 0;
	}
	if (!name_length || name_length > YD_KEY_NAME_MAX || prefix_length >= YD_NAME_MAX ||
	    !yd_range_fits(length, YD_KEY_INFO_HEADER_SIZE, name_length + prefix_length))
		return yd_fail(-EPROTO, "the server sent a malformed description of the key");
	*info = (struct yd_key_info){ .read_only = payload[0] & 1 };
	memcpy(info->name, payload + YD_KEY_INFO_HEADER_SIZE, name_length);
	memcpy(info->prefix, payload + YD_KEY_INFO_HEADER_SIZE + name_length, prefix_length);
	return 0;
}
