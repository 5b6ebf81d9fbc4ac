/* What applies to the whole process. Change it only before the device is first used. */
#ifndef YD_SOFT_SETTINGS_H
#define YD_SOFT_SETTINGS_H

#include "soft/soft.h"

#define SOFT_NETWORK_MAX 24

struct soft_settings {
	/* Those of a new id. */
	unsigned links;
	/* Whether to ask iWARP peers for CRCs. */
	bool crc;
	/* Processes meet on shm only if theirs is the same. */
	char network[SOFT_NETWORK_MAX + 1];
};

extern struct soft_settings soft_settings;

#endif
