#include "scenario.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yonder.h>

#include "base/error.h"
#include "base/util.h"
#include "store/disk/recover.h"
#include "store/server/commit.h"

#define WAIT_LIMIT_MS 60000
#define SMALL_CELL (2 * SECTOR)
#define LARGE_CELL ((size_t)600 << 10)

static const char *const names[REGIONS] = { "a", "b", "new/er/c", "old/er/d", "large" };

static size_t cell_size(enum region region)
{
	return region == LARGE ? LARGE_CELL : SMALL_CELL;
}

static const uint8_t *data_of(const struct scenario *scenario, size_t step, enum region region,
			      unsigned cell)
{
	return scenario->outcomes[step].data + cell * cell_size(region) + region;
}

/* ---- Running ---- */

struct session {
	struct scenario *scenario;
	struct yd_context *context;
	struct yd_queue *queue;
	struct yd_server *server;
	struct yd_client *client;
	struct yd_queue *second_queue;
	struct yd_client *second_client;
	struct yd_remote *remotes[REGIONS];
	struct yd_change changes[MOST_STEPS][MOST_SPANS];
	unsigned posted;
};

static uint64_t stored_epoch(void)
{
	char text[64] = "";
	const char *found;

	disk_load(".yonder/state", sizeof(text) - 1, text);
	found = strstr(text, "epoch ");
	return found ? strtoull(found + strlen("epoch "), NULL, 10) : 0;
}

static void stop(struct session *session)
{
	assert_ok(yd_client_close(session->client));
	assert_ok(yd_server_stop(session->server));
	session->client = NULL;
	session->server = NULL;
	memset(session->remotes, 0, sizeof(session->remotes));
}

static int start(struct session *session, uint64_t *epoch)
{
	char address[YD_ADDRESS_MAX];
	int rc;

	stop(session);
	rc = yd_server_start(listen_address(),
			     YD_OPTIONS(yd_server_options, .directory = "simulated",
					.timeout_ms = WAIT_LIMIT_MS),
			     &session->server);
	if (rc)
		return rc;
	assert_true(stored_epoch() > 0);
	*epoch = session->server->directory->epoch_unsaved ? 0 : stored_epoch();
	assert_ok(yd_server_address(session->server, address));
	assert_ok(yd_client_connect(
		address,
		YD_OPTIONS(yd_conn_options, .queue = session->queue, .timeout_ms = WAIT_LIMIT_MS),
		&session->client));
	return 0;
}

static int open_region(struct session *session, enum region region, unsigned flags)
{
	if (session->remotes[region] && !flags)
		return 0;
	return yd_client_open(session->client, names[region],
			      YD_OPTIONS(yd_open_options, .flags = flags,
					 .length = flags ? CELLS * cell_size(region) : 0),
			      &session->remotes[region]);
}

static int replace_file(struct session *session, const struct yd_change *change, enum region region)
{
	struct yd_journal *journal = session->server->committer->journal;
	int root = session->server->directory->root, fd = -1;
	static uint8_t bytes[CELLS * SMALL_CELL];
	int rc = yd_file_create(root, "partial", &fd);

	assert_int_equal(disk_load(names[region], sizeof(bytes), bytes), sizeof(bytes));
	memcpy(bytes + change->offset, change->data, change->length);
	session->remotes[region] = NULL;
	if (!rc)
		rc = yd_file_write(fd, 0, bytes, sizeof(bytes));
	if (!rc)
		rc = yd_file_sync_data(fd);
	if (!rc)
		rc = yd_journal_prepare_removal(journal);
	if (!rc)
		rc = yd_file_replace(root, "partial", names[region]);
	return rc ? rc : yd_file_sync(root);
}

static void close_second_client(struct session *session)
{
	assert_ok(yd_client_close(session->second_client));
	assert_ok(yd_queue_destroy(session->second_queue));
	session->second_queue = NULL;
}

/* Polls once, before @end. A held sync wakes the queue, so there may be no event. */
static bool poll_done(struct yd_queue *queue, int64_t end, struct yd_event *event)
{
	size_t count = 0;

	assert_true(now_ms() < end);
	assert_ok(yd_queue_poll(queue, 1, WAIT_LIMIT_MS, event, &count));
	return count && event->type == YD_EVENT_DONE;
}

/* A disk error may end the commit before it reaches the sync. */
static int await_held_sync(struct yd_queue *queue)
{
	int64_t end = now_ms() + WAIT_LIMIT_MS;
	struct yd_event event;

	while (!disk_holds_sync()) {
		if (poll_done(queue, end, &event)) {
			assert_int_not_equal(event.status, 0);
			return event.status;
		}
	}
	return 0;
}

