/* The variables in which `yonder run` hands its options to the library. Both link this. */
#ifndef YD_PRELOAD_ENVIRONMENT_H
#define YD_PRELOAD_ENVIRONMENT_H

#include "soft/probe/variables.h"

/* The folder that stands in for the root when a program looks for the device's files. */
#define YD_RUN_SYSFS "YONDER_RUN_SYSFS"

/* Those that change soft_settings. The test bench has its own, in soft_probe_variables. */
extern const struct soft_variable yd_run_variables[];

/* Sets soft_settings from the variables and their defaults. 0, or -EINVAL with a sentence. */
int yd_run_configure(void);

#endif
