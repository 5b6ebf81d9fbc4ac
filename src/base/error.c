#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <yonder/base.h>

#include "base/log.h"

static _Thread_local char error_text[YD_ERROR_MAX];

void yd_error_set(const char *format, ...)
{
	char text[YD_ERROR_MAX];
	int saved = errno;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	yd_text_clean(text);
	memcpy(error_text, text, strlen(text) + 1);
	yd_log(YD_LOG_DEBUG, "failed: %s", error_text);
	errno = saved;
}

const char *yd_error_text(void)
{
	return error_text;
}

int yd_errno(void)
{
	return errno > 0 ? -errno : -EIO;
}

void yd_error_capture(struct yd_saved_error *saved, int status)
{
	saved->status = status;
	memcpy(saved->text, error_text, strlen(error_text) + 1);
}

int yd_error_restore(const struct yd_saved_error *saved)
{
	return yd_fail(saved->status, "%s", saved->text);
}

void yd_error_save(struct yd_saved_error *saved, int status)
{
	if (status && !saved->status)
		yd_error_capture(saved, status);
}

int yd_error_raise(const struct yd_saved_error *saved)
{
	return saved->status ? yd_error_restore(saved) : 0;
}

const char *yd_last_error(void)
{
	return yd_error_text();
}
