/* The software device under the names of libibverbs and librdmacm; docs/run.md describes it. */
#ifndef YD_PRELOAD_PRELOAD_H
#define YD_PRELOAD_PRELOAD_H

#include <stdbool.h>

/* cmake/preload.map gives each such name its version. */
#define PRELOAD_API __attribute__((visibility("default")))

/* Every way to a first object starts here. False, with errno, if the environment is at fault. */
bool preload_start(void);
bool preload_has_started(void);

#endif
