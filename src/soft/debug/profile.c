/* The profiles, the limits that --limit can change, and the rules that need more than a number. */
#include "soft/debug/profile.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memlock.h"
#include "base/units.h"
#include "base/util.h"
#include "soft/debug/check.h"
#include "soft/debug/debug.h"
#include "soft/verbs/device.h"
#include "soft/verbs/requester.h"

#define LIMITS(message_, sge_, reads_)                                                    \
	{                                                                                 \
		.message = (message_), .region = UINT64_MAX, .locked = UINT64_MAX,        \
		.inline_data = SOFT_MAX_INLINE, .sge = (sge_), .send_queue = SOFT_MAX_WR, \
		.receive_queue = SOFT_MAX_WR, .cq = SOFT_MAX_CQE, .reads = (reads_)       \
	}
#define DEFAULT_LIMITS LIMITS(SOFT_MAX_MESSAGE, SOFT_MAX_SGE, SOFT_MAX_READS)

struct soft_profile soft_profile = { .atomics = IBV_ATOMIC_GLOB, .limits = DEFAULT_LIMITS };

static const struct soft_profile profiles[] = {
	{ .name = "roce", .atomics = IBV_ATOMIC_HCA, .limits = LIMITS(1U << 30, 30, 16) },
	{ .name = "iwarp",
	  .iwarp = true,
	  .refuses_posts_in_error = true,
	  .limits = LIMITS(1U << 30, 6, 32) },
	{ .name = "tiny",
	  .exact = true,
	  .split_keys = true,
	  .refuses_posts_in_error = true,
	  .inline_rule = SOFT_INLINE_NONE,
	  .atomics = IBV_ATOMIC_HCA,
	  .limits = LIMITS(1U << 30, 4, 4) },
};

static struct limit {
	const char *name;
	uint64_t *value;
	uint64_t least, most;
	const char *max_keyword; /* the word that stands for UINT64_MAX, or NULL */
	bool given;		 /* by --limit, which overrides the profile */
	uint64_t wanted;
} limits[] = {
	{ "message", &soft_profile.limits.message, sizeof(uint64_t), SOFT_MAX_MESSAGE, NULL, false,
	  0 },
	{ "region", &soft_profile.limits.region, 1, INT64_MAX, NULL, false, 0 },
	{ "locked", &soft_profile.limits.locked, 0, INT64_MAX, "unlimited", false, 0 },
	{ "inline", &soft_profile.limits.inline_data, 0, SOFT_MAX_INLINE, "ignored", false, 0 },
	{ "sge", &soft_profile.limits.sge, 1, SOFT_MAX_SGE, NULL, false, 0 },
	{ "send-queue", &soft_profile.limits.send_queue, 1, SOFT_MAX_WR, NULL, false, 0 },
	{ "recv-queue", &soft_profile.limits.receive_queue, 1, SOFT_MAX_WR, NULL, false, 0 },
	{ "cq", &soft_profile.limits.cq, 1, SOFT_MAX_CQE, NULL, false, 0 },
	{ "reads", &soft_profile.limits.reads, 1, SOFT_MAX_READS, NULL, false, 0 },
};

static void apply_limit(const struct limit *limit)
{
	if (limit->value == &soft_profile.limits.locked)
		soft_profile.obeys_memlock = false;
	*limit->value = limit->wanted;
	if (limit->value != &soft_profile.limits.inline_data)
		return;
	soft_profile.inline_rule =
		limit->wanted == UINT64_MAX ? SOFT_INLINE_IGNORED : SOFT_INLINE_COPIED;
	*limit->value = YD_MIN(limit->wanted, limit->most);
}

static void apply_profile(void)
{
	soft_profile.obeys_memlock = soft_profile.name;
	for (size_t i = 0; i < ARRAY_LEN(limits); i++)
		if (limits[i].given)
			apply_limit(&limits[i]);
	for (size_t i = 0; i < SOFT_DEVICES_MAX; i++) {
		struct ibv_device *device = &soft_devices[i].first.verbs;

		device->node_type = soft_profile.iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
		device->transport_type =
			soft_profile.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	}
	soft_debug_enable(SOFT_DEBUG_PROFILE);
}

int soft_profile_choose(const char *name)
{
	bool split_keys = soft_profile.split_keys; /* --check asks for them too */

	for (size_t i = 0; i < ARRAY_LEN(profiles); i++) {
		if (strcmp(name, profiles[i].name) != 0)
			continue;
		soft_profile = profiles[i];
		soft_profile.split_keys |= split_keys;
		apply_profile();
		return 0;
	}
	return yd_fail(-EINVAL, "'%s' is not one of roce, iwarp, tiny", name);
}

bool soft_needs_fences(void)
{
	return soft_profile.name || soft_debug_is_on(SOFT_DEBUG_CHECK);
}

