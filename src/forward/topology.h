/* The topology of a job: the host and addresses of each rank, and which I/O rank serves it. */
#ifndef YD_FORWARD_TOPOLOGY_H
#define YD_FORWARD_TOPOLOGY_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define YD_RANK_ADDRESSES_MAX 8
/* What this library adds to version 1 of the protocol. The first release has revision 0. */
#define YD_FORWARD_REVISION 1

struct yd_rank_location {
	char host[40];	  /* the kernel's boot id, or else the host's name */
	uint64_t network; /* the network namespace */
	uint32_t address_count;
	struct in_addr addresses[YD_RANK_ADDRESSES_MAX];
	uint32_t revision; /* zeroed padding in revision 0 */
};

_Static_assert(sizeof(struct yd_rank_location) == 88, "ranks of every revision exchange this");

/* Describes this process, but for its addresses. */
void yd_topology_locate(struct yd_rank_location *location);

bool yd_topology_shares_loopback(const struct yd_rank_location *a,
				 const struct yd_rank_location *b);

/* The rank of the @index-th I/O rank. */
static inline int yd_io_rank(int index, int io_ranks, int ranks)
{
	return (int)((int64_t)(index + 1) * ranks / io_ranks) - 1;
}

/* Sets @io_rank_of[rank] to the rank's I/O rank, which for an I/O rank is itself. */
int yd_topology_assign(const struct yd_rank_location *locations, int ranks, int io_ranks,
		       int *io_rank_of);

#endif
