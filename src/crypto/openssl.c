#include "crypto/openssl.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/fd.h"

#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static pthread_rwlock_t lock = UNLOCKED;
static atomic_bool usable;
static __thread int cancel_state;

static void lock_for_fork(void)
{
	pthread_rwlock_wrlock(&lock);
}

static void unlock(void)
{
	pthread_rwlock_unlock(&lock);
}

/*
 * Unlocking is not enough: glibc knows the writer by a thread ID that the fork has changed, and
 * counts waiters that the child lacks. But ThreadSanitizer sees only the unlock, not the reset.
 */
static void reset_in_child(void)
{
	unlock();
	lock = (pthread_rwlock_t)UNLOCKED;
}

/* Registered first, so that it runs last: threads enter while they hold the engine's locks. */
static __attribute__((constructor(101))) void watch_forks(void)
{
	pthread_atfork(lock_for_fork, unlock, reset_in_child);
}

#if OPENSSL_VERSION_MAJOR < 4
/* The wait is bounded: a signal handler may call exit() on a thread that has entered. */
static void stop(void)
{
	const struct timespec limit = yd_timespec(yd_clock_ns(CLOCK_REALTIME) + YD_SECOND);

	usable = false;
	if (!pthread_rwlock_timedwrlock(&lock, &limit))
		unlock();
}
#endif

/* OpenSSL 3 frees its state at exit, unless the program's first use of it asks otherwise. */
static void start(void)
{
	usable = YD_AVOID_STDIO(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL));
#if OPENSSL_VERSION_MAJOR < 4
	usable = usable && OPENSSL_atexit(stop);
#endif
}

/* OpenSSL reads files and random bytes, where a cancelled thread would leave locks held. */
int yd_openssl_enter(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_rwlock_rdlock(&lock);
	pthread_once(&once, start);
	errno = 0;
	if (usable)
		return 0;
	yd_openssl_leave();
	return -ELIBACC;
}

void yd_openssl_leave(void)
{
	unlock();
	pthread_setcancelstate(cancel_state, NULL);
}

/* OpenSSL reports many failed allocations only as internal errors, but malloc() sets errno. */
int yd_openssl_status(int otherwise)
{
	unsigned long error;

	if (errno == ENOMEM)
		otherwise = -ENOMEM;
	while ((error = ERR_get_error()))
		if (ERR_GET_REASON(error) == ERR_GET_REASON(ERR_R_MALLOC_FAILURE))
			otherwise = -ENOMEM;
	return otherwise;
}
