/*
 * Regions are ordinary files, which others may add, remove or resize, and counting them all for
 * each creation would take quadratic time. So creations are added to the last count, and the
 * directory is counted again once that is old, and before any refusal.
 */
#include "store/disk/quota.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/util.h"
#include "store/disk/listing.h"
#include "store/name.h"

/* A count is trusted for this many times as long as it took, and for at least a second. */
#define TRUST_FACTOR 20

struct yd_disk_quota {
	uint64_t limit;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t settled;
	uint64_t used, trusted_until;
	uint64_t pledged;  /* to files that are being written */
	unsigned creating; /* files that are in used, and may or may not have a name yet */
};

int yd_disk_quota_create(uint64_t limit, struct yd_disk_quota **out)
{
	struct yd_disk_quota *quota = calloc(1, sizeof(*quota));

	if (!quota)
		return yd_fail_memory();
	quota->limit = limit;
	pthread_mutex_init(&quota->lock, NULL);
	pthread_cond_init(&quota->settled, NULL);
	*out = quota;
	return 0;
}

void yd_disk_quota_destroy(struct yd_disk_quota *quota)
{
	if (!quota)
		return;
	pthread_cond_destroy(&quota->settled);
	pthread_mutex_destroy(&quota->lock);
	free(quota);
}

uint64_t yd_disk_quota_limit(const struct yd_disk_quota *quota)
{
	return quota ? quota->limit : 0;
}

static bool add_length(void *context, const char *name, uint64_t length)
{
	uint64_t *sum = context;

	(void)name;
	*sum += YD_MIN(length, UINT64_MAX - *sum);
	return true;
}

static int count(struct yd_disk_quota *quota, const struct yd_directory *directory)
{
	uint64_t began = yd_now(), sum = quota->pledged;
	int rc = yd_listing_walk(directory->root, NULL, "", add_length, &sum);
	uint64_t ended = yd_now();

	if (rc)
		return rc;
	quota->used = sum;
	quota->trusted_until = ended + YD_MAX(TRUST_FACTOR * (ended - began), YD_SECOND);
	return 0;
}

static bool fits(const struct yd_disk_quota *quota, uint64_t length)
{
	return yd_range_fits(quota->limit, quota->used, length);
}

static bool surely_fits(const struct yd_disk_quota *quota, uint64_t length)
{
	return fits(quota, length) && yd_now() < quota->trusted_until;
}

/* With the lock held. Afterwards fits() can be believed. */
static int count_if_unsure(struct yd_disk_quota *quota, const struct yd_directory *directory,
			   uint64_t length)
{
	bool sure;

	while (!(sure = surely_fits(quota, length)) && quota->creating)
		pthread_cond_wait(&quota->settled, &quota->lock);
	return sure ? 0 : count(quota, directory);
}

int yd_disk_quota_pledge(struct yd_disk_quota *quota, const struct yd_directory *directory,
			 uint64_t length, uint64_t *pledge)
{
	int rc;

	yd_disk_quota_release(quota, pledge);
	pthread_mutex_lock(&quota->lock);
	rc = count_if_unsure(quota, directory, length);
	if (!rc && !fits(quota, length))
		rc = yd_fail(-EDQUOT,
			     "no room for %" PRIu64 " bytes: files take %" PRIu64
			     " of the server's quota of %" PRIu64 "; remove some, or raise it",
			     length, quota->used, quota->limit);
	if (!rc) {
		quota->used += length;
		quota->pledged += length;
		*pledge = length;
	}
	pthread_mutex_unlock(&quota->lock);
	return rc;
}

void yd_disk_quota_release(struct yd_disk_quota *quota, uint64_t *pledge)
{
	pthread_mutex_lock(&quota->lock);
	quota->pledged -= *pledge;
	*pledge = 0;
	pthread_mutex_unlock(&quota->lock);
}

void yd_disk_quota_refund(struct yd_disk_quota *quota, uint64_t length)
{
	pthread_mutex_lock(&quota->lock);
	quota->used -= YD_MIN(length, quota->used);
	pthread_mutex_unlock(&quota->lock);
}

static int reserve(struct yd_disk_quota *quota, const struct yd_directory *directory,
		   const char *name, uint64_t length)
{
	int rc;

	pthread_mutex_lock(&quota->lock);
	rc = count_if_unsure(quota, directory, length);
	if (!rc && !fits(quota, length))
		rc = yd_fail(-EDQUOT,
			     "cannot create " YD_QUOTED " with %" PRIu64
			     " bytes: regions take %" PRIu64 " of the server's quota of %" PRIu64
			     "; remove some, or raise it",
			     name, length, quota->used, quota->limit);
	if (!rc) {
		quota->used += length;
		quota->creating++;
	}
	pthread_mutex_unlock(&quota->lock);
	return rc;
}

/* A creation that failed stays in used until the next count, which precedes any refusal. */
static void settle(struct yd_disk_quota *quota)
{
	pthread_mutex_lock(&quota->lock);
	if (!--quota->creating)
		pthread_cond_broadcast(&quota->settled);
	pthread_mutex_unlock(&quota->lock);
}

static int open_existing(struct yd_directory *directory, const char *name,
			 struct yd_open_options options, struct yd_opened_file *out)
{
	int rc;

	options.flags &= ~(unsigned)YD_CREATE;
	rc = yd_directory_open_file(directory, name, &options, out);
	if (rc == -EEXIST)
		return yd_fail(rc, "cannot create " YD_QUOTED ": it exists already", name);
	return rc;
}

/* A file that exists takes no more of the quota, and another client may just have made it. */
static int open_despite_quota(struct yd_directory *directory, const char *name,
			      const struct yd_open_options *options, struct yd_opened_file *out)
{
	char refusal[YD_ERROR_MAX];
	int rc;

	snprintf(refusal, sizeof(refusal), "%s", yd_error_text());
	rc = open_existing(directory, name, *options, out);
	return rc == -ENOENT ? yd_fail(-EDQUOT, "%s", refusal) : rc;
}

int yd_disk_quota_open_file(struct yd_disk_quota *quota, struct yd_directory *directory,
			    const char *name, const struct yd_open_options *options,
			    struct yd_opened_file *out)
{
	int rc;

	if (!quota || directory->read_only || !(options->flags & YD_CREATE))
		return yd_directory_open_file(directory, name, options, out);
	rc = open_existing(directory, name, *options, out);
	if (rc != -ENOENT)
		return rc;
	rc = reserve(quota, directory, name, options->length);
	if (rc)
		return rc == -EDQUOT ? open_despite_quota(directory, name, options, out) : rc;
	rc = yd_directory_open_file(directory, name, options, out);
	settle(quota);
	return rc;
}
