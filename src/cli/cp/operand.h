/* What the operands of yonder cp name: paths here, on a server, or on a host that ssh reaches. */
#ifndef YD_CLI_CP_OPERAND_H
#define YD_CLI_CP_OPERAND_H

#include <netdb.h>

#include "copy/copy.h"

enum cp_way { CP_LOCAL, CP_SERVER, CP_SSH };

struct cp_place {
	enum cp_way way;
	char host[NI_MAXHOST]; /* a server's HOST[:PORT], or ssh's [USER@]HOST without brackets */
};

/*
 * Finds the far place, and the direction and the paths of the copy. Each operand is replaced by its
 * path. There are at least two, and then NULL. 0, or -EINVAL with a sentence.
 */
int cp_operands_parse(const char **operands, struct cp_place *far, struct yd_copy_options *copy);

#endif
