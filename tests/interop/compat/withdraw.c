/* withdraw ADDRESS: withdraws a posted lock, which an old server can only wait out. */
#include "program/program.h"

static struct yd_remote *open_lock(const char *address, struct yd_queue *queue)
{
	struct yd_client *client;
	struct yd_remote *remote;

	OK(yd_client_connect(address, YD_OPTIONS(yd_conn_options, .queue = queue), &client));
	OK(yd_client_open(client, "withdrawn", YD_OPTIONS(yd_open_options, .flags = YD_CREATE),
			  &remote));
	return remote;
}

int main(int argc, char **argv)
{
	struct yd_remote *holder, *waiter;
	struct yd_context *context;
	struct yd_lock *held, *awaited;
	struct yd_queue *queue;
	struct yd_event event;
	size_t count;

	CHECK(argc == 2);
	OK(yd_context_create(NULL, &context));
	OK(yd_queue_create(context, &queue));
	holder = open_lock(argv[1], NULL);
	waiter = open_lock(argv[1], queue);
	OK(yd_lock_acquire(holder, YD_EXCLUSIVE, 0, &held));
	OK(yd_lock_post_acquire(waiter, YD_EXCLUSIVE, -1, 1, &awaited));
	OK(yd_lock_post_release(awaited, 2));
	/* Time for several refusals. */
	OK(yd_queue_poll(queue, 1, 50, &event, &count));
	OK(yd_lock_release(held));
	while (!count || event.tag != 2)
		OK(yd_queue_poll(queue, 1, -1, &event, &count));
	OK(event.status);
	OK(yd_lock_acquire(holder, YD_EXCLUSIVE, 0, &held));
	return 0;
}
