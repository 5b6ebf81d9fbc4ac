/* Makes the nth call of one kind fail, in all threads of this process. */
#ifndef YD_SWEEP_INJECT_H
#define YD_SWEEP_INJECT_H

#include <stdatomic.h>
#include <stdbool.h>

enum call_kind { ALLOCATION, SYSTEM_CALL, DEVICE_CALL, OPENSSL_ALLOCATION, CALL_KINDS };

struct fault {
	enum call_kind kind;
	unsigned nth;
	bool for_good;	  /* later calls fail too */
	const char *only; /* if not NULL, only calls of this name count */

	atomic_bool fired;
	const char *call; /* the first that failed, */
	void *caller;	  /* and for addr2line, where */
};

/* Before any other use of OpenSSL, in the process that forks the others. */
void inject_hook_openssl(void);

/* The first and the last thing that a process does. */
void inject_prepare(const struct fault *fault);
void inject_finish(void);

void inject_begin(struct fault *fault);
/* Harmless if nothing has begun. */
void inject_end(void);

/* For the wrappers: counts a call, and sets errno to @error if it is to fail. */
bool inject_due(enum call_kind kind, const char *call, void *caller, int error);

#endif
