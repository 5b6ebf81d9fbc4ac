/* The variables in which `yonder run` hands its options to the library. Both are built with this.
 */
#ifndef YD_PRELOAD_ENVIRONMENT_H
#define YD_PRELOAD_ENVIRONMENT_H

/* The folder that stands in for the root when a program looks for the device's files. */
#define YD_RUN_SYSFS "YONDER_RUN_SYSFS"

struct yd_run_variable {
	const char *name;
	/* Changes soft_settings. 0, or -EINVAL with a sentence. */
	int (*apply)(const char *text);
};

enum yd_run_setting {
	YD_RUN_LINK,
	YD_RUN_ADDRESS,
	YD_RUN_PORTS,
	YD_RUN_NETWORK,
	YD_RUN_PORT_OFFSET,
	YD_RUN_CRC,
	YD_RUN_SETTINGS,
};

extern const struct yd_run_variable yd_run_variables[YD_RUN_SETTINGS];

/* Sets soft_settings from the variables and their defaults. 0, or -EINVAL with a sentence. */
int yd_run_configure(void);

#endif
