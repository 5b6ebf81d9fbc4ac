/* What `yonder stat` says about a region that holds a heap. */
#ifndef YD_CLI_STORE_STAT_HEAP_H
#define YD_CLI_STORE_STAT_HEAP_H

#include "base/error.h"
#include "heap/access.h"

struct cli_heap {
	struct yd_heap_summary summary;
	bool verified;
	struct yd_saved_error damage; /* the command's failure, once the description is printed */
};

/* Fails if verify is set, and it cannot tell whether the region holds a sound heap. */
int cli_heap_examine(struct yd_remote *remote, bool verify, struct cli_heap *heap);

/* These print nothing for another region. The JSON is a member, with a comma before it. */
void cli_heap_print_json(const struct cli_heap *heap);
void cli_heap_print_text(const struct cli_heap *heap);

#endif
