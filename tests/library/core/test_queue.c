/* Waiting: time-outs, waking, and the descriptor in a caller's own event loop. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "pair.h"

#define ROUNDS 300

static void test_poll_times_out(void **state)
{
	struct yd_event event;
	struct end end;
	size_t count = 1;
	int64_t start;

	end_open(&end, NULL);
	start = now_ms();
	assert_ok(yd_queue_poll(end.queue, 1, 30, &event, &count));
	assert_int_equal(count, 0);
	assert_true(now_ms() - start >= 30);
	end_close(&end);
}

static void *wake(void *queue)
{
	yd_queue_wake(queue);
	return NULL;
}

static void test_wake(void **state)
{
	struct yd_event event;
	struct end end;
	size_t count;

	pair_open(&end, NULL);
	for (int i = 0; i < 20; i++) {
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, wake, end.queue), 0);
		assert_ok(yd_queue_poll(end.queue, 1, -1, &event, &count));
		assert_int_equal(count, 0);
		pthread_join(thread, NULL);
	}
	/* A blocking call does not use it up. */
	assert_ok(yd_queue_wake(end.queue));
	assert_ok(yd_flush(end.remote, 0, 1, YD_VISIBLE));
	assert_ok(yd_queue_poll(end.queue, 1, -1, &event, &count));
	pair_close(&end);
}

static void test_descriptor_is_readable_only_while_there_is_work(void **state)
{
	struct pollfd waiting = { .events = POLLIN };
	struct end end;

	pair_open(&end, NULL);
	assert_ok(yd_queue_fd(end.queue, &waiting.fd));
	expect_no_event(&end);
	assert_int_equal(poll(&waiting, 1, 0), 0);

	assert_ok(yd_post_write64(end.remote, 0, 1, 0, 1));
	assert_ok(yd_post_write64(end.remote, 0, 2, 0, 2));
	assert_ok(yd_flush(end.remote, 0, 8, YD_VISIBLE));
	assert_int_equal(poll(&waiting, 1, 0), 1);
	expect_done(&end, 1, 0);
	assert_int_equal(poll(&waiting, 1, 0), 1);
	expect_done(&end, 2, 0);
	expect_no_event(&end);

	assert_ok(yd_queue_wake(end.queue));
	assert_int_equal(poll(&waiting, 1, 0), 1);
	pair_close(&end);
}

/* Sends a message for each that arrives, and only ever sleeps on the descriptor. */
static void play(struct end *end, uint32_t trigger, bool serves)
{
	struct epoll_event watch = { .events = EPOLLIN | trigger };
	int epoll_fd = epoll_create1(EPOLL_CLOEXEC), fd;
	unsigned received = 0, sent = 0;

	assert_ok(yd_queue_fd(end->queue, &fd));
	assert_int_equal(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &watch), 0);
	if (serves)
		assert_ok(yd_post_send(end->conn, NULL, 0, NULL, 0, 0));
	while (received < ROUNDS || sent < ROUNDS) {
		struct yd_event event;
		size_t count;

		assert_int_equal(epoll_wait(epoll_fd, &watch, 1, WAIT_LIMIT_MS), 1);
		do {
			assert_ok(yd_queue_poll(end->queue, 1, 0, &event, &count));
			if (!count)
				break;
			assert_ok(event.status);
			sent += event.tag == 0;
			received += event.tag == 1;
			if (event.tag == 1 && received + serves <= ROUNDS) {
				assert_ok(yd_post_recv(end->conn, NULL, 0, 1));
				assert_ok(yd_post_send(end->conn, NULL, 0, NULL, 0, 0));
			}
		} while (trigger == EPOLLET);
	}
	close(epoll_fd);
	peer_signal(end->peer);
	peer_await(end->peer);
}

static void play_edge_triggered(struct peer *test, const void *shape)
{
	struct end end;

	end_accept(&end, test, shape);
	assert_ok(yd_post_recv(end.conn, NULL, 0, 1));
	end_start(&end);
	play(&end, EPOLLET, false);
	end_close(&end);
}

static void test_no_wake_up_is_lost(void **state)
{
	struct end end;

	end_connect(&end, play_edge_triggered, NULL);
	assert_ok(yd_post_recv(end.conn, NULL, 0, 1));
	end_start(&end);
	play(&end, 0, true);
	peer_join(end.peer);
	end_close(&end);
}

static void *churn_regions(void *context)
{
	static char memory[4096];
	struct yd_queue *queue;
	int rc = yd_queue_create(context, &queue);

	for (int i = 0; i < ROUNDS && !rc; i++) {
		struct yd_region *region;

		rc = yd_region_register(context, memory, sizeof(memory), NULL, &region);
		if (!rc)
			rc = yd_region_close(region);
	}
	return rc || yd_queue_destroy(queue) ? context : NULL;
}

static void test_threads_share_a_context(void **state)
{
	pthread_t threads[2];
	struct end end;

	pair_open(&end, NULL);
	for (size_t i = 0; i < COUNT(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn_regions, end.context), 0);
	for (uint64_t tag = 0; tag < ROUNDS; tag++) {
		assert_ok(yd_post_write(end.remote, 0, end.region, 0, 4096, 0, tag));
		expect_done(&end, tag, 0);
	}
	for (size_t i = 0; i < COUNT(threads); i++) {
		void *failed;

		pthread_join(threads[i], &failed);
		assert_null(failed);
	}
	pair_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_poll_times_out),
		cmocka_unit_test(test_wake),
		cmocka_unit_test(test_descriptor_is_readable_only_while_there_is_work),
		cmocka_unit_test(test_no_wake_up_is_lost),
		cmocka_unit_test(test_threads_share_a_context),
	};

	return run_all(tests);
}
