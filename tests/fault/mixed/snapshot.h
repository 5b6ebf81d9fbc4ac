/* A snapshot of the served directory or its subdirectory, compared with the model. */
#ifndef YD_MIXED_SNAPSHOT_H
#define YD_MIXED_SNAPSHOT_H

#include "fault/mixed/client.h"

struct snapshot {
	bool of_all;
	struct verdict verdict;
};

void snapshot_begin(struct snapshot *snapshot, struct client *client);
/* Once all clients are idle, and before check_all() forgets what the snapshot may hold. */
void snapshot_check(const struct snapshot *snapshot);
/* With a server that is not impaired. */
void snapshot_remove(struct client *client);

#endif
