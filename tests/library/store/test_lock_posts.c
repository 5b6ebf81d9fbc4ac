/* Posted locks, which hold up no other operation and can be withdrawn. */
#include "server_fixture.h"

#define POSTED_MAX 128

/* One client holds the lock of "r", and another has it open. */
struct scene {
	struct fixture fixture;
	struct yd_client *holder;
	struct yd_lock *held;
	struct poster poster;
	struct yd_remote *remote;
};

static struct yd_lock *take(struct yd_remote *remote, int timeout_ms)
{
	struct yd_lock *lock;

	assert_ok(yd_lock_acquire(remote, YD_EXCLUSIVE, timeout_ms, &lock));
	return lock;
}

static struct yd_lock *post(struct yd_remote *remote, int timeout_ms, uint64_t tag)
{
	struct yd_lock *lock;

	assert_ok(yd_lock_post_acquire(remote, YD_EXCLUSIVE, timeout_ms, tag, &lock));
	return lock;
}

static void set_up(struct scene *scene)
{
	scene->fixture = FIXTURE();
	scene->holder = fixture_connect(&scene->fixture);
	scene->held = take(create_region(scene->holder, "r", KIB), 0);
	scene->poster = poster_connect(&scene->fixture, KIB);
	scene->remote = open_region(scene->poster.client, "r");
}

static void tear_down(struct scene *scene)
{
	poster_close(&scene->poster);
	yd_client_close(scene->holder);
	fixture_stop(&scene->fixture);
}

/* More requests pass it than the window holds. */
static void test_waiting_holds_up_nothing(void **state)
{
	struct scene scene;
	struct yd_lock *lock;
	uint64_t earlier, token;

	set_up(&scene);
	assert_ok(yd_lock_token(scene.held, &earlier));
	lock = post(scene.remote, -1, 1);
	for (uint64_t i = 0; i < 300; i++) {
		assert_ok(yd_post_fetch_add(scene.remote, 0, 1, YD_FENCE, 2));
		assert_int_equal(poster_expect(&scene.poster, 2, 0), i);
	}
	assert_rc(yd_lock_token(lock, &token), -EINPROGRESS);
	assert_rc(yd_remote_close(scene.remote), -EBUSY);
	assert_rc(yd_lock_acquire(scene.remote, YD_SHARED, 0, &(struct yd_lock *){ 0 }), -EDEADLK);
	assert_ok(yd_lock_release(scene.held));
	token = poster_expect(&scene.poster, 1, 0);
	assert_true(token > earlier);
	assert_ok(yd_lock_token(lock, &earlier));
	assert_int_equal(earlier, token);
	assert_ok(yd_lock_post_release(lock, 3));
	assert_rc(yd_lock_post_release(lock, 4), -EINVAL);
	poster_expect(&scene.poster, 3, 0);
	take(open_region(scene.holder, "r"), 0);
	tear_down(&scene);
}

static void test_refusal_voids_the_handle(void **state)
{
	struct scene scene;
	struct yd_lock *lock;

	set_up(&scene);
	lock = post(scene.remote, 0, 1);
	poster_expect(&scene.poster, 1, -EBUSY);
	assert_rc(yd_lock_release(lock), -EINVAL);
	assert_ok(yd_lock_release(scene.held));
	take(scene.remote, 0);
	tear_down(&scene);
}

static void test_withdrawing_and_asking_again(void **state)
{
	struct scene scene;
	struct yd_lock *second;

	set_up(&scene);
	assert_ok(yd_lock_post_release(post(scene.remote, -1, 1), 2));
	second = post(scene.remote, -1, 3);
	poster_expect(&scene.poster, 1, -ECANCELED);
	poster_expect(&scene.poster, 2, 0);
	assert_ok(yd_lock_release(second));
	poster_expect(&scene.poster, 3, -ECANCELED);
	assert_ok(yd_lock_release(scene.held));
	assert_ok(yd_lock_release(take(open_region(scene.holder, "r"), 0)));

	/* The lock is free now, so the grant crosses the withdrawal. */
	assert_ok(yd_lock_post_release(post(scene.remote, -1, 4), 5));
	poster_expect(&scene.poster, 4, 0);
	poster_expect(&scene.poster, 5, 0);
	take(open_region(scene.holder, "r"), 0);
	tear_down(&scene);
}

static void test_closing_leaves_no_request(void **state)
{
	struct scene scene;

	set_up(&scene);
	post(scene.remote, -1, 1);
	assert_ok(yd_client_close(scene.poster.client));
	scene.poster.client = NULL;
	assert_ok(yd_lock_release(scene.held));
	take(open_region(scene.holder, "r"), 0);
	tear_down(&scene);
}

static void test_number_of_waits_is_limited(void **state)
{
	struct scene scene;

	set_up(&scene);
	for (uint64_t i = 0; i < POSTED_MAX; i++)
		post(open_region(scene.poster.client, "r"), -1, i);
	assert_rc(yd_lock_post_acquire(scene.remote, YD_SHARED, -1, 0, &(struct yd_lock *){ 0 }),
		  -ENOLCK);
	assert_usable(scene.poster.client);
	tear_down(&scene);
}

static void test_a_dead_server_ends_the_wait(void **state)
{
	struct scene scene;
	struct yd_lock *lock;
	struct yd_event event;

	set_up(&scene);
	lock = post(scene.remote, -1, 1);
	assert_usable(scene.poster.client);
	peer_kill(scene.fixture.peer);
	event = poster_next(&scene.poster);
	assert_int_equal(event.type, YD_EVENT_DONE);
	assert_int_equal(event.tag, 1);
	assert_true(event.status < 0);
	assert_int_equal(poster_next(&scene.poster).type, YD_EVENT_CLOSED);
	assert_rc(yd_lock_release(lock), -EINVAL);
	assert_ok(yd_remote_close(scene.remote));
	poster_close(&scene.poster);
	yd_client_close(scene.holder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_waiting_holds_up_nothing),
		cmocka_unit_test(test_refusal_voids_the_handle),
		cmocka_unit_test(test_withdrawing_and_asking_again),
		cmocka_unit_test(test_closing_leaves_no_request),
		cmocka_unit_test(test_number_of_waits_is_limited),
		cmocka_unit_test(test_a_dead_server_ends_the_wait),
	};

	return run_all(tests);
}
