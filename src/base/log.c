#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/signals.h"

/* Room for an error message, and as much context again. */
#define LINE_MAX_BYTES 1024

#define THRESHOLD_UNREAD (-1)

static atomic_int threshold = THRESHOLD_UNREAD;
static struct {
	pthread_mutex_t lock;
	void (*callback)(void *user, enum yd_log_level level, const char *line);
	void *user;
} sink = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* The length of the printable character at text, or 0 if there is none. */
static size_t printable_length(const unsigned char *text)
{
	static const uint32_t least[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t code = text[0] & (0xffU >> (length + 1));

	if (text[0] < 0x80)
		return text[0] >= 0x20 && text[0] != 0x7f;
	if (text[0] < 0xc2 || text[0] > 0xf4)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3fU);
	}
	if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

void yd_text_clean(char *text)
{
	while (*text) {
		size_t length = printable_length((const unsigned char *)text);

		if (length)
			text += length;
		else
			*text++ = '?';
	}
}

static int threshold_from_environment(int unset)
{
	const char *setting = getenv("YONDER_LOG");

	if (!setting || !*setting)
		return unset;
	if (!strcmp(setting, "0"))
		return 0;
	if (!strcmp(setting, "warn"))
		return YD_LOG_WARN;
	return strcmp(setting, "debug") ? YD_LOG_INFO : YD_LOG_DEBUG;
}

static int current_threshold(void)
{
	int unread = THRESHOLD_UNREAD;

	if (atomic_load(&threshold) == unread)
		atomic_compare_exchange_strong(&threshold, &unread, threshold_from_environment(0));
	return atomic_load(&threshold);
}

/* The thread that held the lock does not exist in the child. */
static void unlock_in_child(void)
{
	pthread_mutex_init(&sink.lock, NULL);
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, unlock_in_child);
}

int yd_log_set_callback(enum yd_log_level level,
			void (*callback)(void *user, enum yd_log_level level, const char *line),
			void *user)
{
	if ((unsigned)level > YD_LOG_DEBUG)
		return yd_fail(-EINVAL, "%d is not an enum yd_log_level", (int)level);
	pthread_mutex_lock(&sink.lock);
	sink.callback = callback;
	sink.user = user;
	if (!callback)
		atomic_store(&threshold, threshold_from_environment(0));
	else
		atomic_store(&threshold,
			     level ? (int)level : threshold_from_environment(YD_LOG_WARN));
	pthread_mutex_unlock(&sink.lock);
	return 0;
}

/* Returns whether the line is for stderr, which may block, and so is written without the lock. */
static bool offer_to_callback(enum yd_log_level level, const char *line)
{
	bool wanted;

	pthread_mutex_lock(&sink.lock);
	wanted = (int)level <= atomic_load(&threshold);
	if (wanted && sink.callback) {
		sink.callback(sink.user, level, line);
		wanted = false;
	}
	pthread_mutex_unlock(&sink.lock);
	return wanted;
}

void yd_log(enum yd_log_level level, const char *format, ...)
{
	char text[LINE_MAX_BYTES];
	int saved = errno, cancel;
	va_list arguments;

	if ((int)level > current_threshold())
		return;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	yd_text_clean(text);
	/* Cancellation during the write would leave the caller's locks held. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	if (offer_to_callback(level, text))
		(void)YD_NO_SIGNAL(fprintf(stderr, "yonder[%d]: %s\n", (int)getpid(), text));
	pthread_setcancelstate(cancel, NULL);
	errno = saved;
}
