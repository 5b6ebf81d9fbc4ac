/* Numbers that a peer cannot guess, from the kernel's generator. */
#ifndef YD_SOFT_ENGINE_RANDOM_H
#define YD_SOFT_ENGINE_RANDOM_H

#include <stdint.h>

/* Under the control lock. -ENODATA if the kernel gives this process none. */
int soft_random(uint32_t *number);

#endif
