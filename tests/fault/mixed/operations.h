/* What the manual promises of each operation of a client. */
#ifndef YD_MIXED_OPERATIONS_H
#define YD_MIXED_OPERATIONS_H

#include "fault/mixed/client.h"

struct operation_model {
	const char *verb;
	enum { ON_CLIENT, ON_NAME, ON_HANDLE, ON_PATH } operand;
	/* Adds the changes that the operation may make. */
	void (*begin)(struct client *client);
	/* Checks its result. Without this, it must succeed. */
	void (*end)(struct client *client, const struct reply *reply);
};

extern const struct operation_model operations[];

/* The begin and end steps of the commits that go with any operation. */
void commits_begin(struct client *client);
void commits_end(struct client *client, const struct reply *reply);

/* Fails unless @rc is @wanted, or is an error of an impaired server. Returns whether it is. */
bool expect(const struct client *client, int rc, int wanted);

#endif