static int hold_commit(struct session *session, size_t index, size_t count)
{
	const struct span *spans = session->scenario->steps[index].spans;
	char address[YD_ADDRESS_MAX];
	int rc = 0;

	assert_ok(yd_server_address(session->server, address));
	assert_ok(yd_queue_create(session->context, &session->second_queue));
	assert_ok(yd_client_connect(address,
				    YD_OPTIONS(yd_conn_options, .queue = session->second_queue,
					       .timeout_ms = WAIT_LIMIT_MS),
				    &session->second_client));
	for (size_t i = 0; !rc && i < count; i++)
		rc = yd_client_open(session->second_client, names[spans[i].region], NULL,
				    &session->changes[index][i].remote);
	if (!rc) {
		disk_hold_syncs(names[spans[0].region], session->second_queue);
		assert_ok(yd_post_commit(session->changes[index], count, 0, index));
		rc = await_held_sync(session->second_queue);
	}
	if (rc) {
		disk_hold_syncs(NULL, NULL);
		close_second_client(session);
	}
	return rc;
}

static int change(struct session *session, size_t index)
{
	const struct step *step = &session->scenario->steps[index];
	struct yd_change *changes = session->changes[index];
	size_t count = 0;
	int rc;

	for (; count < MOST_SPANS && step->spans[count].count; count++) {
		const struct span *span = &step->spans[count];

		rc = open_region(session, span->region, 0);
		if (rc)
			return rc;
		changes[count] = (struct yd_change){
			session->remotes[span->region], span->first * cell_size(span->region),
			data_of(session->scenario, index, span->region, span->first),
			span->count * cell_size(span->region)
		};
	}
	if (step->action == REPLACE)
		return replace_file(session, changes, step->spans[0].region);
	if (step->action == HOLD)
		return hold_commit(session, index, count);
	if (step->action == POST)
		return yd_post_commit(changes, count, 0, index);
	if (step->action == COMMIT)
		return yd_commit(changes, count);
	rc = yd_write(changes->remote, changes->offset, changes->data, changes->length);
	return rc ? rc : yd_flush(changes->remote, changes->offset, changes->length, YD_DURABLE);
}

/* Notes what the snapshot must hold. Only a scenario with faults can lack the region. */
static int take_snapshot(struct session *session, size_t index)
{
	if (disk_load(names[NESTED], CELLS * SMALL_CELL, session->scenario->outcomes[index].data) <
	    0)
		return -ENOENT;
	return yd_client_snapshot(session->client, "new", "saved/new");
}

static int act(struct session *session, size_t index)
{
	const struct step *step = &session->scenario->steps[index];
	enum region region = step->spans[0].region;

	if (step->action == START)
		return start(session, &session->scenario->outcomes[index].epoch);
	if (step->action == PLANT) {
		disk_plant(names[region], CELLS * cell_size(region));
		return 0;
	}
	if (!session->client)
		return -ENOTCONN;
	if (step->action == SNAPSHOT)
		return take_snapshot(session, index);
	if (step->action == CREATE)
		return open_region(session, region, YD_CREATE | YD_EXCL);
	if (step->action != REMOVE)
		return change(session, index);
	session->remotes[region] = NULL;
	return yd_client_remove(session->client, names[region]);
}

static void conclude(struct session *session, size_t index, int status)
{
	struct outcome *outcome = &session->scenario->outcomes[index];

	outcome->status = status;
	outcome->met_fault = disk_faults() > 0;
	if (!status && session->scenario->steps[index].action != PLANT)
		outcome->acknowledged = disk_position();
}

static void await_commit(struct session *session, struct yd_queue *queue)
{
	int64_t end = now_ms() + WAIT_LIMIT_MS;
	struct yd_event event;

	while (!poll_done(queue, end, &event))
		continue;
	conclude(session, event.tag, event.status);
}

static void await_posted(struct session *session)
{
	for (; session->posted; session->posted--)
		await_commit(session, session->queue);
}

static int release_commit(struct session *session)
{
	if (!session->second_queue) /* a disk error came before the commit could be held */
		return -ENOTCONN;
	disk_hold_syncs(NULL, NULL);
	await_commit(session, session->second_queue);
	close_second_client(session);
	return 0;
}

static void take_step(struct session *session, size_t index)
{
	const struct step *step = &session->scenario->steps[index];
	struct outcome *outcome = &session->scenario->outcomes[index];
	size_t size = CELLS * cell_size(step->spans[0].region) + REGIONS;
	int rc;

	if (step->action != POST)
		await_posted(session);
	*outcome = (struct outcome){ disk_position(), NEVER, .data = malloc(size) };
	assert_non_null(outcome->data);
	fill_pattern(outcome->data, size, test_seed() + index);
	rc = step->action == RELEASE ? release_commit(session) : act(session, index);
	if (rc || step->action < POST)
		conclude(session, index, rc);
	else
		session->posted += step->action == POST;
}

void scenario_run(struct scenario *scenario, const struct step *steps, struct fault fault)
{
	struct session session = { scenario };

	*scenario = (struct scenario){ steps };
	disk_use(&scenario->disk, fault);
	assert_ok(yd_context_create(NULL, &session.context));
	assert_ok(yd_queue_create(session.context, &session.queue));
	for (; steps[scenario->count].action != END; scenario->count++) {
		assert_true(scenario->count < MOST_STEPS);
		take_step(&session, scenario->count);
	}
	await_posted(&session);
	stop(&session);
	assert_ok(yd_context_destroy(session.context));
}

void scenario_free(struct scenario *scenario)
{
	for (size_t i = 0; i < scenario->count; i++)
		free(scenario->outcomes[i].data);
	disk_free(&scenario->disk);
}

