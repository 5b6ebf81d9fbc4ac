/* A running server. Apart from what is fixed at its start, only the crew's leader touches it. */
#ifndef YD_STORE_SERVER_H
#define YD_STORE_SERVER_H

#include "store/crew.h"
#include "store/directory.h"
#include "store/office.h"

struct yd_server {
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_crew *crew;
	struct yd_office *office;
	struct yd_directory *directory; /* NULL: only shared memory */
	bool read_only;
	unsigned max_clients;
	uint64_t epoch;
	char address[YD_ADDRESS_MAX];

	struct yd_listener *listener;
	bool stopping;
	struct yd_list sessions;
	unsigned clients; /* sessions that were admitted */
	void *peers;	  /* those sessions by number: a tsearch() tree */
	uint64_t peers_made;
	struct yd_list shares; /* in order of name */
	struct yd_list files;  /* that are open, or whose sync has failed */
	uint64_t shares_made;
	void *staging; /* for staged reads; made at the first */

	/* The session that made the last request, and how many it has made in a row. */
	const void *last_session;
	uint64_t streak;
};

#endif
