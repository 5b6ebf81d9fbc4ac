/* The checker's record of the program's objects, its findings, and the list of leaks at exit. */
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "soft/debug/check_state.h"
#include "soft/debug/run_stats.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/sys.h"

/* ---- Findings: one for each kind and call site, with a count of its repeats ---- */

struct finding {
	struct yd_list node;
	enum soft_finding kind;
	struct soft_call_site *site;
	bool suppressed;
	uint64_t repeats;
	struct yd_run_stats_finding *entry; /* NULL if the run's statistics do not list it */
};

static struct yd_list findings = YD_LIST_INIT(findings);

static struct soft_text site_text(struct soft_call_site *site)
{
	const char *function = soft_call_site_function(site);

	if (!site->offset)
		return soft_text("%s", site->library);
	if (!*function)
		return soft_text("%s+0x%" PRIxPTR, site->library, site->offset);
	return soft_text("%.160s in %s+0x%" PRIxPTR, function, site->library, site->offset);
}

static struct yd_run_stats_finding *print_and_record(const struct finding *finding,
						     const char *role, const char *text)
{
	struct soft_call_site *site = finding->site;
	const char *kind = soft_finding_names[finding->kind];
	struct yd_run_stats_finding entry = { .pid = getpid(), .offset = site->offset }, *listed;

	(void)snprintf(entry.kind, sizeof(entry.kind), "%s", kind);
	(void)snprintf(entry.text, sizeof(entry.text), "%s", text);
	(void)snprintf(entry.library, sizeof(entry.library), "%s", site->library);
	(void)snprintf(entry.function, sizeof(entry.function), "%s", soft_call_site_function(site));
	listed = yd_run_stats_record_finding(&entry);
	soft_debug_log("%s: %s (%s by %s)", kind, text, role, site_text(site).text);
	return listed;
}

static struct finding *find_finding(enum soft_finding kind, const struct soft_call_site *site)
{
	yd_list_for_each(node, &findings) {
		struct finding *finding = container_of(node, struct finding, node);

		if (finding->kind == kind && finding->site == site)
			return finding;
	}
	return NULL;
}

/*
 * A run counts each kind once for each object, but gets an entry for each call site. The difference
 * between the two is kept in count_correction.
 */
static void count_finding(struct soft_checked *about, enum soft_finding kind, bool made_entry)
{
	bool is_new = about ? !(about->counted >> kind & 1) : made_entry;

	if (about)
		about->counted |= 1U << kind;
	if (soft_run_stats)
		soft_run_stats->count_correction += (uint64_t)is_new - made_entry;
}

void soft_check_report_at(struct soft_checked *about, struct soft_call_site *site, const char *role,
			  enum soft_finding kind, struct soft_text message)
{
	struct finding first = { .kind = kind, .site = site }, *known = find_finding(kind, site);
	int error = errno;

	first.suppressed =
		known ? known->suppressed : soft_is_suppressed(kind, site->library, site->offset);
	if (first.suppressed && soft_run_stats)
		soft_run_stats->suppressed++;
	if (!first.suppressed)
		count_finding(about, kind, !known);
	if (known) {
		known->repeats++;
		if (known->entry)
			known->entry->repeats++;
		return;
	}
	if (!first.suppressed)
		first.entry = print_and_record(&first, role, message.text);
	known = malloc(sizeof(*known));
	if (known) {
		*known = first;
		soft_keep_reachable(known);
		yd_list_append(&findings, &known->node);
	}
	errno = error;
}

void soft_check_report(struct soft_checked *about, enum soft_finding kind, struct soft_text message)
{
	if (about)
		soft_check_report_at(about, soft_call_site(), "called", kind, message);
}

/* ---- Objects ---- */

#define LEAKS_NAMED 4

static const char *const kind_names[] = {
	[SOFT_OBJECT_CONTEXT] = "device context",
	[SOFT_OBJECT_PD] = "protection domain",
	[SOFT_OBJECT_MR] = "memory region",
	[SOFT_OBJECT_MW] = "memory window",
	[SOFT_OBJECT_COMP_CHANNEL] = "completion channel",
	[SOFT_OBJECT_CQ] = "completion queue",
	[SOFT_OBJECT_SRQ] = "shared receive queue",
	[SOFT_OBJECT_QP] = "queue pair",
	[SOFT_OBJECT_AH] = "address handle",
	[SOFT_OBJECT_EVENT_CHANNEL] = "event channel",
	[SOFT_OBJECT_ID] = "connection id",
};

