/* Signals, cancelled threads, fork(), careless teardown and exit. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/verbs/scenario.h"

enum call { CM_EVENT, CQ_EVENT, ASYNC_EVENT, CALLS };

struct waiter {
	struct end end;
	enum call call;
	pthread_t thread;
	_Atomic pid_t tid;
	int rc, error;
};

static int wait_in(struct end *end, enum call call)
{
	static _Thread_local struct ibv_async_event async;
	static _Thread_local struct rdma_cm_event *event;
	static _Thread_local struct ibv_cq *cq;
	static _Thread_local void *context;

	if (call == CM_EVENT)
		return rdma_get_cm_event(end->events, &event);
	if (call == CQ_EVENT)
		return ibv_get_cq_event(end->channel, &cq, &context);
	return ibv_get_async_event(end->context, &async);
}

static void *run_waiter(void *argument)
{
	struct waiter *waiter = argument;

	waiter->tid = gettid();
	waiter->rc = wait_in(&waiter->end, waiter->call);
	waiter->error = errno;
	return NULL;
}

/* As in /proc; 0 once the thread has gone. */
static char thread_state(pid_t tid)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	file = fopen(path, "re");
	if (!file)
		return 0;
	if (fscanf(file, "%*s %*s %c", &state) != 1)
		state = 0;
	fclose(file);
	return state;
}

static void block(struct waiter *waiter, struct end *end, enum call call)
{
	*waiter = (struct waiter){ *end, call };
	assert_ok(pthread_create(&waiter->thread, NULL, run_waiter, waiter));
	await(waiter->tid && thread_state(waiter->tid) == 'S');
}

static void ignore(int signal)
{
}

static bool interrupt(struct waiter *waiter)
{
	pthread_kill(waiter->thread, SIGUSR1);
	return !pthread_tryjoin_np(waiter->thread, NULL);
}

static void interrupted(struct end *end)
{
	struct waiter waiter;

	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	for (enum call call = 0; call < CALLS; call++) {
		block(&waiter, end, call);
		await(interrupt(&waiter));
		assert_int_equal(waiter.rc, -1);
		assert_int_equal(waiter.error, EINTR);
	}
	perform(end, IBV_WR_RDMA_WRITE, end->is_a ? 0 : 8, 8);
}

static void restarted(struct end *end)
{
	const struct sigaction action = { .sa_handler = ignore, .sa_flags = SA_RESTART };
	struct waiter waiter;

	assert_ok(sigaction(SIGUSR1, &action, NULL));
	assert_ok(ibv_req_notify_cq(end->cq, 0));
	block(&waiter, end, CQ_EVENT);
	assert_false(interrupt(&waiter));
	expect_silence(end, 5);
	post(end, IBV_WR_RDMA_WRITE, 0, 0);
	assert_ok(pthread_join(waiter.thread, NULL));
	assert_ok(waiter.rc);
}

static void *guarded_page;
static atomic_uint protections;

static void protect_page(int signal)
{
	protections += !mprotect(guarded_page, 1, PROT_READ);
}

static void *pester(void *victim)
{
	for (unsigned seen = 0; seen < 200; seen = protections) {
		pthread_kill(*(pthread_t *)victim, SIGUSR1);
		await(protections != seen);
	}
	return NULL;
}

/* As garbage collectors do. Most signals find the thread inside the device. */
static void protects_in_handler(struct end *end)
{
	pthread_t self = pthread_self(), thread;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };

	end->qp = make_qp(end, NULL);
	guarded_page = map_memory(1);
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = protect_page }, NULL));
	assert_ok(pthread_create(&thread, NULL, pester, &self));
	while (pthread_tryjoin_np(thread, NULL))
		assert_ok(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE));
	assert_ok(munmap(guarded_page, 1));
}

static void protected_and_reregistered(struct end *end)
{
	end->qp = make_qp(end, NULL);
	end->memory[0] = 7;
	assert_ok(mprotect(end->memory, MEMORY_SIZE, PROT_READ));
	assert_ok(ibv_rereg_mr(end->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS));
	end->remote = end_info_of(end, end->qp);
	connect_by_hand(end, end->qp, &end->remote);
	end->remote.address += 8;
	perform(end, IBV_WR_RDMA_WRITE, 0, 1);
	assert_int_equal(peek(end->memory + 8), 7);
}

