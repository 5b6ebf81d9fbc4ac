/* A thread that carries connections to a server, one at a time, and may damage one TLS record. */
#ifndef YD_TESTS_RELAY_H
#define YD_TESTS_RELAY_H

#include <pthread.h>

#include "bad_peer.h"

enum direction { TO_SERVER, TO_CLIENT, DIRECTIONS };
enum damage { INTACT, FLIP_BIT, DROP_BYTE, DROP_RECORD, REPEAT_RECORD, SWAP_RECORDS, DAMAGES };

struct relay_plan {
	enum damage damage;
	enum direction direction;
	unsigned record; /* counted from 0 */
	bool in_bulk;	 /* only long records count */
	uint64_t seed;	 /* chooses the byte and the bit */
	/* For the challenge. */
	uint8_t cleared_flags;
	uint16_t adapter_port;
};

struct recording {
	uint8_t bytes[MIB];
	size_t length;
};

struct relay {
	char address[YD_ADDRESS_MAX];
	/* Read these after relay_stop(). They are of the last connection. */
	struct recording seen[DIRECTIONS];
	bool damaged;
	size_t intact; /* bytes of the plan's direction that came before the damage */

	struct relay_plan plan;
	const char *server;
	int listener;
	pthread_t thread;
};

void relay_start(struct relay *relay, const char *server, struct relay_plan plan);
/* Waits until both ends have closed the connection in progress. */
void relay_stop(struct relay *relay);

#endif
