/* A thread that opens a channel on shm, sends each piece of an input as a message, and closes. */
#ifndef YD_TESTS_FUZZ_TALKER_H
#define YD_TESTS_FUZZ_TALKER_H

#include <pthread.h>

#include "mock.h"

struct talker {
	struct input input;
	bool guest;
	/* May be NULL. Gets a copy of each message before it goes. */
	void (*mend)(uint8_t *message, size_t length, uint32_t number);
	unsigned awaited; /* messages to receive after sending the first */

	char address[YD_ADDRESS_MAX];
	pthread_t thread;
};

void talker_start(struct talker *talker, struct yd_listener *listener);
/* The other end must have been closed. */
void talker_join(struct talker *talker);

#endif