static void non_blocking(struct end *end)
{
	const int fds[CALLS] = { end->events->fd, end->channel->fd, end->context->async_fd };

	for (enum call call = 0; call < CALLS; call++) {
		assert_ok(fcntl(fds[call], F_SETFL, O_NONBLOCK));
		assert_fails(wait_in(end, call), EAGAIN);
		assert_ok(fcntl(fds[call], F_SETFL, 0));
	}
}

/* The channels go while the threads may still be unwinding. */
static void cancelled(struct end *end)
{
	static struct waiter waiters[CALLS];

	kill_b(end);
	expect_event(end->events, RDMA_CM_EVENT_DISCONNECTED, 0);
	for (enum call call = 0; call < CALLS; call++)
		block(&waiters[call], end, call);
	for (enum call call = 0; call < CALLS; call++) {
		assert_ok(pthread_detach(waiters[call].thread));
		assert_ok(pthread_cancel(waiters[call].thread));
	}
	destroy_resources(end);
	*end = (struct end){ 0 };
	for (enum call call = 0; call < CALLS; call++)
		await(!thread_state(waiters[call].tid));
}

/* As rping's event thread can, when its main thread is quick to finish. */
static void waits_after_destruction(struct end *end)
{
	struct end gone = { .events = rdma_create_event_channel() };
	struct waiter waiter;

	assert_non_null(gone.events);
	rdma_destroy_event_channel(gone.events);
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	block(&waiter, &gone, CM_EVENT);
	await(interrupt(&waiter));
	assert_int_equal(waiter.error, EINTR);
}

/* Of each kind, an event is left unread or unacknowledged. */
static void events_left(struct end *end)
{
	bool reads = end->is_a;
	struct rdma_cm_event *event = NULL;

	assert_ok(ibv_req_notify_cq(end->cq, 0));
	assert_ok(rdma_disconnect(end->id));
	post(end, IBV_WR_SEND, 0, 8);
	await_readable(end->channel->fd);
	await_readable(end->context->async_fd);
	if (reads) {
		event = next_event(end->events, RDMA_CM_EVENT_DISCONNECTED);
		assert_ok(wait_in(end, CQ_EVENT));
		assert_ok(wait_in(end, ASYNC_EVENT));
	}
	drop_id(end->id);
	end->id = NULL;
	end->qp = NULL;
	assert_ok(ibv_destroy_cq(end->cq));
	end->cq = NULL;
	assert_false(is_readable(end->events->fd) || is_readable(end->channel->fd) ||
		     is_readable(end->context->async_fd));
	if (!reads)
		return;
	/* The thread that handles an event may be overtaken by one that destroys its id. */
	assert_int_equal(event->id->ps, RDMA_PS_TCP);
	assert_fails(rdma_disconnect(event->id), EINVAL);
	assert_ok(rdma_ack_cm_event(event));
}

