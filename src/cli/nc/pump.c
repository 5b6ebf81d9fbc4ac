#include "cli/nc/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/io.h"

struct nc_pump nc_input, nc_output;

/* Ends a change made under the lock. */
static void publish(struct nc_pump *pump)
{
	pthread_mutex_unlock(&pump->lock);
	pthread_cond_broadcast(&pump->changed);
}

void nc_pump_filled(struct nc_pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	pump->progress.filled++;
	publish(pump);
}

void nc_pump_emptied(struct nc_pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	pump->progress.emptied++;
	publish(pump);
}

int nc_pump_query(struct nc_pump *pump, struct nc_progress *progress)
{
	pthread_mutex_lock(&pump->lock);
	*progress = pump->progress;
	pthread_mutex_unlock(&pump->lock);
	return progress->status ? yd_fail(progress->status, "%s", pump->reason) : 0;
}

int nc_pump_drain(struct nc_pump *pump)
{
	struct nc_progress progress;

	pthread_mutex_lock(&pump->lock);
	while (pump->progress.emptied != pump->progress.filled && !pump->progress.status)
		pthread_cond_wait(&pump->changed, &pump->lock);
	pthread_mutex_unlock(&pump->lock);
	return nc_pump_query(pump, &progress);
}

/* Reports the last step, then waits while the ring holds idle_at chunks. False once stopped. */
static bool await_work(struct nc_pump *pump, uint64_t idle_at)
{
	bool running;

	pthread_mutex_lock(&pump->lock);
	if (pump->queue)
		yd_queue_wake(pump->queue);
	while (pump->queue && pump->progress.filled - pump->progress.emptied == idle_at)
		pthread_cond_wait(&pump->changed, &pump->lock);
	running = pump->queue;
	pthread_mutex_unlock(&pump->lock);
	return running;
}

static void *finish(struct nc_pump *pump, int status)
{
	pthread_mutex_lock(&pump->lock);
	snprintf(pump->reason, sizeof(pump->reason), "%s", yd_error_text());
	pump->progress.status = status;
	pump->progress.ended = true;
	if (pump->queue)
		yd_queue_wake(pump->queue);
	publish(pump);
	return NULL;
}

/* With SIGTTIN blocked, a background job is not stopped by reading its terminal, but gets EIO. */
static void *read_input(void *argument)
{
	struct nc_pump *pump = argument;
	sigset_t blocked;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTTIN);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
	for (uint64_t number = 0; await_work(pump, NC_CHUNKS); number++) {
		struct nc_chunk *chunk = nc_pump_chunk(pump, number);
		int rc = cli_read_some(STDIN_FILENO, "standard input", NC_DATA_MAX, chunk->data,
				       &chunk->length);

		if (rc || !chunk->length)
			return finish(pump, rc == -EIO && isatty(STDIN_FILENO) ? 0 : rc);
		nc_pump_filled(pump);
	}
	return NULL;
}

static void *write_output(void *argument)
{
	struct nc_pump *pump = argument;

	for (uint64_t number = 0; await_work(pump, 0); number++) {
		const struct nc_chunk *chunk = nc_pump_chunk(pump, number);
		int rc = cli_write_fully(STDOUT_FILENO, "standard output", chunk->data,
					 chunk->length);

		if (rc)
			return finish(pump, rc);
		nc_pump_emptied(pump);
	}
	return NULL;
}

/* A pipe that holds a whole chunk needs fewer wake-ups. Failure only costs speed. */
static void widen_pipe(int fd)
{
	int size = fcntl(fd, F_GETPIPE_SZ);

	if (size > 0 && size < NC_DATA_MAX)
		fcntl(fd, F_SETPIPE_SZ, NC_DATA_MAX);
}

static int start(struct nc_pump *pump, void *(*run)(void *))
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, run, pump);

	if (error)
		return yd_fail(-error, "cannot start a thread: %s", strerror(error));
	pthread_detach(thread);
	return 0;
}

static void prepare(struct nc_pump *pump, int fd, struct yd_queue *queue)
{
	pthread_mutex_init(&pump->lock, NULL);
	pthread_cond_init(&pump->changed, NULL);
	pump->queue = queue;
	widen_pipe(fd);
}

static void stop(struct nc_pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	pump->queue = NULL;
	publish(pump);
}

int nc_pumps_start(struct yd_queue *queue)
{
	int rc;

	prepare(&nc_input, STDIN_FILENO, queue);
	prepare(&nc_output, STDOUT_FILENO, queue);
	rc = start(&nc_output, write_output);
	return rc ? rc : start(&nc_input, read_input);
}

void nc_pumps_stop(void)
{
	stop(&nc_input);
	stop(&nc_output);
}