/* ---- Verifying ---- */

static char verdict[128];

static bool touches(const struct step *step, enum region region, unsigned cell)
{
	if (step->action < FLUSH)
		return step->action != START && step->action != RELEASE &&
		       step->action != SNAPSHOT && step->spans[0].region == region;
	for (const struct span *span = step->spans; span < step->spans + MOST_SPANS; span++)
		if (span->region == region && cell - span->first < span->count)
			return true;
	return false;
}

/* @found is NULL if the region is missing. A plain write may be torn between any sectors. */
static bool explains(const struct scenario *scenario, size_t step, enum region region,
		     unsigned cell, const uint8_t *found, size_t start, size_t length)
{
	static const uint8_t zeros[LARGE_CELL];
	enum action action = scenario->steps[step].action;

	if (action == REMOVE || !found)
		return action == REMOVE && !found;
	return !memcmp(found + cell * cell_size(region) + start,
		       action < FLUSH ? zeros : data_of(scenario, step, region, cell) + start,
		       length);
}

#define NO_STEP (-1)
#define UNEXPLAINED (-2)

/* The step that made a part of a cell what it is: the last acknowledged one, or a later one. */
static int find_author(const struct scenario *scenario, size_t position, enum region region,
		       unsigned cell, const uint8_t *found, size_t start)
{
	for (size_t i = scenario->count; i--;) {
		if (scenario->outcomes[i].begun > position ||
		    !touches(&scenario->steps[i], region, cell))
			continue;
		if (explains(scenario, i, region, cell, found, start, cell_size(region) / 2))
			return (int)i;
		if (scenario->outcomes[i].acknowledged <= position)
			return UNEXPLAINED;
	}
	return found ? UNEXPLAINED : NO_STEP;
}

/* Cells are checked by halves, which for small ones are sectors. */
typedef int authors_of_halves[REGIONS][2 * CELLS];

static const char *find_authors(const struct scenario *scenario, size_t position,
				enum region region, int authors[2 * CELLS])
{
	static uint8_t bytes[CELLS * LARGE_CELL];
	size_t size = cell_size(region);
	int64_t length = disk_load(names[region], CELLS * size, bytes);

	if (length >= 0 && (size_t)length != CELLS * size) {
		snprintf(verdict, sizeof(verdict), "%s has the wrong length", names[region]);
		return verdict;
	}
	for (unsigned half = 0; half < 2 * CELLS; half++) {
		authors[half] = find_author(scenario, position, region, half / 2,
					    length < 0 ? NULL : bytes, half % 2 * size / 2);
		if (authors[half] != UNEXPLAINED)
			continue;
		snprintf(verdict, sizeof(verdict), "cell %u of %s is %s", half / 2, names[region],
			 length < 0 ? "missing" : "not as it was acknowledged");
		return verdict;
	}
	return NULL;
}

static bool is_torn(const struct scenario *scenario, int step, authors_of_halves authors)
{
	bool present = false, absent = false;

	for (enum region region = 0; region < REGIONS; region++) {
		for (unsigned half = 0; half < 2 * CELLS; half++) {
			present |= authors[region][half] == step;
			absent |= authors[region][half] < step &&
				  touches(&scenario->steps[step], region, half / 2);
		}
	}
	return present && absent;
}

static const char *check_snapshot(const struct outcome *outcome, size_t position)
{
	static uint8_t bytes[CELLS * SMALL_CELL];

	if (disk_load("saved/new", 0, bytes) < 0)
		return outcome->acknowledged <= position ? "the snapshot is missing" : NULL;
	if (disk_load("saved/new/er/c", sizeof(bytes), bytes) != sizeof(bytes) ||
	    memcmp(bytes, outcome->data, sizeof(bytes)) != 0)
		return "the snapshot is not whole";
	return NULL;
}

int recover_disk(void)
{
	struct yd_directory *directory = NULL;
	int rc = yd_directory_open("simulated", false, &directory);

	if (rc)
		return rc;
	rc = yd_recover(directory, "simulated", YD_RECOVER_STOP);
	yd_directory_close(directory);
	return rc;
}

const char *scenario_verify(const struct scenario *scenario, size_t position)
{
	uint64_t epoch = stored_epoch();
	const char *wrong = recover_disk() ? yd_error_text() : NULL;
	authors_of_halves authors;

	for (enum region region = 0; !wrong && region < REGIONS; region++)
		wrong = find_authors(scenario, position, region, authors[region]);
	for (size_t i = 0; !wrong && i < scenario->count; i++) {
		const struct outcome *outcome = &scenario->outcomes[i];

		if (scenario->steps[i].action == SNAPSHOT)
			wrong = check_snapshot(outcome, position);
		if (outcome->acknowledged <= position && outcome->epoch > epoch)
			wrong = "the stored epoch has gone back";
		if (scenario->steps[i].action >= COMMIT && is_torn(scenario, (int)i, authors)) {
			snprintf(verdict, sizeof(verdict), "the commit of step %zu is torn", i);
			wrong = verdict;
		}
	}
	return wrong;
}