static void wrong_order(struct end *end)
{
	receive(end, 0, 8);
	barrier(end);
	if (end->events)
		rdma_destroy_event_channel(end->events);
	assert_int_equal(ibv_dealloc_pd(end->pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(end->cq), EBUSY);
	assert_ok(ibv_dereg_mr(end->mr));
	assert_ok(end->id ? rdma_destroy_id(end->id) : ibv_close_device(end->opened));
	end->events = NULL;
	end->mr = NULL;
	end->id = NULL;
	end->opened = NULL;
}

static struct end survivor;

static void use_survivor(int status, void *unused)
{
	if (!survivor.qp)
		return;
	perform(&survivor, IBV_WR_SEND, 0, 8);
	destroy_resources(&survivor);
}

static void plan_last_words(void)
{
	on_exit(use_survivor, NULL);
}

/* A handler that is registered this early runs after every library's destructors. */
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = plan_last_words;

static void join_b(struct end *end)
{
	peer_join(end->other);
	end->other = NULL;
}

static void used_after_destructors(struct end *end)
{
	if (!end->is_a) {
		survivor = *end;
		exit(EXIT_SUCCESS);
	}
	receive(end, 0, 8);
	expect(end, IBV_WC_SUCCESS);
	join_b(end);
}

static void exit_while_alive(struct end *end)
{
	static struct waiter waiters[CALLS];

	if (!end->is_a) {
		for (enum call call = 0; call < CALLS; call++)
			block(&waiters[call], end, call);
		receive(end, 0, 8);
		expect(end, IBV_WC_SUCCESS);
		exit(EXIT_SUCCESS);
	}
	perform(end, IBV_WR_SEND, 0, 8);
	join_b(end);
	expect_event(end->events, RDMA_CM_EVENT_DISCONNECTED, 0);
}

/* The child of a threaded process may then start threads. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "die_after_fork=0";
}

static void do_nothing(struct end *inherited)
{
}

static void start_afresh(struct end *inherited)
{
	struct end end = { 0 };

	create_resources(&end, end.opened = open_device());
	end.qp = make_qp(&end, NULL);
	end.remote = end_info_of(&end, end.qp);
	connect_by_hand(&end, end.qp, &end.remote);
	perform(&end, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	destroy_resources(&end);
}

struct child {
	void (*run)(struct end *inherited);
};

static void fork_child(struct end *end)
{
	const struct child *row = end->scenario.row;
	int status;
	pid_t pid;

	perform(end, IBV_WR_RDMA_WRITE, end->is_a ? 0 : 8, 8);
	if (!end->is_a) {
		assert_ok(ibv_fork_init());
		pid = fork();
		if (!pid) {
			row->run(end);
			_exit(EXIT_SUCCESS);
		}
		assert_int_equal(waitpid(pid, &status, 0), pid);
		assert_int_equal(status, 0);
	}
	barrier(end);
	memset(end->memory + (end->is_a ? 64 : 128), 7, 64);
	perform(end, IBV_WR_RDMA_WRITE, end->is_a ? 64 : 128, 64);
	barrier(end);
	assert_true(is_filled(end->memory + 64, 128, 7));
	expect_silence(end, 2);
}

/* The child must not keep its parent's connection open. It stays until A has seen that. */
static void child_outlives_parent(struct end *end)
{
	if (end->is_a) {
		expect_event(end->events, RDMA_CM_EVENT_DISCONNECTED, 0);
		barrier(end);
		join_b(end);
		return;
	}
	if (!fork())
		barrier(end);
	_exit(EXIT_SUCCESS);
}

static int descriptors_for_memory_of(pid_t pid)
{
	char wanted[32];
	glob_t links;
	int count = 0;

	snprintf(wanted, sizeof(wanted), "/proc/%d/mem", pid);
	assert_ok(glob("/proc/self/fd/*", 0, NULL, &links));
	for (size_t i = 0; i < links.gl_pathc; i++) {
		char target[sizeof(wanted)] = "";

		if (readlink(links.gl_pathv[i], target, sizeof(target) - 1) > 0)
			count += strcmp(target, wanted) == 0;
	}
	globfree(&links);
	return count;
}

/* The device reaches protected memory through a descriptor, which would outlast a setuid(). */
static void child_cannot_reach_parent(struct end *end)
{
	pid_t parent = getpid(), pid;
	int status;

	assert_ok(mprotect(end->memory, MEMORY_SIZE, PROT_READ));
	assert_int_equal(descriptors_for_memory_of(parent), 1);
	pid = fork();
	if (!pid)
		_exit(descriptors_for_memory_of(parent));
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

#define CHILD(run) fork_child, EITHER, (&(const struct child){ run })

static const struct scenario scenarios[] = {
	{ "a signal interrupts a wait", interrupted, MANAGED },
	{ "a wait goes on with SA_RESTART", restarted },
	{ "mprotect() in a signal handler", protects_in_handler, ALONE },
	{ "protected memory is registered again", protected_and_reregistered, ALONE },
	{ "non-blocking channels", non_blocking, MANAGED },
	{ "waiting threads are cancelled", cancelled, MANAGED },
	{ "a thread waits on a destroyed channel", waits_after_destruction, ALONE },
	{ "events are left behind", events_left, MANAGED, .shared_receives = true },
	{ "teardown in the wrong order", wrong_order },
	{ "exit with live objects and blocked threads", exit_while_alive, MANAGED },
	{ "the device is used after all destructors", used_after_destructors },
	{ "a child does nothing", CHILD(do_nothing) },
	{ "a child destroys what it inherited", CHILD(destroy_resources) },
	{ "a child uses the device afresh", CHILD(start_afresh) },
	{ "a child outlives its parent", child_outlives_parent, MANAGED },
	{ "a child has no descriptor for its parent's memory", child_cannot_reach_parent, ALONE },
};

int main(void)
{
	return run_all_scenarios(scenarios);
}
