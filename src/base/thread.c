#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "base/error.h"

int yd_thread_start(const char *name, void *(*run)(void *argument), void *argument,
		    pthread_t *thread)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (error)
		return yd_fail(-ENOMEM,
			       "cannot start the thread %s: %s; see ulimit -u and ulimit -v", name,
			       strerror(error));
	pthread_setname_np(*thread, name);
	return 0;
}
