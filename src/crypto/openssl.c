#include "crypto/openssl.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/fd.h"

#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static pthread_rwlock_t lock = UNLOCKED;
static bool usable;
static __thread int cancel_state;

static void lock_out(void)
{
	pthread_rwlock_wrlock(&lock);
}

static void let_in(void)
{
	pthread_rwlock_unlock(&lock);
}

static void reset_in_child(void)
{
	lock = (pthread_rwlock_t)UNLOCKED;
}

static void watch_forks(void)
{
	pthread_atfork(lock_out, let_in, reset_in_child);
}

/*
 * Registered first, so that it runs last: threads enter while they hold the other forks' locks.
 * The engine's constructor has priority 101, which is the lowest that the attribute allows.
 */
static void (*const constructor)(void)
	__attribute__((used, section(".init_array.00100"))) = watch_forks;

#if OPENSSL_VERSION_MAJOR < 4
static void stop(void)
{
	lock_out();
	usable = false;
	let_in();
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
	let_in();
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
