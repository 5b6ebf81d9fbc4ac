/* The log's callback, and the library's version. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <yonder.h>

#include "support/support.h"

struct lines {
	unsigned count[YD_LOG_DEBUG + 1];
	bool malformed;
};

static void count_line(void *user, enum yd_log_level level, const char *line)
{
	struct lines *lines = user;

	lines->count[level]++;
	lines->malformed |= !*line || strchr(line, '\n');
}

/* The server logs a warning for a wrong key, and a debugging line for a client that comes. */
static struct lines log_of_two_clients(enum yd_log_level level)
{
	struct lines lines = { 0 };
	char address[YD_ADDRESS_MAX];
	struct yd_server *server;
	struct yd_client *client;

	assert_ok(yd_log_set_callback(level, count_line, &lines));
	assert_ok(yd_server_start(listen_address(), NULL, &server));
	assert_ok(yd_server_address(server, address));
	write_file(temp_text("%s/key", getenv("XDG_CONFIG_HOME")), "another key", 11);
	assert_rc(yd_client_connect(
			  address,
			  YD_OPTIONS(yd_conn_options,
				     .key_file = temp_text("%s/key", getenv("XDG_CONFIG_HOME"))),
			  &client),
		  -EACCES);
	assert_ok(yd_client_connect(address, NULL, &client));
	yd_client_close(client);
	yd_server_stop(server);
	assert_ok(yd_log_set_callback(0, NULL, NULL));
	assert_false(lines.malformed);
	return lines;
}

static void test_level_chooses_the_lines(void **state)
{
	struct lines lines = log_of_two_clients(YD_LOG_DEBUG);

	assert_true(lines.count[YD_LOG_WARN] && lines.count[YD_LOG_DEBUG]);
	lines = log_of_two_clients(YD_LOG_WARN);
	assert_true(lines.count[YD_LOG_WARN] && !lines.count[YD_LOG_DEBUG]);
	assert_int_equal(setenv("YONDER_LOG", "debug", 1), 0);
	lines = log_of_two_clients(0);
	assert_true(lines.count[YD_LOG_DEBUG]);
	assert_int_equal(unsetenv("YONDER_LOG"), 0);
	assert_rc(yd_log_set_callback(YD_LOG_DEBUG + 1, count_line, NULL), -EINVAL);
}

static void test_version_is_that_of_the_build(void **state)
{
	int version = yd_version();

	assert_int_equal(version, YD_VERSION);
	assert_true(version > YD_VERSION_OF(0, 1, 999));
	assert_string_equal(
		temp_text("%d.%d.%d", version / 1000000, version / 1000 % 1000, version % 1000),
		YD_BUILD_VERSION);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_level_chooses_the_lines),
		cmocka_unit_test(test_version_is_that_of_the_build),
	};

	return run_all(tests);
}
