/* What the program's own mappings allow. Neither call touches a page. */
#ifndef YD_SOFT_MEMORY_PROTECTION_H
#define YD_SOFT_MEMORY_PROTECTION_H

#include "base/util.h"

bool soft_memory_is_mapped(uint64_t address, uint64_t length);
/*
 * Whether a mapping in the range forbids reading or, if asked, writing. Without /proc or a spare
 * descriptor there is no telling, and the answer is no.
 */
bool soft_memory_forbids(uint64_t address, uint64_t length, bool write);

#endif
