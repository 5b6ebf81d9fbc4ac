/* A rename, a resize or the removal of a tree, while other clients only write and commit. */
#ifndef YD_MIXED_ALTER_H
#define YD_MIXED_ALTER_H

#include "fault/mixed/client.h"

struct alteration {
	struct client *client;
	struct request request;
	struct verdict verdict;
	struct change *change;
	unsigned name, new_name;
	struct file *before[NAMES];
};

/* While all clients are idle. The caller sends the request after those of the other clients. */
void alteration_choose(struct alteration *alteration, struct client *client, unsigned name);
/* Once all are idle again. Updates the model, and restarts a server that is impaired. */
void alteration_check(struct alteration *alteration);

#endif
