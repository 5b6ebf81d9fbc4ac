/* The parser of fault rules. */
#include "soft/debug/fault_rule.h"

#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"
#include "base/util.h"
#include "soft/debug/calls.h"

#define MS_MAX 86400000
#define ERRNO_MAX 4095

/* Each table ends with an entry that has no name. */
struct named_value {
	const char *name;
	uint32_t value;
};

/* In the order of enum soft_fault_kind, with the default values. */
static const struct named_value kinds[] = {
	{ "call", ENOMEM }, { "completion", IBV_WC_RETRY_EXC_ERR },
	{ "stall", 1000 },  { "disconnect", 0 },
	{ "rnr", 100 },	    { "port-down", 1000 },
	{ "corrupt", 0 },   { "arm-race", 100 },
	{ "remove", 1000 }, { NULL, 0 },
};

#define STATUS(name)                 \
	{                            \
#name, IBV_WC_##name \
	}

static const struct named_value statuses[] = {
	STATUS(RETRY_EXC_ERR), STATUS(RNR_RETRY_EXC_ERR), STATUS(REM_ACCESS_ERR),
	STATUS(REM_OP_ERR),    STATUS(REM_INV_REQ_ERR),	  STATUS(LOC_LEN_ERR),
	STATUS(LOC_PROT_ERR),  STATUS(LOC_QP_OP_ERR),	  STATUS(WR_FLUSH_ERR),
	STATUS(BAD_RESP_ERR),  STATUS(FATAL_ERR),	  STATUS(GENERAL_ERR),
	{ NULL, 0 },
};

static const struct named_value *find_name(const struct named_value *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0)
			return table;
	return NULL;
}

static void append_name(char list[YD_ERROR_MAX], const char *name)
{
	size_t used = strlen(list);

	snprintf(list + used, YD_ERROR_MAX - used, "%s%s", used ? ", " : "", name);
}

static const char *join_names(const struct named_value *table, char text[YD_ERROR_MAX])
{
	for (*text = '\0'; table->name; table++)
		append_name(text, table->name);
	return text;
}

static bool scan_number(const char *text, uint64_t least, uint64_t most, uint64_t *number)
{
	char *rest;

	errno = 0;
	*number = strtoull(text, &rest, 10);
	return isdigit((unsigned char)*text) && !*rest && !errno && *number >= least &&
	       *number <= most;
}

int soft_faults_parse_seed(const char *text, uint64_t *seed)
{
	uint64_t number;

	if (!scan_number(text, 0, UINT64_MAX, &number))
		return yd_fail(-EINVAL, "'%s' is not a seed, which is a number from 0 to 2^64 - 1",
			       text);
	*seed = number;
	return 0;
}

static int fail_unknown_name(const char *name)
{
	const char *prefix = strncmp(name, "ibv_", 4) == 0 ? "ibv_" : "rdma_";
	char valid[YD_ERROR_MAX];

	if (strncmp(name, prefix, strlen(prefix)) == 0) {
		/* An error message has room for only one library's calls, without the prefix. */
		*valid = '\0';
		for (const char *const *call = soft_call_names; *call; call++)
			if (strncmp(*call, prefix, strlen(prefix)) == 0)
				append_name(valid, *call + strlen(prefix));
		return yd_fail(-EINVAL, "'%.24s' is not %s + one of %s", name, prefix, valid);
	}
	return yd_fail(-EINVAL,
		       "'%s' is not one of %s, or the name of a call, such as ibv_reg_mr or "
		       "rdma_connect ('ibv_' and 'rdma_' list them)",
		       name, join_names(kinds, valid));
}

static int parse_kind(const char *name, struct soft_fault_rule *rule)
{
	const char *const *call = soft_call_names;
	const struct named_value *kind;

	while (*call && strcmp(*call, name) != 0)
		call++;
	kind = *call ? &kinds[SOFT_FAULT_CALL] : find_name(kinds, name);
	if (!kind)
		return fail_unknown_name(name);
	rule->kind = (enum soft_fault_kind)(kind - kinds);
	rule->call = *call;
	rule->value = kind->value;
	return 0;
}

static int parse_errno(const char *text, uint32_t *value)
{
	uint64_t number;

	if (scan_number(text, 1, ERRNO_MAX, &number)) {
		*value = (uint32_t)number;
		return 0;
	}
	/* strerrorname_np() knows this errno only by its other name. */
	if (strcmp(text, "ENOTSUP") == 0)
		text = "EOPNOTSUPP";
	for (int error = 1; error <= EHWPOISON; error++) {
		const char *name = strerrorname_np(error);

		if (name && strcmp(name, text) == 0) {
			*value = (uint32_t)error;
			return 0;
		}
	}
	return yd_fail(-EINVAL, "'%s' is not an errno, such as ENOMEM, EINVAL, EIO or ETIMEDOUT",
		       text);
}