struct soft_lock soft_check_lock;
static struct yd_list objects = YD_LIST_INIT(objects);
static void *by_address, *by_qp_number;
static uint32_t deregistered_keys[256], deregistered_key_count;

int soft_check_enable(const char *text)
{
	if (strcmp(text, "1") != 0 && strcmp(text, "strict") != 0)
		return yd_fail(-EINVAL, "'%s' is not a mode of --check; the only one is strict",
			       text);
	soft_call_site_prepare();
	soft_debug_enable(SOFT_DEBUG_CHECK);
	return 0;
}

static int compare_addresses(const void *a, const void *b)
{
	uintptr_t x = (uintptr_t)((const struct soft_checked *)a)->object;
	uintptr_t y = (uintptr_t)((const struct soft_checked *)b)->object;

	return (x > y) - (x < y);
}

static int compare_numbers(const void *a, const void *b)
{
	uint32_t x = ((const struct soft_checked *)a)->number;
	uint32_t y = ((const struct soft_checked *)b)->number;

	return (x > y) - (x < y);
}

struct soft_checked *soft_checked(const void *object)
{
	struct soft_checked **found =
		tfind(&(struct soft_checked){ .object = object }, &by_address, compare_addresses);

	return found ? *found : NULL;
}

struct soft_checked *soft_checked_qp(uint32_t number)
{
	struct soft_checked **found =
		tfind(&(struct soft_checked){ .number = number }, &by_qp_number, compare_numbers);

	return found ? *found : NULL;
}

static void unregister(struct soft_checked *checked)
{
	if (checked->kind == SOFT_OBJECT_QP && soft_checked_qp(checked->number) == checked)
		tdelete(checked, &by_qp_number, compare_numbers);
	tdelete(checked, &by_address, compare_addresses);
	yd_list_remove(&checked->node);
	free(checked);
}

void soft_check_created(enum soft_object kind, const void *object)
{
	struct soft_checked *checked = malloc(sizeof(*checked));

	if (!checked)
		return;
	*checked = (struct soft_checked){ .object = object, .kind = kind };
	if (kind == SOFT_OBJECT_QP)
		checked->number = ((const struct ibv_qp *)object)->qp_num;
	yd_list_init(&checked->sends);
	soft_lock(&soft_check_lock);
	checked->creator = soft_call_site();
	yd_list_append(&objects, &checked->node);
	if (!tsearch(checked, &by_address, compare_addresses) ||
	    (kind == SOFT_OBJECT_QP && !tsearch(checked, &by_qp_number, compare_numbers)))
		unregister(checked);
	soft_unlock(&soft_check_lock);
}

void soft_check_inherit(const void *object, const void *parent)
{
	struct soft_checked *checked, *origin;

	soft_lock(&soft_check_lock);
	checked = soft_checked(object);
	origin = soft_checked(parent);
	if (checked && origin)
		checked->creator = origin->creator;
	soft_unlock(&soft_check_lock);
}

void soft_check_cq_size(const struct ibv_cq *cq, uint32_t size)
{
	struct soft_checked *checked;

	soft_lock(&soft_check_lock);
	checked = soft_checked(cq);
	if (checked)
		checked->size = size;
	soft_unlock(&soft_check_lock);
}

void soft_check_destroying(enum soft_object kind, void *object)
{
	struct soft_checked *checked;

	if (kind == SOFT_OBJECT_MR) {
		soft_check_deregistering(object);
	} else if (kind == SOFT_OBJECT_QP) {
		struct soft_poll_group *group = soft_poll_group_lock(&soft_qp(object)->member);

		soft_check_stopped(soft_qp(object));
		soft_poll_group_unlock(group);
	}
	soft_lock(&soft_check_lock);
	checked = soft_checked(object);
	if (checked)
		unregister(checked);
	soft_unlock(&soft_check_lock);
}

void soft_check_unacknowledged(const void *object, int events)
{
	struct soft_checked *checked;

	soft_lock(&soft_check_lock);
	checked = soft_checked(object);
	if (checked)
		soft_check_report(checked, SOFT_FINDING_UNACKNOWLEDGED,
				  soft_text("%s %p is destroyed with %d event%s unacknowledged; on "
					    "an adapter that call never returns",
					    kind_names[checked->kind], object, events,
					    events == 1 ? "" : "s"));
	soft_unlock(&soft_check_lock);
}

