/* Threads that the library runs inside other people's programs. */
#ifndef YD_BASE_THREAD_H
#define YD_BASE_THREAD_H

#include <pthread.h>

/*
 * Starts a thread that is deaf to signals, which are the program's. name has at most 15 bytes.
 * Fails with a sentence and -ENOMEM, never -EAGAIN, which would tell a caller to poll and retry.
 */
int yd_thread_start(const char *name, void *(*run)(void *argument), void *argument,
		    pthread_t *thread);

#endif
