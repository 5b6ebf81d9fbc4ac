/* The log: lines for the program's callback, or for stderr if YONDER_LOG asks for them. */
#ifndef YD_BASE_LOG_H
#define YD_BASE_LOG_H

#include <yonder/base.h>

/* Replaces with '?' each byte that is a control character or not part of valid UTF-8. */
void yd_text_clean(char *text);

/* Logs one line, cleaned by yd_text_clean(). %m works, and errno is kept. */
void yd_log(enum yd_log_level level, const char *format, ...)
	__attribute__((format(printf, 2, 3), cold));

#endif
