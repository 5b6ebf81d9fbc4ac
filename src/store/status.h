/* What a server tells of itself, as docs/protocol-store.md specifies it. */
#ifndef YD_STORE_STATUS_H
#define YD_STORE_STATUS_H

#include <yonder/lock.h>

#include "store/protocol.h"

/* In their order on the wire. Only append. */
enum yd_figure {
	YD_FIGURE_EPOCH,
	YD_FIGURE_UPTIME, /* in seconds */
	YD_FIGURE_READ_ONLY,
	YD_FIGURE_MAX_CLIENTS,
	YD_FIGURE_MAX_OPEN,
	YD_FIGURE_MAX_COMMIT,
	YD_FIGURE_QUOTA,
	YD_FIGURE_CONNECTIONS,
	YD_FIGURE_LOST,
	YD_FIGURE_REQUESTS,
	YD_FIGURE_REFUSALS,
	YD_FIGURE_FLUSHES,
	YD_FIGURE_SYNCS,
	YD_FIGURE_COMMITS,
	YD_FIGURE_LOCKS,
	YD_FIGURES
};

/* The roster has an entry for each client, followed by one for each lock it holds or awaits. */
enum yd_roster_kind { YD_ROSTER_CLIENT = 1, YD_ROSTER_HOLDER, YD_ROSTER_WAITER };

#define YD_ROSTER_HEADER_SIZE 20

struct yd_roster_entry {
	uint64_t client;
	uint32_t place; /* among the client's entries; grows, from 0 */
	uint32_t open;	/* of a client: its regions */
	uint8_t kind;
	uint8_t detail;		/* a client's enum yd_link, or a lock's enum yd_lock_mode */
	char text[YD_NAME_MAX]; /* a client's address, or a lock's region */
};

/* client/inquiry.c */
int yd_client_figures(struct yd_client *client, uint64_t figures[YD_FIGURES]);
/* The roster comes in pages, between which it may change. Stops if visit() returns other than 0. */
typedef int yd_roster_visit(void *context, const struct yd_roster_entry *entry);
int yd_client_roster(struct yd_client *client, yd_roster_visit *visit, void *context);

#endif
