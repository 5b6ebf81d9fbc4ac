/* Between the files of tests/support. */
#ifndef YD_SUPPORT_INTERNAL_H
#define YD_SUPPORT_INTERNAL_H

#include <errno.h>
#include <string.h>

#include "support/support.h"

/* For calls that return a negative value and set errno. */
#define assert_sys(call)                                            \
	do {                                                        \
		if ((call) < 0)                                     \
			fail_msg("%s: %s", #call, strerror(errno)); \
	} while (0)

/* Does not return if this process was started as a peer. */
void peers_init(void);
void peers_kill_all(void);

void temp_init(void);
void temp_release(void);
void temp_exit(void);

#endif
