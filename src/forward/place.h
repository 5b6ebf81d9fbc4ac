/* Where the ranks are, and which I/O rank serves each. */
#ifndef YD_FORWARD_PLACE_H
#define YD_FORWARD_PLACE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define YD_PLACE_ADDRESSES_MAX 8

struct yd_place {
	char host[40];	  /* the kernel's boot id, or else the host's name */
	uint64_t network; /* the network namespace */
	uint32_t address_count;
	struct in_addr addresses[YD_PLACE_ADDRESSES_MAX];
};

/* Describes this process, with the addresses of @interface, or of all but loopback for NULL. */
int yd_place_find(const char *interface, struct yd_place *place);

bool yd_place_shares_loopback(const struct yd_place *a, const struct yd_place *b);

/* The rank of the @index-th I/O rank. */
static inline int yd_io_rank(int index, int io_ranks, int ranks)
{
	return (int)((int64_t)(index + 1) * ranks / io_ranks) - 1;
}

/* Sets @servers[rank] to the rank's I/O rank, which for an I/O rank is itself. */
int yd_place_assign(const struct yd_place *places, int ranks, int io_ranks, int *servers);

#endif