void soft_check_closed_context(const char *call, const struct ibv_context *context)
{
	soft_lock(&soft_check_lock);
	soft_check_report_at(NULL, soft_call_site(), "called", SOFT_FINDING_CLOSED_CONTEXT,
			     soft_text("%s uses the context of %s from before its removal; "
				       "librdmacm frees it once no id and no list from "
				       "rdma_get_devices() refers to it",
				       call, context->device->name));
	soft_unlock(&soft_check_lock);
}

void soft_check_remember_keys(const struct ibv_mr *mr)
{
	deregistered_keys[deregistered_key_count++ % ARRAY_LEN(deregistered_keys)] = mr->rkey;
	deregistered_keys[deregistered_key_count++ % ARRAY_LEN(deregistered_keys)] = mr->lkey;
}

const char *soft_check_describe_key(uint32_t key)
{
	const char *description = "names no region";

	soft_lock(&soft_check_lock);
	for (size_t i = 0; i < ARRAY_LEN(deregistered_keys); i++)
		if (key && deregistered_keys[i] == key)
			description = "names a region that has been deregistered";
	yd_list_for_each(node, &objects) {
		const struct soft_checked *checked = container_of(node, struct soft_checked, node);
		const struct ibv_mr *mr = checked->object;

		if (checked->kind == SOFT_OBJECT_MR && (mr->lkey == key || mr->rkey == key))
			description = "names a region of another protection domain";
	}
	soft_unlock(&soft_check_lock);
	return description;
}

/* ---- At exit, and after a fork ---- */

static struct soft_text leak_text(const struct soft_checked *checked)
{
	const struct ibv_mr *mr = checked->object;

	if (checked->kind == SOFT_OBJECT_MR)
		return soft_text("%s at 0x%" PRIxPTR, soft_size_text(mr->length).text,
				 (uintptr_t)mr->addr);
	if (checked->kind == SOFT_OBJECT_QP)
		return soft_text("QP %u", checked->number);
	return soft_text("%p", checked->object);
}

/* Prints one line for all leaks that share the first object's kind and creating library. */
static void list_leaks_like(struct soft_checked *first)
{
	const char *library = first->creator->library;
	enum soft_object kind = first->kind;
	struct soft_text list = { "" };
	size_t count = 0;

	for (struct yd_list *node = &first->node; node != &objects; node = node->next) {
		struct soft_checked *checked = container_of(node, struct soft_checked, node);

		if (checked->kind != kind || strcmp(checked->creator->library, library) != 0)
			continue;
		checked->listed = true;
		if (count++ < LEAKS_NAMED)
			list = soft_text("%s%s%s", list.text, count > 1 ? ", " : "",
					 leak_text(checked).text);
	}
	if (soft_is_suppressed(SOFT_FINDING_LEAK, library, 0))
		return;
	if (soft_run_stats)
		soft_run_stats->leaked += count;
	soft_debug_log("leaked at exit: %zu %s%s (%s%s), made by %s", count, kind_names[kind],
		       count == 1 ? "" : "s", list.text, count > LEAKS_NAMED ? ", ..." : "",
		       library);
}

/* exit() may be called from a signal handler, by a thread that holds the lock. */
__attribute__((destructor)) static void print_summary(void)
{
	for (int tries = 0; !soft_trylock(&soft_check_lock); tries++) {
		if (tries == 100)
			return;
		nanosleep(&(struct timespec){ .tv_nsec = YD_MS }, NULL);
	}
	yd_list_for_each(node, &findings) {
		const struct finding *finding = container_of(node, struct finding, node);

		if (finding->repeats && !finding->suppressed)
			soft_debug_log("repeated: %s, %" PRIu64 " times in all, by %s",
				       soft_finding_names[finding->kind], finding->repeats + 1,
				       site_text(finding->site).text);
	}
	for (size_t kind = 0; kind < ARRAY_LEN(kind_names); kind++) {
		yd_list_for_each(node, &objects) {
			struct soft_checked *checked =
				container_of(node, struct soft_checked, node);

			if (checked->kind == (enum soft_object)kind && !checked->listed)
				list_leaks_like(checked);
		}
	}
	soft_unlock(&soft_check_lock);
}

/* A forked child is checked for its own objects only. */
static void forget_parent(void)
{
	soft_check_lock = (struct soft_lock){ 0 };
	yd_list_init(&objects);
	by_address = NULL;
	by_qp_number = NULL;
	soft_check_forget_sends();
	yd_list_init(&findings);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}