static int parse_status(const char *text, uint32_t *value)
{
	const struct named_value *status =
		find_name(statuses, text + (strncmp(text, "IBV_WC_", 7) ? 0 : 7));
	char valid[YD_ERROR_MAX];
	uint64_t number;

	if (status)
		number = status->value;
	else if (!scan_number(text, 1, IBV_WC_GENERAL_ERR, &number))
		return yd_fail(-EINVAL, "'%s' is not a status from 1 to %d, or one of %s", text,
			       IBV_WC_GENERAL_ERR, join_names(statuses, valid));
	*value = (uint32_t)number;
	return 0;
}

static int parse_value(const char *text, struct soft_fault_rule *rule)
{
	uint64_t ms;

	if (rule->kind == SOFT_FAULT_CALL)
		return parse_errno(text, &rule->value);
	if (rule->kind == SOFT_FAULT_COMPLETION)
		return parse_status(text, &rule->value);
	if (!kinds[rule->kind].value)
		return yd_fail(-EINVAL, "%s takes no value", kinds[rule->kind].name);
	if (!yd_time_parse(text, 1, &ms) || ms < 1 || ms > MS_MAX)
		return yd_fail(-EINVAL,
			       "'%s' is not a whole number of milliseconds from 1 to %d, or such a "
			       "time with a unit, as in 500ms, 1.5s or 5m",
			       text, MS_MAX);
	rule->value = (uint32_t)ms;
	return 0;
}

static int parse_nth(char *text, struct soft_fault_rule *rule)
{
	char *plus = strchr(text, '+');
	bool onward = plus && !plus[1];

	if (onward)
		*plus = '\0';
	if (!scan_number(text, 1, UINT64_MAX, &rule->first))
		return yd_fail(-EINVAL, "'@%s' is not a count from 1, such as @3 or @3+", text);
	rule->last = onward ? UINT64_MAX : rule->first;
	return 0;
}

/* Avoids strtod(), which follows the program's locale. */
static int parse_percent(const char *text, struct soft_fault_rule *rule)
{
	const char *at = text;
	uint32_t odds = 0, unit = SOFT_ODDS_CERTAIN / 100;

	for (; isdigit((unsigned char)*at) && odds <= SOFT_ODDS_CERTAIN; at++)
		odds = odds * 10 + (uint32_t)(*at - '0') * unit;
	if (at > text && *at == '.' && at[1])
		for (at++; isdigit((unsigned char)*at) && (unit /= 10); at++)
			odds += (uint32_t)(*at - '0') * unit;
	if (at == text || *at || odds > SOFT_ODDS_CERTAIN)
		return yd_fail(-EINVAL,
			       "'%%%s' is not a percentage from 0 to 100 with up to four decimals",
			       text);
	rule->odds = odds;
	return 0;
}

static int parse_target(char *text, struct soft_fault_rule *rule)
{
	char *slash = strchr(text, '/');
	int rc;

	if (!slash)
		return parse_kind(text, rule);
	*slash = '\0';
	rule->device = soft_device_named(text);
	if (!rule->device)
		return yd_fail(-EINVAL, "'%s' is not the name of a device, such as yonder0", text);
	rc = parse_kind(slash + 1, rule);
	if (!rc && rule->kind == SOFT_FAULT_CALL)
		return yd_fail(-EINVAL, "%s fails on every device, so it cannot name one",
			       slash + 1);
	return rc;
}

int soft_fault_rule_parse(struct soft_fault_rule *rule)
{
	char name[SOFT_RULE_TEXT_MAX], *schedule, *value, separator;
	int rc;

	memcpy(name, rule->text, sizeof(name));
	schedule = name + strcspn(name, "@%");
	separator = *schedule;
	*schedule++ = '\0';
	value = strchr(name, ':');
	if (value)
		*value++ = '\0';
	rule->first = 1;
	rule->last = UINT64_MAX;
	rule->odds = SOFT_ODDS_CERTAIN;
	rule->has_schedule = separator;
	rc = parse_target(name, rule);
	if (!rc && value)
		rc = parse_value(value, rule);
	if (rc || !separator)
		return rc;
	return separator == '@' ? parse_nth(schedule, rule) : parse_percent(schedule, rule);
}

/* A rule for any `call` spares those that free something, and polling, which never ends. */
bool soft_fault_rule_covers(const struct soft_fault_rule *rule, const char *call)
{
	static const char *const spared[] = { "_destroy_", "_dealloc_", "_dereg_", "_poll_" };

	if (rule->call)
		return strcmp(rule->call, call) == 0;
	for (size_t i = 0; i < ARRAY_LEN(spared); i++)
		if (strstr(call, spared[i]))
			return false;
	return true;
}
