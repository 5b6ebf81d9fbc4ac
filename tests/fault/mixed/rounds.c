#include "fault/mixed/rounds.h"

#include <signal.h>

#include "base/util.h"
#include "fault/mixed/alter.h"
#include "fault/mixed/check.h"
#include "fault/mixed/choose.h"
#include "fault/mixed/copy.h"
#include "fault/mixed/listing.h"
#include "fault/mixed/local.h"
#include "fault/mixed/quota.h"
#include "fault/mixed/recovery.h"
#include "fault/mixed/schedule.h"
#include "fault/mixed/server.h"
#include "fault/mixed/snapshot.h"

/* How long the test lets operations run that a stall may hold up. No verdict depends on it. */
#define WAIT_LIMIT_MS 20
#define LAST_ERRNO EHWPOISON

/* Who takes part, beside the clients. */
enum extras { COPY = 1, LOCAL = 2, KILLS = 4, ALL_EXTRAS = 7 };

static struct client *idle_client(void)
{
	unsigned first = pick(CLIENTS);

	for (unsigned i = 0; i < CLIENTS; i++)
		if (!clients[(first + i) % CLIENTS].step)
			return &clients[(first + i) % CLIENTS];
	return NULL;
}

static void start_extra(enum extras extras)
{
	unsigned choice = pick(48), copy = pick(COPIES);

	if (choice < 4 && (extras & COPY) && !copy_step(copy))
		copy_start(copy);
	else if (choice < 2 && (extras & KILLS) && copy_step(copy))
		copy_kill(copy);
	else if (choice < 4 && (extras & LOCAL))
		local_remove_partial_files();
	else if (choice >= 4 && choice < 8 && (extras & LOCAL))
		local_change_name(name_pick(one_in(6)));
	else if (choice == 8 && (extras & KILLS))
		client_kill(&clients[pick(CLIENTS)]);
}

/* Keeps the clients busy. With @may_block, it ends early if a stall holds up all of them. */
static void mix(unsigned count, enum extras extras, bool may_block)
{
	while (count && server.pid) {
		struct client *client = idle_client();

		if (client) {
			struct request request = choose_request(client);

			client_send(client, &request);
			start_extra(extras);
			count--;
		} else if (!may_block) {
			await_progress(clients[pick(CLIENTS)].step);
		} else if (!take_results(WAIT_LIMIT_MS) && fault_has_stalled()) {
			return;
		}
	}
}

static enum extras pick_extras(void)
{
	return (one_in(2) ? COPY : 0) | (one_in(3) ? LOCAL : 0) | (one_in(3) ? KILLS : 0);
}

static enum disk_calls pick_calls(void)
{
	static const enum disk_calls kinds[] = { CALL_ANY,    CALL_DATA,  CALL_WRITE, CALL_WRITE,
						 CALL_SYNC,   CALL_SYNC,  CALL_READ,  CALL_RESIZE,
						 CALL_LOOKUP, CALL_RENAME };

	return kinds[pick(ARRAY_LEN(kinds))];
}

/* Half of the time, one that the manual gives a meaning of its own. */
static int pick_error(bool lasting)
{
	static const int meaningful[] = { EIO,	  ENOSPC, EDQUOT,    EFBIG,	 EACCES, EINVAL,
					  ERANGE, ENOENT, EREMOTEIO, EOPNOTSUPP, EEXIST, EBUSY };
	int error = one_in(2) ? meaningful[pick(ARRAY_LEN(meaningful))] : 1 + (int)pick(LAST_ERRNO);

	/* A call that is interrupted is rightly made again for ever. */
	return lasting && error == EINTR ? EIO : error;
}

/* For rounds with exact verdicts: no disk call has failed, and no killed client's work goes on. */
static void make_sound(void)
{
	if (server_is_impaired() || !changes_settled())
		restart(one_in(2) ? SIGTERM : SIGKILL);
}

/* Gives the client a writable handle of @name in @slot. Returns its file, or NULL. */
static struct file *open_in(struct client *client, unsigned slot, unsigned name)
{
	struct request request = open_or_create(slot, name);

	if (!client->connected)
		perform(client, &(struct request){ OP_CONNECT });
	if (client->handles[slot].file)
		perform(client, &(struct request){ OP_CLOSE, { slot } });
	perform(client, &request);
	return client->handles[slot].file;
}

/* Opens two names in slots 0 and 1, and picks a piece of each. */
static bool open_pair(struct client *client, struct piece pieces[2])
{
	for (unsigned slot = 0; slot < 2; slot++) {
		if (!open_in(client, slot, name_pick(false)))
			return false;
		pieces[slot] = choose_piece(client, slot);
	}
	return true;
}

static void let_it_run(const struct client *client)
{
	while (client->step && take_results(WAIT_LIMIT_MS))
		continue;
}