static int set_limit(struct limit *limit, const char *text)
{
	uint64_t value;

	if (limit->max_keyword && strcmp(text, limit->max_keyword) == 0)
		value = UINT64_MAX;
	else if (yd_size_parse(text, &value) || value < limit->least || value > limit->most)
		return yd_fail(
			-EINVAL, "%s takes a number from %" PRIu64 " to %" PRIu64 "%s%s, not '%s'",
			limit->name, limit->least, limit->most, limit->max_keyword ? " or " : "",
			limit->max_keyword ? limit->max_keyword : "", text);
	limit->given = true;
	limit->wanted = value;
	return 0;
}

static int parse_limit(const char *text)
{
	for (struct limit *limit = limits; limit < limits + ARRAY_LEN(limits); limit++) {
		size_t length = strlen(limit->name);

		if (strncmp(text, limit->name, length) == 0 && text[length] == '=')
			return set_limit(limit, text + length + 1);
	}
	yd_error_set("'%s' is not NAME=VALUE, where NAME is one of %s", text, limits[0].name);
	for (size_t i = 1; i < ARRAY_LEN(limits); i++)
		yd_error_set("%s, %s", yd_error_text(), limits[i].name);
	return -EINVAL;
}

int soft_profile_limit(const char *list)
{
	char *copy = strdup(list), *rest = copy;
	int rc = copy ? 0 : yd_fail_memory();

	while (rest && !rc)
		rc = parse_limit(strsep(&rest, ","));
	free(copy);
	if (!rc)
		apply_profile();
	return rc;
}

/* ---- Locked memory, and the rules for WRs ---- */

static _Atomic uint64_t locked;

/* As in the kernel, a page counts once for each region that has a part of it. */
static uint64_t pinned_by(const struct soft_region *region)
{
	uint64_t page = (uint64_t)getpagesize();

	if (!region->length || region->file || region->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return (region->base % page + region->length + page - 1) & -page;
}

uint64_t soft_locked_limit(void)
{
	return soft_profile.obeys_memlock ? yd_memlock_limit() : soft_profile.limits.locked;
}

int soft_locked_check(const struct soft_region *region)
{
	uint64_t more = pinned_by(region), limit = more ? soft_locked_limit() : UINT64_MAX;

	if (!yd_range_fits(limit, locked, more))
		return soft_because(
			soft_profile.obeys_memlock && !limit ? -EPERM : -ENOMEM,
			"%s more would pass the limit on locked memory, %s%s",
			soft_size_text(region->length).text, soft_size_text(limit).text,
			soft_profile.obeys_memlock
				? " (ulimit -l); memory counts each time it is registered"
				: "");
	return 0;
}

void soft_locked_add(const struct soft_region *region)
{
	locked += pinned_by(region);
}

void soft_locked_remove(const struct soft_region *region)
{
	locked -= pinned_by(region);
}

static const char *sge_violation(struct soft_pd *pd, const struct ibv_sge *ranges, uint32_t count,
				 bool read_sink)
{
	for (const struct ibv_sge *range = ranges; range < ranges + count; range++) {
		const struct soft_region *region;

		if (!range->length || soft_region_check(pd, range, 0, &region))
			continue;
		if (range->lkey != region->local_key)
			return "a region's rkey cannot stand for its lkey";
		if (read_sink && soft_profile.iwarp && !(region->access & IBV_ACCESS_REMOTE_WRITE))
			return "on iWARP, a read's destination needs IBV_ACCESS_REMOTE_WRITE";
	}
	return NULL;
}

bool soft_profile_allows_sges(struct soft_pd *pd, const struct ibv_sge *ranges, uint32_t count,
			      bool read_sink)
{
	return !sge_violation(pd, ranges, count, read_sink);
}

bool soft_profile_lacks_lkey(const struct soft_qp *qp, const struct ibv_send_wr *wr)
{
	const struct soft_sgl data = { soft_pd(qp->qp.pd), wr->sg_list, (uint32_t)wr->num_sge, 0 };

	return soft_profile.inline_rule == SOFT_INLINE_NONE && wr->send_flags & IBV_SEND_INLINE &&
	       soft_sgl_check(&data);
}

const char *soft_profile_violation(const struct soft_qp *qp, const struct ibv_send_wr *wr)
{
	bool reads = wr->opcode == IBV_WR_RDMA_READ;

	if (soft_profile.iwarp && soft_is_atomic(wr->opcode))
		return "iWARP has no atomics";
	if (soft_profile.iwarp &&
	    (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
		return "iWARP has no immediate data";
	if (soft_profile.iwarp && reads && wr->num_sge > 1)
		return "on iWARP, a read has just one scatter element";
	if ((unsigned)wr->num_sge > qp->attr.cap.max_send_sge || soft_is_inline(qp, wr))
		return NULL;
	if (soft_profile_lacks_lkey(qp, wr))
		return "max_inline_data is 0, so IBV_SEND_INLINE is ignored and the lkey must be valid";
	return sge_violation(soft_pd(qp->qp.pd), wr->sg_list, (uint32_t)wr->num_sge, reads);
}
