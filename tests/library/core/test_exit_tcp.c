/* A program that exits straight after a receive, with an OpenSSL that shuts down at exit. */
#include <openssl/ssl.h>

#include "pair.h"

static void receive_and_exit(struct peer *test, const void *argument)
{
	struct end end;

	assert_int_equal(OPENSSL_init_ssl(0, NULL), 1);
	end_accept(&end, test, NULL);
	assert_ok(yd_post_recv(end.conn, &(struct yd_span){ end.region, 0, 8 }, 1, 1));
	end_start(&end);
	peer_signal(test);
	expect_done(&end, 1, 0);
	exit(0);
}

static void test_the_last_message_is_acknowledged(void **state)
{
	struct end end;

	assert_int_equal(setenv("YONDER_ENCRYPT", "require", 1), 0);
	end_connect(&end, receive_and_exit, NULL);
	end_start(&end);
	peer_await(end.peer);
	assert_ok(yd_post_send(end.conn, &(struct yd_span){ end.region, 0, 8 }, 1, NULL, 0, 2));
	expect_done(&end, 2, 0);
	peer_join(end.peer);
	end_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_last_message_is_acknowledged),
	};

	return run_all(tests);
}