/* ---- The rounds ---- */

static void plain(void)
{
	mix(40 + pick(60), pick_extras(), false);
	if (one_in(6))
		restart(one_in(3) ? SIGTERM : SIGKILL);
}

static void failing_disk(void)
{
	enum extras extras = pick_extras();
	bool lasting = one_in(3);

	mix(20, extras, false);
	fault_set(&(struct fault){ one_in(4) ? FAULT_KILL : FAULT_FAIL, pick_calls(),
				   .skip = pick(12), .lasting = lasting,
				   .error = pick_error(lasting) });
	mix(30, extras, false);
	fault_clear();
	mix(20, extras, false);
}

/* One call stalls, wherever it is, so that much else happens in the middle of its operation. */
static void stalled_call(void)
{
	enum extras extras = pick_extras() | COPY;

	fault_set(&(struct fault){ FAULT_STALL, pick_calls(), .skip = pick(12) });
	mix(50, extras, true);
	for (unsigned count = pick(24); count; count--)
		start_extra(extras);
	if (one_in(5))
		restart(SIGKILL);
	fault_clear();
	mix(10, extras, false);
}

/* A copy stalls while it writes. Its partial files go, and other copies make the same ones. */
static void stalled_copy(void)
{
	fault_set(&(struct fault){ FAULT_STALL, CALL_WRITE | CALL_SYNC, .skip = pick(4) });
	copy_start(0);
	while (copy_step(0) && !fault_has_stalled())
		take_results(1);
	if (one_in(2))
		local_remove_partial_files();
	copy_start(1);
	while (copy_step(1) && take_results(4 * WAIT_LIMIT_MS))
		continue;
	mix(10, one_in(2) ? LOCAL : 0, true);
}

static struct request use_of_stalled(const struct client *victim, const struct piece pieces[2])
{
	unsigned choice = pick(4);

	if (choice == 0)
		return (struct request){ OP_READ, pieces[0] };
	return choice == 1 ? choose_write(pieces[0]) : commit_of(pieces, choice - 1);
}

/* Every call on one client's files stalls. The other clients' operations must all complete. */
static void stalled_file(void)
{
	struct client *victim = idle_client();
	struct request request;
	struct piece pieces[2];
	struct file *first, *second;

	make_sound();
	if (!open_pair(victim, pieces))
		return;
	request = use_of_stalled(victim, pieces);
	first = victim->handles[0].file;
	second = victim->handles[request.commits[0].count == 2].file;
	first->stalled = second->stalled = true;
	fault_set(&(struct fault){ FAULT_STALL,
				   one_in(2) ? CALL_DATA : CALL_SYNC,
				   { first, second },
				   .lasting = true });
	client_send(victim, &request);
	if (await_stall(victim))
		mix(40, 0, false);
	for_each_client(client)
		if (client != victim)
			await_client(client);
	first->stalled = second->stalled = false;
	if (one_in(4))
		client_kill(victim);
}

/* A client is killed while the server applies its commit, and another writes the same bytes. */
static void killed_committer(void)
{
	struct client *victim = &clients[0], *writer = &clients[1];
	struct request request;
	struct piece pieces[2];

	make_sound();
	if (!open_pair(victim, pieces) || !open_in(writer, 1, victim->handles[1].name))
		return;
	fault_set(&(struct fault){ FAULT_STALL, CALL_WRITE, { victim->handles[0].file } });
	request = commit_of(pieces, 2);
	client_send(victim, &request);
	if (!await_stall(victim))
		return;
	victim->commits[0]->ordered = tick();
	client_kill(victim);
	request = choose_write(pieces[1]);
	client_send(writer, &request);
	let_it_run(writer);
	fault_clear();
	await_client(writer);
	mix(10, 0, false);
	drain();
	restart(SIGTERM);
}

/* A holder posts a commit that the disk delays, and gives up its lock. The next holder reads. */
static void lock_handover(void)
{
	static const enum operation ways[] = { OP_UNLOCK, OP_CLOSE, OP_CLOSE, OP_POST };
	struct request lock = { OP_LOCK, .mode = YD_EXCLUSIVE, .wait_ms = -1 }, request;
	struct client *holder = &clients[2], *next = &clients[3];
	struct piece pieces[2];

	make_sound();
	disconnect_all();
	if (!open_pair(holder, pieces) || !open_in(next, 0, holder->handles[0].name) ||
	    !open_in(next, 1, holder->handles[1].name))
		return;
	perform(holder, &lock);
	client_send(next, &lock);
	fault_set(&(struct fault){ FAULT_STALL, CALL_WRITE | CALL_SYNC, .skip = pick(6) });
	request = commit_of(&pieces[1], 1);
	request.operation = ways[pick(ARRAY_LEN(ways))];
	client_send(holder, &request);
	await_stall(holder);
	if (request.operation == OP_POST)
		client_kill(holder);
	let_it_run(next);
	if (next->step)
		fault_clear();
	await_client(next);
	client_send(next, &(struct request){ OP_READ, pieces[1] });
	let_it_run(next);
}

