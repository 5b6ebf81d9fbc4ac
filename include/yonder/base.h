/* The library's version, its error messages and its log. */
#ifndef YONDER_BASE_H
#define YONDER_BASE_H

#ifdef __cplusplus
extern "C" {
#endif

#define YD_API __attribute__((visibility("default")))

#define YD_VERSION_MAJOR 0
#define YD_VERSION_MINOR 2
#define YD_VERSION_PATCH 0
/* For comparisons, as in: #if YD_VERSION >= YD_VERSION_OF(0, 2, 0) */
#define YD_VERSION_OF(major, minor, patch) (1000000 * (major) + 1000 * (minor) + (patch))
#define YD_VERSION YD_VERSION_OF(YD_VERSION_MAJOR, YD_VERSION_MINOR, YD_VERSION_PATCH)

/**
 * yd_version() - the version of the library that is running
 *
 * YD_VERSION is that of the headers, and YD_VERSION_OF makes a number to compare either with.
 * Return: the library's YD_VERSION.
 */
YD_API int yd_version(void);

/**
 * yd_last_error() - the error message of this thread's last failed call
 *
 * Return: the cause, and often a hint; valid until the thread's next call.
 */
YD_API const char *yd_last_error(void);

enum yd_log_level { YD_LOG_WARN = 1, YD_LOG_INFO, YD_LOG_DEBUG };

/**
 * yd_log_set_callback() - pass the process's log to a function, instead of standard error
 *
 * @callback gets each line up to @level, as printable UTF-8 with no newline. A @level of 0 means
 * that of YONDER_LOG, or YD_LOG_WARN if that is not set. A NULL @callback restores the default.
 * The callback runs on any thread, one call at a time, while the library holds its locks. So it
 * must not call the library, fork, or wait for a thread that may be doing either.
 * Return: 0 once the previous callback is no longer running.
 */
YD_API int yd_log_set_callback(enum yd_log_level level,
			       void (*callback)(void *user, enum yd_log_level level,
						const char *line),
			       void *user);

#ifdef __cplusplus
}
#endif

#endif
