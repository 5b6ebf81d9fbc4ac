/* The lists of fault rules that are in force, and the decision of when each rule fires. */
#include "soft/debug/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "soft/debug/debug.h"
#include "soft/debug/fault_rule.h"
#include "soft/debug/run_stats.h"
#include "soft/verbs/engine.h"
#include "soft/verbs/lock.h"

#define RULES_MAX 256
#define SEED_PREFIX "seed="

struct soft_faults {
	struct yd_list node;
	uint64_t seed;
	_Atomic uint64_t fired;
	bool to_stderr, injected;
	size_t count;
	struct soft_fault_rule rules[];
};

/* A leaf lock. Changing the list takes the control lock too, so that a fork finds it whole. */
static struct soft_lock lock;
static struct yd_list active_lists = YD_LIST_INIT(active_lists);

static struct {
	const char *list, *control;
	uint64_t seed;
} environment;

static pthread_once_t listening = PTHREAD_ONCE_INIT;

static struct soft_faults *faults_of(struct yd_list *node)
{
	return container_of(node, struct soft_faults, node);
}

/* The rules stay in force in a child, but the control socket stays with the parent. */
static void reset_in_child(void)
{
	memset(&lock, 0, sizeof(lock));
	listening = (pthread_once_t)PTHREAD_ONCE_INIT;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

/* ---- Lists ---- */

static int parse_item(const char *text, size_t length, struct soft_faults *faults)
{
	struct soft_fault_rule *rule = &faults->rules[faults->count];

	if (length >= sizeof(rule->text))
		return yd_fail(-EINVAL, "'%.32s...' is too long for a fault", text);
	memcpy(rule->text, text, length);
	rule->text[length] = '\0';
	if (strncmp(rule->text, SEED_PREFIX, strlen(SEED_PREFIX)) == 0)
		return soft_faults_parse_seed(rule->text + strlen(SEED_PREFIX), &faults->seed);
	faults->count++;
	return soft_fault_rule_parse(rule);
}

static int parse(const char *text, uint64_t seed, struct soft_faults **faults_out)
{
	struct soft_faults *faults;
	size_t count = 1;

	for (const char *at = text; *at; at++)
		count += *at == ',';
	if (count > RULES_MAX)
		return yd_fail(-EINVAL, "%zu faults are too many; the limit is %d", count,
			       RULES_MAX);
	faults = calloc(1, sizeof(*faults) + count * sizeof(struct soft_fault_rule));
	if (!faults)
		return yd_fail(-ENOMEM, "out of memory");
	faults->seed = seed;
	for (; count--; text += strcspn(text, ",") + 1) {
		if (parse_item(text, strcspn(text, ","), faults)) {
			free(faults);
			return -EINVAL;
		}
	}
	*faults_out = faults;
	return 0;
}

int soft_faults_check(const char *text)
{
	struct soft_faults *faults;
	int rc = parse(text, 0, &faults);

	if (!rc)
		free(faults);
	return rc;
}

static int check_devices(const struct soft_faults *faults)
{
	for (size_t i = 0; i < faults->count; i++) {
		const struct soft_device *device = faults->rules[i].device;

		if (device && device->index >= soft_settings.device_count)
			return yd_fail(
				-EINVAL,
				"the fault %s names a device that needs --devices %u; there %s %u",
				faults->rules[i].text, device->index + 1,
				soft_settings.device_count == 1 ? "is" : "are",
				soft_settings.device_count);
	}
	return 0;
}

/* A list that cannot be parsed is reported by whoever applies it. */
int soft_fault_check_devices(const char *text)
{
	struct soft_faults *faults;
	int rc;

	if (!text || parse(text, 0, &faults))
		return 0;
	rc = check_devices(faults);
	free(faults);
	return rc;
}

/*
 * Only `yonder run` presents the device as an adapter. libyonder's own copy of it reads the same
 * variables, and the library never expects that one to go away.
 */
static int disable_removals_in_library(struct soft_faults *faults)
{
	int rc = 0;

	for (size_t i = 0; i < faults->count; i++) {
		if (faults->rules[i].kind != SOFT_FAULT_REMOVE || soft_settings.mimic_kernel_cm)
			continue;
		faults->rules[i].odds = 0;
		rc = yd_fail(
			-EINVAL,
			"the fault %s does not apply to libyonder's own software device, only to the adapter that YONDER_LINK=hardware selects under 'yonder run'",
			faults->rules[i].text);
	}
	return rc;
}

/* Parses a list that is meant for this copy of the device alone, so a bad rule is an error. */
static int parse_strictly(const char *text, uint64_t seed, struct soft_faults **faults_out)
{
	struct soft_faults *faults;
	int rc = parse(text, seed, &faults);

	if (rc)
		return rc;
	rc = check_devices(faults);
	if (!rc)
		rc = disable_removals_in_library(faults);
	if (rc)
		free(faults);
	else
		*faults_out = faults;
	return rc;
}

static void add_list(struct soft_faults *faults)
{
	soft_lock(&lock);
	yd_list_append(&active_lists, &faults->node);
	soft_unlock(&lock);
}

static void start(struct soft_faults *faults)
{
	soft_debug_enable(SOFT_DEBUG_FAULT);
	soft_control_lock();
	add_list(faults);
	soft_control_unlock();
}

int soft_faults_start(const char *text, struct soft_faults **faults)
{
	int rc = parse_strictly(text, 0, faults);

	if (rc)
		return rc;
	start(*faults);
	/* Getting the shared context installs the hooks in it. */
	soft_context();
	return 0;
}

void soft_faults_stop(struct soft_faults *faults)
{
	if (!faults)
		return;
	soft_control_lock();
	soft_lock(&lock);
	yd_list_remove(&faults->node);
	soft_unlock(&lock);
	soft_control_unlock();
	free(faults);
}

uint64_t soft_faults_fired(const struct soft_faults *faults)
{
	return faults->fired;
}

/* ---- Variables ---- */

int soft_fault_apply_list(const char *text)
{
	environment.list = text;
	soft_debug_enable(SOFT_DEBUG_FAULT);
	return soft_faults_check(text);
}

int soft_fault_apply_seed(const char *text)
{
	return soft_faults_parse_seed(text, &environment.seed);
}

int soft_fault_apply_control(const char *text)
{
	environment.control = text;
	soft_debug_enable(SOFT_DEBUG_FAULT);
	return soft_control_socket_check(text);
}

/* Runs at the first call, because the variables may be read under the control lock. */
static void start_environment_list(void)
{
	const char *link = getenv("YONDER_LINK");
	struct soft_faults *faults;

	if (!environment.list)
		return;
	if (parse(environment.list, environment.seed, &faults)) {
		soft_debug_log("%s", yd_error_text());
		return;
	}
	/* On the hardware link the preloaded device applies removals, so there is no error. */
	if (disable_removals_in_library(faults) && !(link && strcmp(link, "hardware") == 0))
		soft_debug_log("%s", yd_error_text());
	faults->to_stderr = true;
	start(faults);
}

/* The first process of a run listens at the path itself, and the others at PATH.PID. */
static void start_listening(void)
{
	char path[PATH_MAX];
	int rc;

	if (!environment.control)
		return;
	rc = soft_control_socket_listen(environment.control);
	if (rc == -EADDRINUSE) {
		snprintf(path, sizeof(path), "%s.%d", environment.control, getpid());
		rc = soft_control_socket_listen(path);
		if (!rc)
			soft_debug_log("%s is in use; this process takes faults at %s",
				       environment.control, path);
	}
	if (rc)
		soft_debug_log("%s", yd_error_text());
}

/* ---- Injection ---- */

static bool is_exhausted(const struct soft_faults *faults)
{
	for (size_t i = 0; i < faults->count; i++)
		if (faults->rules[i].chances < faults->rules[i].last)
			return false;
	return true;
}

/* Faults that an idle program can suffer fire at once. The others wait for their next chance. */
static void schedule_once(struct soft_fault_rule *rule)
{
	rule->last = 1;
	if (rule->kind == SOFT_FAULT_DISCONNECT)
		soft_fault_disconnect_all(rule->device);
	else if (rule->kind == SOFT_FAULT_PORT_DOWN)
		soft_fault_take_port_down(rule->device, rule->value);
	else if (rule->kind == SOFT_FAULT_REMOVE)
		soft_fault_remove(rule->device, rule->value);
	else
		return;
	rule->chances = 1;
	soft_debug_log("fault %s fires", rule->text);
}

int soft_faults_inject(const char *text)
{
	struct soft_faults *faults;
	int rc = parse_strictly(text, environment.seed, &faults);

	if (rc)
		return rc;
	faults->to_stderr = true;
	faults->injected = true;
	for (size_t i = 0; i < faults->count; i++)
		if (!faults->rules[i].has_schedule)
			schedule_once(&faults->rules[i]);
	soft_fault_finish_removals();
	/* Free the injected lists that can never fire again. */
	soft_lock(&lock);
	yd_list_for_each(node, &active_lists) {
		if (faults_of(node)->injected && is_exhausted(faults_of(node))) {
			yd_list_remove(node);
			free(faults_of(node));
		}
	}
	soft_unlock(&lock);
	add_list(faults);
	return 0;
}

/* ---- Firing ---- */

/* A step of SplitMix64. */
static uint64_t mix(uint64_t x)
{
	x += 0x9e3779b97f4a7c15;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

/*
 * Counts a chance for a rule, and says whether the rule is due. Rules share no random state, so the
 * order in which threads reach them changes nothing.
 */
static bool count_chance(struct soft_faults *faults, size_t index, struct soft_fault_hit *hit)
{
	struct soft_fault_rule *rule = &faults->rules[index];
	uint64_t chance = ++rule->chances;
	uint64_t roll = mix(mix(mix(faults->seed) + index) + chance);

	*hit = (struct soft_fault_hit){ rule->value, mix(roll), rule->device };
	return chance >= rule->first && chance <= rule->last &&
	       roll % SOFT_ODDS_CERTAIN < rule->odds;
}

static void log_firing(const struct soft_fault_rule *rule, bool to_stderr, const char *call)
{
	const char *in = call ? ", in " : "";

	call = call ? call : "";
	if (to_stderr)
		soft_debug_log("fault %s fires at chance %" PRIu64 "%s%s", rule->text,
			       rule->chances, in, call);
	else
		yd_log(YD_LOG_INFO, "fault %s fires at chance %" PRIu64 "%s%s", rule->text,
		       rule->chances, in, call);
}

/* If several rules are due at one chance, the first one fires. */
static bool fires(enum soft_fault_kind kind, const struct soft_device *device, const char *call,
		  struct soft_fault_hit *hit)
{
	struct soft_fault_rule winner;
	bool fired = false, to_stderr = false;

	soft_lock(&lock);
	yd_list_for_each(node, &active_lists) {
		struct soft_faults *faults = faults_of(node);

		for (size_t i = 0; i < faults->count; i++) {
			const struct soft_fault_rule *rule = &faults->rules[i];
			struct soft_fault_hit candidate;

			if (rule->kind != kind || (rule->device && rule->device != device) ||
			    (call && !soft_fault_rule_covers(rule, call)) ||
			    !count_chance(faults, i, &candidate) || fired)
				continue;
			fired = true;
			faults->fired++;
			if (soft_run_stats)
				soft_run_stats->faults_fired++;
			to_stderr = faults->to_stderr;
			winner = *rule;
			*hit = candidate;
		}
	}
	soft_unlock(&lock);
	if (fired)
		log_firing(&winner, to_stderr, call);
	return fired;
}

bool soft_fault_fires(enum soft_fault_kind kind, const struct soft_device *device,
		      struct soft_fault_hit *hit)
{
	return fires(kind, device, NULL, hit);
}

int soft_fault_call(const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct soft_fault_hit hit;

	pthread_once(&once, start_environment_list);
	pthread_once(&listening, start_listening);
	if (fires(SOFT_FAULT_CALL, NULL, name, &hit))
		return (int)hit.value;
	/* If only some ports are down, the CM decides by the id's device. */
	soft_for_each_device(device)
		if (!soft_fault_port_is_down(device))
			return 0;
	if (strcmp(name, "rdma_resolve_addr") == 0 || strcmp(name, "rdma_connect") == 0 ||
	    strcmp(name, "rdma_accept") == 0)
		return ENETDOWN;
	return 0;
}