/* The server dies, or its disk fails, at a chosen call of a commit to two files. */
static void interrupted_commit(void)
{
	struct client *client = idle_client();
	struct request request;
	struct piece pieces[2];

	make_sound();
	if (!open_pair(client, pieces))
		return;
	fault_set(&(struct fault){ one_in(2) ? FAULT_KILL : FAULT_FAIL,
				   CALL_WRITE | CALL_SYNC,
				   { client->handles[0].file, client->handles[1].file },
				   pick(3),
				   .error = pick_error(false) });
	request = commit_of(pieces, 2);
	perform(client, &request);
	fault_clear();
	mix(pick(30), pick_extras(), false);
	restart(one_in(3) ? SIGTERM : SIGKILL);
}

static void repeated_copy(void)
{
	make_sound();
	copy_repeatedly();
}

static void check_listing_and_quota(void)
{
	drain();
	disconnect_all();
	if (!changes_settled())
		restart(SIGTERM);
	listing_check();
	if (one_in(2))
		listing_remove_partial_files();
	quota_check_exactly();
}

static void full_quota(void)
{
	make_sound();
	mix(40, one_in(2) ? COPY : 0, false);
	check_listing_and_quota();
}

/* Mostly a stall, which keeps an operation under way while the others happen. */
static void set_any_fault(enum disk_calls calls, unsigned most_skipped)
{
	enum fault_action action = !one_in(3) ? FAULT_STALL : one_in(2) ? FAULT_KILL : FAULT_FAIL;

	fault_set(&(struct fault){ action, calls, .skip = pick(most_skipped + 1),
				   .error = pick_error(false) });
}

/* A local program's changes are left out, since no snapshot can know of them. */
static void snapshot(void)
{
	struct client *client = idle_client();
	struct snapshot taken;
	struct piece pieces[2];

	make_sound();
	for_each_client(each)
		open_pair(each, pieces);
	set_any_fault(one_in(3) ? pick_calls() : CALL_READ, 3);
	snapshot_begin(&taken, client);
	await_stall(client);
	mix(40, one_in(3) ? COPY : 0, true);
	fault_clear();
	drain();
	snapshot_check(&taken);
	make_sound();
	snapshot_remove(client);
	if (one_in(3))
		check_listing_and_quota();
}

/* One client renames, resizes or removes regions, while the others' commits are under way. */
static void alteration(void)
{
	struct client *client = idle_client();
	struct alteration chosen;
	unsigned name = name_pick(false);

	make_sound();
	mix(15, one_in(3) ? LOCAL : 0, false);
	drain();
	for_each_client(each)
		if (!each->connected || !each->handles[0].file || one_in(2))
			open_in(each, 0, name);
	alteration_choose(&chosen, client, name);
	set_any_fault(one_in(3) ? CALL_RENAME | CALL_RESIZE : CALL_WRITE | CALL_SYNC, 3);
	for_each_client(each) {
		struct request request;

		if (each == client || !each->handles[0].file)
			continue;
		request = choose_io(each);
		client_send(each, &request);
	}
	client_send(client, &chosen.request);
	let_it_run(client);
	fault_clear();
	drain();
	alteration_check(&chosen);
	mix(15, 0, false);
	if (one_in(8))
		check_listing_and_quota();
}

void play_round(void)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} rounds[] = {
		{ "no fault", plain },
		{ "no fault", plain },
		{ "no fault", plain },
		{ "a failing disk", failing_disk },
		{ "a failing disk", failing_disk },
		{ "a stalled call", stalled_call },
		{ "a stalled copy", stalled_copy },
		{ "a stalled file", stalled_file },
		{ "a killed committer", killed_committer },
		{ "a lock handover", lock_handover },
		{ "an interrupted commit", interrupted_commit },
		{ "an interrupted commit", interrupted_commit },
		{ "a repeated copy", repeated_copy },
		{ "a full quota", full_quota },
		{ "a snapshot", snapshot },
		{ "a snapshot", snapshot },
		{ "an alteration", alteration },
		{ "an alteration", alteration },
		{ "an alteration", alteration },
	};
	unsigned choice = pick(ARRAY_LEN(rounds));

	trace_step("==== a round with %s", rounds[choice].name);
	rounds[choice].play();
	fault_clear();
	drain();
	check_all();
	quota_measure();
	/* A call that kills the server may still be on its way to doing so. */
	if (server_is_impaired())
		restart(one_in(3) ? SIGTERM : SIGKILL);
}
