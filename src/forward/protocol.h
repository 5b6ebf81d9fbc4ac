/*
 * What ranks exchange; docs/internals/protocol-forward.md describes it. All of it is in the job's
 * one byte order, and the version in each hello covers the messages, the definitions and the ring.
 */
#ifndef YD_FORWARD_PROTOCOL_H
#define YD_FORWARD_PROTOCOL_H

#include <stdlib.h>
#include <string.h>
#include <yonder/channel.h>

#include "forward/error.h"

#define YD_FORWARD_VERSION 1
#define YD_DEFINITIONS_MAX ((size_t)256 << 20)
/* Of all records of a file. PnetCDF lets a larger offset wrap onto other data. */
#define YD_RECORD_BYTES_MAX ((int64_t)1 << 62)

struct yd_forward_hello {
	uint32_t version;
	int32_t rank;
	uint64_t length; /* of the ring's descriptor; 0 from an I/O rank */
	uint8_t descriptor[YD_DESCRIPTOR_MAX];
};

enum yd_forward_msg_kind {
	/* From a compute rank. The commands are collective, and each gets a YD_FORWARD_REPLY. */
	YD_FORWARD_HEAD = 1, /* value: the bytes ever put into the ring */
	YD_FORWARD_CREATE,   /* value: the mode; body: the path, with its NUL */
	YD_FORWARD_ENDDEF,   /* body: definitions */
	YD_FORWARD_SYNC,
	YD_FORWARD_CLOSE,
	YD_FORWARD_FINALIZE,
	/* From an I/O rank. */
	YD_FORWARD_TAIL,  /* value: the bytes ever pulled from the ring */
	YD_FORWARD_REPLY, /* value: the file's records; body: a struct yd_forward_error */
	YD_FORWARD_LOST,  /* body: a struct yd_forward_error; the job is over */
	YD_FORWARD_ROUND, /* value: the round of writing that an I/O rank asks the others to join */
	YD_FORWARD_BYE,	  /* the close that follows is not a failure */
	/* Commands of revision 1. */
	YD_FORWARD_OPEN,	/* body: the path, with its NUL */
	YD_FORWARD_PUT_ATT,	/* body: the definition of an attribute */
	YD_FORWARD_FILL_RECORD, /* value: the record; body: the variable, in 32 bits; no reply */
	/* From an I/O rank, after the reply to an open that succeeded. */
	YD_FORWARD_SCHEMA, /* value: the format; body: definitions */
};

struct yd_forward_msg {
	uint32_t kind;
	uint32_t file;
	uint64_t value;
};

struct yd_forward_reply {
	struct yd_forward_msg msg;
	struct yd_forward_error error;
};

enum yd_definition_kind {
	YD_DEFINE_DIM = 1,
	YD_DEFINE_VAR,
	YD_DEFINE_ATT,
	YD_DEFINE_FILL, /* revision 1: length is 1 to fill var, or all for NC_GLOBAL, and 0 not to
			 */
};

/* An attribute's values follow it, padded. */
struct yd_definition {
	uint32_t kind;
	int32_t type;
	int32_t var;
	int32_t ndims;
	int64_t length;
	int32_t dims[YD_FORWARD_DIMS_MAX];
	char name[264];
};

/* In a ring: this, start[ndims], count[ndims] and the values, padded. It may wrap at any byte. */
struct yd_section {
	uint16_t file;
	uint16_t ndims;
	int32_t var;
	uint64_t bytes;
	MPI_Offset shape[];
};

_Static_assert(sizeof(MPI_Offset) == 8, "offsets travel as 64 bits");

/* A message with its body, which the caller frees, or NULL. */
static inline struct yd_forward_msg *yd_forward_msg_create(struct yd_forward_msg msg,
							   const void *body, size_t length)
{
	struct yd_forward_msg *message = malloc(sizeof(msg) + length);

	if (message)
		*message = msg;
	if (message && length)
		memcpy(message + 1, body, length);
	return message;
}

#define YD_FORWARD_MALFORMED "it sent a malformed message"

/*
 * Receives the waiting message, whose @length a peek gave. Returns NULL, or why its sender counts
 * as lost. The caller frees @out in both cases.
 */
static inline const char *yd_forward_msg_receive(struct yd_channel *channel, size_t length,
						 struct yd_forward_msg **out)
{
	*out = malloc(length + 1);
	if (!*out)
		return "out of memory for its message";
	if (yd_channel_recv(channel, length, 0, *out, &length))
		return yd_last_error();
	return length < sizeof(**out) ? YD_FORWARD_MALFORMED : NULL;
}

static inline size_t yd_padded(size_t bytes)
{
	return (bytes + 7) & ~(size_t)7;
}

static inline size_t yd_section_header_size(size_t ndims)
{
	return sizeof(struct yd_section) + 2 * ndims * sizeof(MPI_Offset);
}

/* 0 if @type is none of netCDF's. */
static inline size_t yd_type_size(nc_type type)
{
	static const uint8_t sizes[] = {
		[NC_BYTE] = 1,	 [NC_CHAR] = 1,	 [NC_UBYTE] = 1,  [NC_SHORT] = 2,
		[NC_USHORT] = 2, [NC_INT] = 4,	 [NC_UINT] = 4,	  [NC_FLOAT] = 4,
		[NC_DOUBLE] = 8, [NC_INT64] = 8, [NC_UINT64] = 8,
	};

	return (size_t)type < sizeof(sizes) ? sizes[type] : 0;
}

#endif
